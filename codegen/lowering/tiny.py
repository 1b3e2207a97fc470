"""Dense layers so small that calls would take most of their time. One kernel runs them all in registers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, product
from typing import NamedTuple, Self

import numpy as np

from codegen.lowering.ops import Array, Op, Words, accumulate
from codegen.lowering.registers import FLOATS, FREE_FLOATS, Registers
from codegen.model import Activation, Dense, Layer
from codegen.model.arrays import Floats

_MOST_WEIGHTS = 200  # each takes 8 bytes of code
_LEAST_SPARE = 4  # registers for weights


class Term(NamedTuple):
    weight: str
    input: str
    sum: str


class Plan(NamedTuple):
    """One layer's registers. The weights of each burst of terms are loaded together."""

    inputs: Registers
    sums: Registers
    spare: Registers
    bursts: list[list[Term]]


@dataclass(frozen=True, eq=False, kw_only=True)
class TinyLayers(Op):
    """A NaN or an infinity reaches every result, so one guard at the end serves for the input too.

    As in `RealDense`, a ReLU's weights are halved and its sum y becomes y + |y|.
    """

    template, writes, helpers, gives_finite, guards_input = "tiny_layers", "real", ("rectify",), True, True

    matrices: tuple[Floats, ...]  # each row starts with its bias
    relus: tuple[bool, ...]

    @property
    def widths(self) -> list[int]:
        return [self.matrices[0].shape[1] - 1, *map(len, self.matrices)]

    @property
    def kernel(self) -> str:
        layers = (
            f"{n}_relu" if relu else str(n) for n, relu in zip(self.widths[1:], self.relus, strict=True)
        )
        return "_".join([f"layers_{self.widths[0]}", *layers])

    @property
    def code_bytes(self) -> int:
        return 48 + sum(10 * matrix.size for matrix in self.matrices)

    @property
    def constants(self) -> Array:
        return np.concatenate([matrix.T.ravel() for matrix in self.matrices])

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.widths[0],)

    @property
    def pool(self) -> Registers:
        most = max(len(matrix) + matrix.shape[1] - 1 for matrix in self.matrices)
        return FLOATS[: max(most + _LEAST_SPARE, len(FREE_FLOATS))]

    @property
    def saved(self) -> Registers:
        return self.pool[len(FREE_FLOATS) :]

    def plans(self) -> Iterator[Plan]:
        """The layers take turns at the two ends of the pool."""
        pool, inputs = self.pool, self.pool[: self.widths[0]]
        for index, rows in enumerate(self.widths[1:]):
            sums = pool[:rows] if index % 2 else pool[-rows:]
            spare = tuple(register for register in pool if register not in inputs + sums)
            groups = batched(product(inputs, sums), len(spare), strict=False)
            bursts = [[Term(w, *pair) for w, pair in zip(spare, group, strict=False)] for group in groups]
            yield Plan(inputs, sums, spare, bursts)
            inputs = sums

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        parts = Words(words).tiles(1, *(matrix.size for matrix in self.matrices))
        matrices = (part.reshape(-1, rows).T for part, rows in zip(parts, self.widths[1:], strict=True))
        return replace(self, matrices=tuple(matrices))

    def run(self, value: Floats) -> Floats:
        for matrix, relu in zip(self.matrices, self.relus, strict=True):
            value = accumulate(matrix[:, 0], matrix[:, 1:], value)
            value = value + np.abs(value) if relu else value
        if not np.isfinite(value).all():
            raise OverflowError
        return value


def tiny_layers(label: str, layers: Sequence[Layer]) -> TinyLayers | None:
    straight = Activation.RELU, Activation.IDENTITY
    dense = [layer for layer in layers if isinstance(layer, Dense) and layer.activation in straight]
    if not dense or len(dense) < len(layers) or sum(layer.weights.size for layer in dense) > _MOST_WEIGHTS:
        return None
    if any(layer.input_size + layer.output_size + _LEAST_SPARE > len(FLOATS) for layer in dense):
        return None
    relus = tuple(layer.activation is Activation.RELU for layer in dense)
    rows = (np.column_stack([layer.biases, layer.weights]).astype(np.float32) for layer in dense)
    matrices = tuple(matrix / 2 if relu else matrix for matrix, relu in zip(rows, relus, strict=True))
    return TinyLayers(label=label, size=dense[-1].output_size, matrices=matrices, relus=relus)
