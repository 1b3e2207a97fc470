"""Dense layers so small that calls would take most of their time. One kernel runs them all in registers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from codegen.lowering.float_steps import Hands, Step, group_steps, guard, load, rectify, scheduled, store
from codegen.lowering.ops import Array, Op, accumulate
from codegen.lowering.registers import FLOATS, Registers, deal
from codegen.lowering.stages import CORES, Stage, Staging, plan_stages
from codegen.model import GRU, Activation, Convolution, Dense, Graph, Layer
from codegen.model.arrays import Floats
from codegen.options import Precision
from codegen.targets import Family

_MOST_LAYERS = 12  # each has its own code
_MOST_WIDENED_WEIGHTS = 600  # as floats, more would take too much flash for a narrow precision
_LARGEST_CONSTANT = 2.0**100  # of the last layer; with such a bias, no guard before it would do
_CALL_CYCLES = 15
# An RP2350 also waits for the integers' longer code, which only 8-bit weights soon make up for.
_SERIAL_WAITS = {Precision.FLOAT32: 600, Precision.INT16: 350, Precision.INT8: 150}
_DUAL_ISSUE_SHARE = 0.6  # of the cycles that integers take elsewhere


class Run(NamedTuple):
    """The turns of a loop, the first of which leaves out the `skipped` steps. One turn needs no loop."""

    steps: list[Step]
    turns: int = 1
    skipped: Sequence[Step] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class TinyLayers(Op):
    """A NaN or an infinity reaches every value of each layer, so one guard on the last that are held serves.

    As in `RealDense`, a ReLU's weights are halved and its sum y becomes y + |y|.
    """

    template, writes, helpers, gives_finite, guards_input = "tiny_layers", "real", ("rectify",), True, True

    matrices: tuple[Floats, ...]  # each row starts with its bias
    relus: tuple[bool, ...]  # of each vector, the first of which is the input
    staging: Staging
    is_fused: bool

    @property
    def widths(self) -> list[int]:
        return [self.matrices[0].shape[1] - 1, *map(len, self.matrices)]

    @property
    def kernel(self) -> str:
        layers = (f"{n}_relu" if relu else str(n) for n, relu in zip(self.widths, self.relus, strict=True))
        return "_".join(["layers", *layers])

    @property
    def code_bytes(self) -> int:
        return 16 + self.staging.code_bytes

    @property
    def stores_early(self) -> bool:
        """Whether the guard comes before the last layer, whose results need not all fit in registers then."""
        return self.staging.stages[-1].stores

    @property
    def guarded_exponent(self) -> int:
        """The least that the guard refuses. Below it, a layer after the guard cannot overflow."""
        gain = np.abs(self.matrices[-1][:, 1:]).sum(axis=1, dtype=float).max()
        return 255 - self.stores_early * (2 + math.ceil(math.log2(max(gain, 1))))

    @property
    def _order(self) -> Array:
        """Where each constant lies among the matrices. A stage has its sums' biases, then its groups'."""
        numbers = self._shaped(np.arange(sum(matrix.size for matrix in self.matrices)))
        parts = []
        for stage in self.staging.stages:
            if stage.sums:
                parts.append(numbers[stage.vector][:, 0])
            for first in range(0, stage.size, stage.each):
                if stage.held:
                    parts.append(numbers[stage.vector - 1][first:][: stage.each].T)
                if stage.sums:
                    parts.append(numbers[stage.vector][:, 1 + first :][:, : stage.each].T)
        return np.concatenate(parts, axis=None)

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
        return FLOATS[: self.staging.registers]

    def hands(self) -> Iterator[tuple[Stage, Hands]]:
        """What the stages leave for the next takes turns at the pool's two ends."""
        for index, stage in enumerate(self.staging.stages):
            spare = len(self.pool) - stage.held - stage.each - stage.sums
            sizes = {"held": stage.held, "values": stage.each, "spare": spare, "sums": stage.sums}
            order = ("held", "values", "spare", "sums")
            if index % 2:
                order = ("sums", "values", "spare", "held")
            elif not stage.sums and not stage.stores:
                order = ("held", "sums", "spare", "values")
            yield stage, Hands(**deal(self.pool, **{name: sizes[name] for name in order}))

    @property
    def runs(self) -> list[Run]:
        runs: list[Run] = []
        for run in self._unjoined_runs():
            if runs and runs[-1].turns == run.turns == 1:
                run = Run(runs.pop().steps + run.steps)
            runs.append(run)
        order = partial(scheduled, is_fused=self.is_fused)
        return [Run(order(steps), turns, order(skipped)) for steps, turns, skipped in runs]

    def _unjoined_runs(self) -> Iterator[Run]:
        for stage, hands in self.hands():
            held, values, spare, sums = hands
            if stage.stores:
                yield Run([*guard(held, spare, takes_sizes=not self.relus[stage.vector - 1])])
            if sums:
                yield Run([load(sums)])
            for (times, size), turns in zip(stage.groups, (stage.turns, 1), strict=False):
                group = hands._replace(values=values[-size:])
                steps = [*group_steps(group, self.relus[stage.vector], self.is_fused)]
                steps += [store(group.values)] * stage.stores
                skipped = -times % turns
                yield Run(steps * (math.ceil(times / turns) - skipped), turns, steps * skipped)
            if sums and self.relus[stage.vector + 1]:
                yield Run([*rectify(sums, spare)])
        if not self.stores_early:
            yield Run([*guard(sums or values, spare, takes_sizes=False), store(sums or values)])

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, matrices=self._shaped(words[np.argsort(self._order)]))

    def run(self, value: Floats) -> Floats:
        for matrix, relu in zip(self.matrices, self.relus[1:], strict=True):
            before, value = value, accumulate(matrix[:, 0], matrix[:, 1:], value)
            value = value + np.abs(value) if relu else value
        total = np.abs(before if self.stores_early else value).sum(axis=-1)
        if not float(total.max()) < 2.0 ** (self.guarded_exponent - 127):
            raise OverflowError
        return value


def tiny_layers(label: str, layers: Sequence[Layer], family: Family) -> TinyLayers | None:
    straight = Activation.RELU, Activation.IDENTITY
    dense = [layer for layer in layers if isinstance(layer, Dense) and layer.activation in straight]
    if not dense or len(dense) < len(layers) or len(dense) > _MOST_LAYERS:
        return None
    relus = False, *(layer.activation is Activation.RELU for layer in dense)
    rows = (np.column_stack([layer.biases, layer.weights]).astype(np.float32) for layer in dense)
    matrices = tuple(matrix / 2 if relu else matrix for matrix, relu in zip(rows, relus[1:], strict=True))
    core = CORES[family]
    staging = plan_stages((dense[0].input_size, *map(len, matrices)), relus, core)
    if not staging or not np.abs(matrices[-1]).max() < _LARGEST_CONSTANT:
        return None
    size = dense[-1].output_size
    return TinyLayers(
        label=label, size=size, matrices=matrices, relus=relus, staging=staging, is_fused=core.is_fused
    )


def floats_are_faster(flat: Graph, family: Family, precision: str) -> bool:
    """Integers save cycles on each multiply-add, and pay for each value and each layer, as measured."""
    leaves = [leaf for leaf, _ in flat.leaves()]
    dense = [leaf for leaf in leaves if isinstance(leaf, Dense)]
    weights, is_narrow = sum(layer.weights.size for layer in dense), precision != Precision.FLOAT32
    if not family.has_assembly or any(isinstance(leaf, GRU | Convolution) for leaf in leaves):
        return False
    integers = (1.05 if is_narrow else 2.3) * weights + 11 * leaves[0].input_size + 4 * leaves[-1].output_size
    integers += 30 + sum(45 + 7.5 * layer.output_size for layer in dense)
    integers *= _DUAL_ISSUE_SHARE if family is Family.DUAL_ISSUE else 1
    integers += _SERIAL_WAITS[Precision(precision)] * CORES[family].has_serial_flash
    if CORES[family].weight_cycles * weights > integers or (is_narrow and weights > _MOST_WIDENED_WEIGHTS):
        return False
    kernels = [tiny_layers("", layers, family) for layers in _chains(flat)]
    return sum(_CALL_CYCLES + each.staging.cycles if each else math.inf for each in kernels) < integers


def _chains(graph: Graph) -> Iterator[list[Layer]]:
    for path in graph.paths():
        for is_dense, nodes in groupby(path, lambda node: isinstance(node.layer, Dense)):
            layers = [node.layer for node in nodes]
            if is_dense:
                yield layers
            for layer in layers:
                if isinstance(content := layer.children.get("content"), Graph):
                    yield from _chains(content)
