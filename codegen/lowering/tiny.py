"""Dense layers so small that calls would take most of their time. One kernel runs them all in registers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple, Self

import numpy as np

from codegen.lowering.ops import Array, Op, accumulate
from codegen.lowering.registers import FLOATS, FREE_FLOATS, Registers
from codegen.model import Activation, Dense, Layer
from codegen.model.arrays import Floats
from codegen.targets import Family

_MOST_WEIGHTS = 200  # each takes 8 bytes of code
_MOST_LOOPED_WEIGHTS = 320  # where integers in as little code become faster
_LEAST_SPARE = 4  # registers for weights
_SERIAL_TURN_WEIGHTS = 24  # an RP2350 waits longer for more code than a loop takes


class Term(NamedTuple):
    weight: str
    input: str
    sum: str


class Plan(NamedTuple):
    """One layer's registers."""

    inputs: Registers
    sums: Registers
    spare: Registers
    is_fused: bool

    @property
    def partial(self) -> Registers:
        """A lone sum would wait for each multiply-add. So its first two products start sums of their own."""
        return self.spare[:2] if self.is_fused and len(self.sums) == 1 and len(self.inputs) > 4 else ()

    @property
    def bursts(self) -> list[list[Term]]:
        """The weights of each are loaded together."""
        inputs = (x for x in self.inputs for _ in self.sums)
        pairs = list(zip(inputs, cycle(self.partial + self.sums), strict=False))
        bursts, weights = [], self.spare
        while pairs:
            weights = weights[: len(weights) // 2 * 2] if self.is_fused else weights  # it loads two a cycle
            bursts.append([Term(w, *pair) for w, pair in zip(weights, pairs, strict=False)])
            pairs, weights = pairs[len(weights) :], self.spare[len(self.partial) :]
        return bursts


@dataclass(frozen=True, eq=False, kw_only=True)
class TinyLayers(Op):
    """A NaN or an infinity reaches every result, so one guard at the end serves for the input too.

    As in `RealDense`, a ReLU's weights are halved and its sum y becomes y + |y|. Each of `turns` takes some
    of the first layer's rows, and adds their share to the second layer's sums.
    """

    template, writes, helpers, gives_finite, guards_input = "tiny_layers", "real", ("rectify",), True, True

    matrices: tuple[Floats, ...]  # each row starts with its bias
    relus: tuple[bool, ...]
    turns: int
    is_fused: bool  # whether it has multiply-adds, which only a Cortex-M7 is quicker with

    @property
    def widths(self) -> list[int]:
        return [self.matrices[0].shape[1] - 1, *map(len, self.matrices)]

    @property
    def held(self) -> list[int]:
        """The values of each layer that are in registers at once."""
        inputs, first, *rest = self.widths
        return [inputs, first // self.turns, *rest]

    @property
    def kernel(self) -> str:
        layers = (
            f"{n}_relu" if relu else str(n) for n, relu in zip(self.widths[1:], self.relus, strict=True)
        )
        return "_".join([f"layers_{self.widths[0]}", *layers])

    @property
    def code_bytes(self) -> int:
        sizes = [matrix.size for matrix in self.matrices]
        return 64 + 10 * (sum(sizes[:2]) // self.turns + sum(sizes[2:]))

    @property
    def _order(self) -> Array:
        """Where each constant lies among the matrices: the second's biases, the turns, and the rest."""
        numbers = np.arange(sum(matrix.size for matrix in self.matrices))
        first, *rest = (matrix.T for matrix in self._shaped(numbers))
        turns = [part.ravel() for part in np.split(first, self.turns, axis=1)]
        if not rest:
            return turns[0]
        shared = np.hstack([turns, rest[0][1:].reshape(self.turns, -1)])
        return np.concatenate([rest[0][0], shared, *rest[1:]], axis=None)

    def _shaped(self, values: Array) -> tuple[Array, ...]:
        parts = np.split(values, np.cumsum([matrix.size for matrix in self.matrices[:-1]], dtype=int))
        return tuple(part.reshape(matrix.shape) for part, matrix in zip(parts, self.matrices, strict=True))

    @property
    def constants(self) -> Array:
        values: Array = np.concatenate(self.matrices, axis=None)
        return values[self._order]

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.widths[0],)

    @property
    def needed(self) -> int:
        """Registers."""
        held = self.held
        return _LEAST_SPARE + max([sum(held[:3]), *(sum(held[i : i + 2]) for i in range(2, len(held)))])

    @property
    def pool(self) -> Registers:
        return FLOATS[: max(self.needed, len(FREE_FLOATS))]

    @property
    def saved(self) -> Registers:
        return self.pool[len(FREE_FLOATS) :]

    def plans(self) -> Iterator[Plan]:
        """The first two layers lie side by side. The others then take turns at the two ends of the pool."""
        pool, (width, rows, *later) = self.pool, self.held
        sums, inputs = pool[:rows], pool[rows:][:width]
        spare = pool[width + rows : len(pool) - sum(later[:1])]
        yield Plan(inputs, sums, spare, self.is_fused)
        for index, rows in enumerate(later):
            inputs, sums = sums, pool[:rows] if index % 2 else pool[-rows:]
            others = tuple(register for register in pool if register not in inputs + sums)
            yield Plan(inputs, sums, spare if self.turns > 1 and not index else others, self.is_fused)

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, matrices=self._shaped(words[np.argsort(self._order)]))

    def run(self, value: Floats) -> Floats:
        for matrix, relu in zip(self.matrices, self.relus, strict=True):
            value = accumulate(matrix[:, 0], matrix[:, 1:], value)
            value = value + np.abs(value) if relu else value
        if not np.isfinite(value).all():
            raise OverflowError
        return value


def tiny_layers(label: str, layers: Sequence[Layer], family: Family) -> TinyLayers | None:
    straight = Activation.RELU, Activation.IDENTITY
    dense = [layer for layer in layers if isinstance(layer, Dense) and layer.activation in straight]
    most = _MOST_LOOPED_WEIGHTS if family is Family.BURSTS and len(dense) == 2 else _MOST_WEIGHTS
    if not dense or len(dense) < len(layers) or sum(layer.weights.size for layer in dense) > most:
        return None
    relus = tuple(layer.activation is Activation.RELU for layer in dense)
    rows = (np.column_stack([layer.biases, layer.weights]).astype(np.float32) for layer in dense)
    matrices = tuple(matrix / 2 if relu else matrix for matrix, relu in zip(rows, relus, strict=True))
    size, hidden, is_fused = dense[-1].output_size, dense[0].output_size, family is Family.DUAL_ISSUE
    whole = TinyLayers(label=label, size=size, matrices=matrices, relus=relus, turns=1, is_fused=is_fused)
    divisors = (turns for turns in range(1, hidden + 1 if dense[1:] else 2) if hidden % turns == 0)
    possible = [op for turns in divisors if (op := replace(whole, turns=turns)).needed <= len(FLOATS)]
    if family is Family.BURSTS:
        weights = sum(layer.weights.size for layer in dense[:2])
        possible = [op for op in possible if max(weights / _SERIAL_TURN_WEIGHTS, 2) <= op.turns] or possible[
            -1:
        ]
    return next(iter(possible), None)
