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
from trainer.arrays import Array, Device, adjoining
from trainer.mirrors import Mirror
from trainer.nn.trainable import Call, Tape, TrainableLayer, product

_REACH = 3.7  # in usual sizes; inputs level off there, so that no outlier rules the fit
_GAIN = 2.0
_MOST_INPUTS = 64  # solving takes their sixth power


@dataclass(frozen=True, eq=False)
class Products(Layer):
    """The inputs along some axes, squashed, and then a 1, are the factors.

    Each but the 1 is multiplied by those from itself up to its entry of `ends`.
    """

    axes: Array
    ends: Array

    @classmethod
    def unchanged_by(cls, mirrors: Sequence[Mirror], size: int) -> Products:
        """Along the axes that the mirrors share, each only flips signs. Two that flip alike make a pair."""
        limits.require(size, _MOST_INPUTS, "inputs of a quadratic critic")
        weighted = np.zeros((size, size))
        for number, (order, signs) in enumerate(mirrors):
            weighted[np.arange(size), order] += 2**number * signs
        kinds, axes = np.linalg.eigh(weighted)
        kinds = np.append(kinds.round(), 2 ** len(mirrors) - 1)
        return cls(axes.T / _REACH, np.searchsorted(kinds, kinds[:-1], "right"))

    @property
    def input_size(self) -> int:
        return len(self.axes)

    @property
    def output_size(self) -> int:
        return int(self.parts[-1].stop)

    @property
    def parts(self) -> list[slice]:
        """Of the output, for each factor."""
        return adjoining(end - first for first, end in enumerate(self.ends.tolist()))

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        factors = np.insert(_GAIN * np.tanh(x @ self.axes.T, dtype=dtype), self.input_size, 1, -1)
        return np.concatenate(
            [factors[..., [i]] * factors[..., i:end] for i, end in enumerate(self.ends)], -1
        )


class TrainableProducts(TrainableLayer):
    layer: Products

    def __init__(self, layer: Products, agents: int, device: Device, dtype: type) -> None:
        super().__init__(layer, agents, device, dtype)
        self._axes = device.put(layer.axes, dtype)

    def forward(self, tape: Tape) -> list[Call]:
        tape.x, factors = tape.zeros(self.layer.input_size), tape.with_ones(self.layer.input_size)
        along = factors[..., :-1, :]
        calls: list[Call] = [product(self._axes, tape.x, along), partial(np.tanh, along, along)]
        calls.append(partial(np.multiply, along, _GAIN, along))
        for first, (end, part) in enumerate(zip(self.layer.ends.tolist(), self.layer.parts, strict=True)):
            others = factors[..., first:end, :]
            calls.append(partial(np.multiply, others[..., :1, :], others, tape.y[..., part, :]))
        return calls

    def backward(
        self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool
    ) -> tuple[list[Call], Array]:
        raise CodegenError("a quadratic critic gives no gradient for its inputs")
