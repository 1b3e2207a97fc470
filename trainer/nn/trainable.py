"""A layer made trainable: its parameters, and its forward and backward passes.

Arrays are [steps, features, batch], or [steps, agents, features, batch]. One step of a feed-forward network
is plain [features, batch], which NumPy handles faster.

NumPy's cost is in its calls. So biases are the last column of their weights' matrix, and inputs end in a row
of ones: one product then does the work of two calls, forward and backward.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from trainer.arrays import Array, Device, on_host
from trainer.mirrors import Mirror

_ONE = Mirror.flipping(1)


class Tape(dict[tuple[str, int], Array]):
    """A layer's buffers, for inputs of one shape. They hold its last pass.

    `tape[name, rows]` is shaped like the input, but for its rows, and starts as zeros.
    """

    y: Array  # the next layer's `x`, where their shapes agree
    memory: Array
    resets: Array
    samples_tracked = -1  # when a standardize layer last wrote its statistics here

    def __init__(self, device: Device, dtype: type, shape: tuple[int, ...]) -> None:
        self._device, self._dtype, self._shape = device, dtype, shape
        self.inputs = self["inputs", shape[-2] + 1]
        self.inputs[..., -1, :] = 1
        self.x = self.inputs[..., :-1, :]

    def __missing__(self, key: tuple[str, int]) -> Array:
        self[key] = self._device.zeros(*self._shape[:-2], key[1], self._shape[-1], dtype=self._dtype)
        return self[key]


class TrainableLayer(ABC):
    learned: ClassVar[tuple[tuple[str, ...], ...]] = ()  # for each matrix, the arrays that make its columns
    saved: ClassVar[tuple[str, ...]] = ()
    memory_size = 0

    def __init__(self, layer: Any, agents: int, device: Device, dtype: type) -> None:
        self.layer, self.agents = layer, agents
        # Views into flat vectors of the network's.
        self.matrices: list[Array] = []
        self.gradients: list[Array] = []

    def initial_matrices(self) -> list[Array]:
        return [np.column_stack([getattr(self.layer, name) for name in names]) for names in self.learned]

    def named(self, matrices: list[Array]) -> dict[str, Array]:
        """Views of the layer's arrays in its matrices, or in their gradients. A vector is a column."""
        views: dict[str, Array] = {}
        for (first, *others), matrix in zip(self.learned, matrices, strict=True):
            views |= {first: matrix[:, :-1], others[0]: matrix[:, -1:]} if others else {first: matrix}
        return views

    @property
    def parameters(self) -> dict[str, Array]:
        return self.named(self.matrices)

    @abstractmethod
    def forward(self, x: Array, tape: Tape) -> None:
        """Writes `tape.y`, and advances the tape's memory."""

    @abstractmethod
    def backward(self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool) -> Array:
        """May overwrite `dy`. The result has no meaning unless `to_input` is set."""

    def mirrors(self, before: Mirror, after: Mirror) -> list[Mirror]:
        """What mirroring the input and the output does to each matrix."""
        return []

    def frozen(self) -> Any:
        arrays = {n: on_host(v).reshape(getattr(self.layer, n).shape) for n, v in self.parameters.items()}
        return replace(self.layer, **arrays)


def matrix_mirror(rows: Mirror, inputs: Mirror) -> Mirror:
    return rows.outer(Mirror.joined([inputs, _ONE]))


def differentiate(gradient: Array, d_sums: Array, inputs: Array) -> None:
    """Writes the gradient of a matrix that multiplied `inputs`."""
    if inputs.ndim == 2:
        d_sums.dot(inputs.T, gradient)
    else:
        (d_sums @ inputs.swapaxes(-1, -2)).reshape(-1, *gradient.shape).sum(0, out=gradient)
