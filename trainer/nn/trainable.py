"""A layer made trainable: its parameters, and its forward and backward passes.

Arrays are [steps, features, batch], or [steps, agents, features, batch]. One step of a feed-forward network
is plain [features, batch], which NumPy handles faster.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from trainer.arrays import Array, Device, on_host
from trainer.mirrors import Mirror


class Tape(dict[tuple[str, int], Array]):
    """A layer's buffers, with the input, the output and the recurrent state of its last pass.

    `tape[name, rows]` is shaped like the input, but for its rows. It is allocated once, at the largest size
    asked for, and starts as zeros.
    """

    x: Array
    y: Array
    memory: Array
    resets: Array

    def __init__(self, device: Device, dtype: type) -> None:
        self._device, self._dtype = device, dtype
        self._storage: dict[str, Array] = {}
        self._ones = device.zeros(0)

    def fit(self, input_shape: tuple[int, ...]) -> None:
        self.clear()
        self.input_shape = input_shape

    @property
    def ones(self) -> Array:
        """A column as long as the batch."""
        if len(self._ones) != self.input_shape[-1]:
            self._ones = self._device.xp.full((self.input_shape[-1], 1), 1, self._dtype)
        return self._ones

    def __missing__(self, key: tuple[str, int]) -> Array:
        name, shape = key[0], (*self.input_shape[:-2], key[1], self.input_shape[-1])
        size = math.prod(shape)
        if name not in self._storage or self._storage[name].size < size:
            self._storage[name] = self._device.xp.zeros(size, self._dtype)
        view = self[key] = self._storage[name][:size].reshape(shape)
        return view


class TrainableLayer(ABC):
    learned: ClassVar[tuple[str, ...]] = ()
    saved: ClassVar[tuple[str, ...]] = ()
    memory_size = 0

    def __init__(self, layer: Any, agents: int, device: Device, dtype: type) -> None:
        self.layer, self.agents = layer, agents
        # Views into flat vectors of the network's. A bias is a column, so that it spans the batch.
        self.parameters: dict[str, Array] = {}
        self.gradients: dict[str, Array] = {}

    @abstractmethod
    def forward(self, x: Array, tape: Tape) -> Array:
        """Leaves `x` as it was, and advances the tape's memory."""

    @abstractmethod
    def backward(self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool) -> Array:
        """May overwrite `dy`. The result has no meaning unless `to_input` is set."""

    def mirrors(self, before: Mirror, after: Mirror) -> dict[str, Mirror]:
        """What mirroring the input and the output does to each learned array."""
        return {}

    def frozen(self) -> Any:
        shapes = {name: getattr(self.layer, name).shape for name in self.learned}
        return replace(self.layer, **{n: on_host(self.parameters[n]).reshape(s) for n, s in shapes.items()})

    def differentiate(self, weights: str, biases: str, sums: Array, x: Array, tape: Tape) -> None:
        """Writes the gradient of `weights @ x + biases`."""
        for name, factor in ((weights, x.swapaxes(-1, -2)), (biases, tape.ones)):
            gradient = self.gradients[name]
            if x.ndim == 2:
                np.dot(sums, factor, out=gradient)
            else:
                (sums @ factor).reshape(-1, *gradient.shape).sum(0, out=gradient)
