"""One layer's passes.

Arrays are [steps, features, batch], or [steps, agents, features, batch]. One step of a feed-forward network
is plain [features, batch], which NumPy handles faster.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from trainer.arrays import Array, Device, Scratch, on_host
from trainer.mirrors import Mirror


class Tape(Scratch):
    """A stage's buffers, with the input, the output and the recurrent state of its last pass."""

    x: Array
    y: Array
    memory: Array
    resets: Array


class Stage(ABC):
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
        ones = tape("ones", (x.shape[-1], 1), fill=1)
        if x.ndim == 2:
            np.dot(sums, x.T, out=self.gradients[weights])
            np.dot(sums, ones, out=self.gradients[biases])
            return
        for name, factor in ((weights, x.swapaxes(-1, -2)), (biases, ones)):
            gradient = self.gradients[name]
            parts = np.matmul(sums, factor, out=tape(name, sums.shape[:-2] + gradient.shape))
            parts.reshape(-1, *gradient.shape).sum(0, out=gradient)
