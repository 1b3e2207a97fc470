"""The inputs' products in pairs, as the features of a critic.

Near a target a value is about quadratic. Least squares finds such a value from one rollout, where hidden
layers would first have to learn their features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from codegen import limits
from codegen.errors import CodegenError
from codegen.model import Layer
from codegen.model.arrays import Floats, FloatType
from trainer.arrays import Array, Device
from trainer.mirrors import Mirror
from trainer.nn.trainable import Call, Tape, TrainableLayer, product

_REACH = 3.7  # in usual sizes; inputs level off there, so that no outlier rules the fit
_GAIN = 2.0
_MOST_INPUTS = 64  # solving takes their sixth power


@dataclass(frozen=True, eq=False)
class Products(Layer):
    """Of the inputs along some axes, squashed. In `pairs`, the number of axes stands for the constant 1."""

    axes: Array
    pairs: Array

    @classmethod
    def unchanged_by(cls, mirrors: Sequence[Mirror], size: int) -> Products:
        """Along the axes that the mirrors share, each only flips signs. Two that flip alike make a pair."""
        limits.require(size, _MOST_INPUTS, "inputs of a quadratic critic")
        weighted = np.zeros((size, size))
        for number, (order, signs) in enumerate(mirrors):
            weighted[np.arange(size), order] += 2**number * signs
        kinds, axes = np.linalg.eigh(weighted)
        kinds = np.append(kinds.round(), 2 ** len(mirrors) - 1)
        return cls(axes.T / _REACH, np.argwhere(np.triu(kinds[:, None] == kinds))[:-1])

    @property
    def input_size(self) -> int:
        return len(self.axes)

    @property
    def output_size(self) -> int:
        return len(self.pairs)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        factors = np.insert(_GAIN * np.tanh(x @ self.axes.T, dtype=dtype), self.input_size, 1, -1)
        result: Floats = factors[..., self.pairs].prod(-1)
        return result


class TrainableProducts(TrainableLayer):
    layer: Products

    def __init__(self, layer: Products, agents: int, device: Device, dtype: type) -> None:
        super().__init__(layer, agents, device, dtype)
        self._axes, self._pairs = device.put(layer.axes, dtype), device.put(layer.pairs.T, np.intp)

    def forward(self, tape: Tape) -> list[Call]:
        tape.x, factors = tape.zeros(self.layer.input_size), tape.with_ones(self.layer.input_size)
        along, (first, second) = factors[..., :-1, :], self._pairs
        return [
            product(self._axes, tape.x, along),
            partial(np.tanh, along, along),
            partial(np.multiply, along, _GAIN, along),
            lambda: np.multiply(factors.take(first, -2), factors.take(second, -2), tape.y),
        ]

    def backward(
        self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool
    ) -> tuple[list[Call], Array]:
        raise CodegenError("a quadratic critic gives no gradient for its inputs")
