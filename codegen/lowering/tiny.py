"""Dense layers so small that calls would take most of their time. One kernel runs them all in registers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple, Self

import numpy as np

from codegen.lowering.ops import Array, Op, accumulate
from codegen.lowering.registers import FLOATS, FREE_FLOATS, Registers, deal
from codegen.model import Activation, Dense, Layer
from codegen.model.arrays import Floats
from codegen.targets import Family

_MOST_WEIGHTS = 200  # each takes 8 bytes of code
_MOST_LOOPED_WEIGHTS = 400  # where integers in as little code become faster
_LEAST_SPARE = 4  # registers for weights
# An RP2350 waits for each byte of code. A plain loop takes as long as a turn with so many weights of each
# layer, and such a share of them all.
_SERIAL_TURN_WEIGHTS, _SERIAL_TURN_SHARE = 8, 1 / 16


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

    @property
    def total(self) -> list[tuple[str, str, str]]:
        """(result, left, right) for each step in adding up the sums. Two chains hide each other's waits."""
        steps, chains = [], list(self.sums[:2])
        for index, value in enumerate(self.sums[2:]):
            steps.append((self.spare[index % 2], chains[index % 2], value))
            chains[index % 2] = self.spare[index % 2]
        return [*steps, (self.spare[0], chains[0], chains[1])] if chains[1:] else []


class Stage(NamedTuple):
    """Each turn gets a few of a layer's inputs, and adds their share to all of its sums.

    It computes them as rows of the layer before, whose own inputs stay `held`. Without one, it loads them.
    """

    layer: int
    held: int
    inputs: int
    sums: int
    turns: int

    @property
    def each(self) -> int:
        return self.inputs // self.turns

    @property
    def registers(self) -> int:
        return self.held + self.each + self.sums + _LEAST_SPARE

    @property
    def turn_weights(self) -> int:
        return self.each * (self.held + bool(self.held) + self.sums)

    @property
    def suits_serial_flash(self) -> bool:
        most = _SERIAL_TURN_WEIGHTS + _SERIAL_TURN_SHARE * self.inputs * (self.held + self.sums)
        return self.turn_weights <= (2 if self.held else 1) * most


@dataclass(frozen=True, eq=False, kw_only=True)
class TinyLayers(Op):
    """A NaN or an infinity reaches every result, so a guard on their total serves for the input too.

    As in `RealDense`, a ReLU's weights are halved and its sum y becomes y + |y|.
    """

    template, writes, helpers, gives_finite, guards_input = "tiny_layers", "real", ("rectify",), True, True

    matrices: tuple[Floats, ...]  # each row starts with its bias
    relus: tuple[bool, ...]
    stages: tuple[Stage, ...]
    is_fused: bool  # whether it has multiply-adds, which only a Cortex-M7 is quicker with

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
        return 64 + 10 * sum(stage.turn_weights + stage.sums for stage in self.stages)

    @property
    def _order(self) -> Array:
        """Where each constant lies among the matrices. A stage has its biases, and then each turn's."""
        numbers = self._shaped(np.arange(sum(matrix.size for matrix in self.matrices)))
        parts = []
        for stage in self.stages:
            columns = numbers[stage.layer].T
            turns = [columns[1:].reshape(stage.turns, -1)]
            if stage.held:
                rows = numbers[stage.layer - 1].reshape(stage.turns, stage.each, -1)
                turns.insert(0, rows.swapaxes(1, 2).reshape(stage.turns, -1))
            parts += [columns[0], np.hstack(turns).ravel()]
        return np.concatenate(parts)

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
    def pool(self) -> Registers:
        return FLOATS[: max(len(FREE_FLOATS), *(stage.registers for stage in self.stages))]

    def plans(self) -> Iterator[tuple[Stage, Plan, Plan]]:
        """Of the layer before, and of the stage's own. Stages' sums take turns at the pool's two ends."""
        for index, stage in enumerate(self.stages):
            sizes = {"held": stage.held, "spare": len(self.pool) - stage.registers + _LEAST_SPARE}
            sizes |= {"values": stage.each, "sums": stage.sums}
            hands = deal(self.pool, **dict(reversed(sizes.items())) if index % 2 else sizes)
            held, spare, values, sums = (hands[name] for name in sizes)
            later = spare if stage.turns > 1 else tuple(each for each in self.pool if each in held + spare)
            yield stage, Plan(held, values, spare, self.is_fused), Plan(values, sums, later, self.is_fused)

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, matrices=self._shaped(words[np.argsort(self._order)]))

    def run(self, value: Floats) -> Floats:
        for matrix, relu in zip(self.matrices, self.relus, strict=True):
            value = accumulate(matrix[:, 0], matrix[:, 1:], value)
            value = value + np.abs(value) if relu else value
        if not np.isfinite(np.abs(value).sum(axis=-1)).all():
            raise OverflowError
        return value


def tiny_layers(label: str, layers: Sequence[Layer], family: Family) -> TinyLayers | None:
    straight = Activation.RELU, Activation.IDENTITY
    dense = [layer for layer in layers if isinstance(layer, Dense) and layer.activation in straight]
    most = _MOST_LOOPED_WEIGHTS if family is Family.BURSTS else _MOST_WEIGHTS
    if not dense or len(dense) < len(layers) or sum(layer.weights.size for layer in dense) > most:
        return None
    relus = tuple(layer.activation is Activation.RELU for layer in dense)
    rows = (np.column_stack([layer.biases, layer.weights]).astype(np.float32) for layer in dense)
    matrices = tuple(matrix / 2 if relu else matrix for matrix, relu in zip(rows, relus, strict=True))
    stages = []
    for index in range(1 - len(dense) % 2, len(dense), 2):  # in pairs, after any odd one
        held, (sums, inputs) = dense[index - 1].input_size if index else 0, dense[index].weights.shape
        shapes = (Stage(index, held, inputs, sums, n) for n in range(1, inputs + 1) if inputs % n == 0)
        if not (possible := [stage for stage in shapes if stage.registers <= len(FLOATS)]):
            return None
        suited = (stage for stage in possible if family is not Family.BURSTS or stage.suits_serial_flash)
        stages.append(next(suited, possible[-1]))
    return TinyLayers(
        label=label,
        size=dense[-1].output_size,
        matrices=matrices,
        relus=relus,
        stages=tuple(stages),
        is_fused=family is Family.DUAL_ISSUE,
    )
