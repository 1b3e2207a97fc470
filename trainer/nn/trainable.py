"""A layer made trainable: its parameters, and its forward and backward passes.

Arrays are [steps, features, batch], or [steps, agents, features, batch]. One step of a feed-forward network
is plain [features, batch], which NumPy handles faster.

NumPy's cost is in its calls. So biases are the last column of their weights' matrix, and inputs end in a row
of ones: one product then does the work of two calls, forward and backward.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from trainer.arrays import Array, Device, on_host
from trainer.mirrors import Mirror

_ONE = Mirror.flipping(1)

type Call = Callable[[], object]


class Tape:
    """A layer's buffers, for inputs of one shape. They hold its last pass."""

    x: Array
    inputs: Array  # `x`, and a row of ones
    memory: Array
    resets: Array

    def __init__(self, device: Device, dtype: type, shape: tuple[int, ...], following: Tape | None) -> None:
        """The output has that shape. It is the following layer's input, unless that one works in place."""
        self._zeros, self._shape = partial(device.zeros, dtype=dtype), shape
        feeds = following and following.x is not following.y and following.x.shape == shape
        self.y: Array = following.x if following and feeds else self.zeros()
        self.kept: list[Array] = []  # what else the backward pass needs

    def zeros(self, rows: int = 0) -> Array:
        """Shaped like the output, or with these rows."""
        return self._zeros(*self._shape[:-2], rows or self._shape[-2], self._shape[-1])

    def table(self) -> Array:
        """For one step's output. NumPy applies a whole array far faster than a column or a number."""
        return self._zeros(*self._shape[-2:])

    def with_ones(self, rows: int) -> Array:
        array = self.zeros(rows + 1)
        array[..., -1, :] = 1
        return array

    def take_inputs(self, size: int) -> None:
        self.inputs = self.with_ones(size)
        self.x = self.inputs[..., :-1, :]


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
    def forward(self, tape: Tape) -> list[Call]:
        """Gives the tape its `x`. The calls write its `y`, and advance its memory."""

    @abstractmethod
    def backward(
        self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool
    ) -> tuple[list[Call], Array]:
        """The calls may overwrite `dy`. With `to_input`, they leave the input's gradient in the array."""

    def mirrors(self, before: Mirror, after: Mirror) -> list[Mirror]:
        """What mirroring the input and the output does to each matrix."""
        return []

    def frozen(self) -> Any:
        arrays = {n: on_host(v).reshape(getattr(self.layer, n).shape) for n, v in self.parameters.items()}
        return replace(self.layer, **arrays)


def matrix_mirror(rows: Mirror, inputs: Mirror) -> Mirror:
    return rows.outer(Mirror.joined([inputs, _ONE]))


def product(matrix: Array, x: Array, out: Array) -> Call:
    return partial(matrix.dot, x, out) if x.ndim == 2 else partial(np.matmul, matrix, x, out)


def matrix_gradient(d_sums: Array, inputs: Array, out: Array) -> Call:
    """Of a matrix that multiplied `inputs`."""
    if inputs.ndim == 2:
        return partial(d_sums.dot, inputs.T, out)
    return lambda: (d_sums @ inputs.swapaxes(-1, -2)).reshape(-1, *out.shape).sum(0, out=out)
