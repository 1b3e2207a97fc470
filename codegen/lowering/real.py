"""The float kernels: for the host, for very small networks, and wherever integers would lose accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from codegen.lowering.floats import lower_on_floats
from codegen.lowering.ops import CALL_BYTES, Array, Guard, Op, Repeat, Words, accumulate
from codegen.lowering.paths import Calls, Path
from codegen.lowering.schedules import FLOAT_ARITHMETIC
from codegen.lowering.tiling import Tiling, Tuning, plan_tiling, tiled
from codegen.lowering.tiny import tiny_layers
from codegen.lowering.windows import on_each_window
from codegen.model import GRU, Activate, Activation, Convolution, Dense
from codegen.model.arrays import Floats
from codegen.model.rewrites import Step
from codegen.targets import Family

CORE_HEIGHTS = (4, 5, 6, 7, 8)
VECTOR_HEIGHTS = (12,)  # three vectors of sums hide an addition's latency, and fit an Xtensa's registers
# A layer that overflows an Xtensa's cache takes tiles for a PC, whose vectors may hold eight sums each.
_LARGE_WEIGHTS, _LARGE_HEIGHTS = 16_384, (32,)
_LANES = tuple(f"lane {number}" for number in range(64))  # in place of registers


@dataclass(frozen=True, eq=False, kw_only=True)
class RealDense(Op):
    """With `relu` the weights are halved and the sum y becomes y + |y|, which lets a NaN through."""

    template, writes = "real_dense", "real"

    weights: Floats
    biases: Floats
    relu: bool
    tiling: Tiling

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    def kernel(self) -> str:
        return f"dense_{self.inputs}x{self.size}{'_relu' if self.relu else ''}"

    @property
    def unrolled(self) -> int | None:
        """Turns of the plain C. Taking one at a time, clang spills the sums of a PC's tiles."""
        return 4 if self.tiling[0].rows in _LARGE_HEIGHTS else None

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("rectify",) * self.relu + ("unrolled",) * bool(self.unrolled)

    @property
    def code_bytes(self) -> int:
        return sum(tile.cost.code_bytes for tile in self.tiling)

    @property
    def constants(self) -> Array:
        """Tile after tile, each column by column."""
        tiles = tiled(np.column_stack([self.biases, self.weights]), self.tiling)
        return np.concatenate([alike.transpose(0, 2, 1).ravel() for alike in tiles])

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.inputs,)

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        reader, columns = Words(words), 1 + self.inputs
        tiles = (
            reader.tiles(t.count, columns * t.rows)[0].reshape(t.count, columns, -1) for t in self.tiling
        )
        rows = np.vstack([alike.swapaxes(1, 2).reshape(-1, columns) for alike in tiles])
        return replace(self, biases=rows[:, 0], weights=rows[:, 1:])

    def run(self, value: Floats) -> Floats:
        sums = accumulate(self.biases, self.weights, value)
        return sums + np.abs(sums) if self.relu else sums


@dataclass(frozen=True, eq=False, kw_only=True)
class RealGru(Op):
    """Sums the input and the memory into one scratch, guards it, and applies the gates."""

    template, writes, has_assembly, code_bytes = "real_gru", "real", False, 500 + 3 * CALL_BYTES
    gives_memory = True

    layer: GRU
    driven: RealDense
    recalled: RealDense
    guard: Guard

    @property
    def kernel(self) -> str:
        return f"gates_{self.layer.activation.lower()}_{self.size}"

    @property
    def parts(self) -> tuple[Op, ...]:
        return self.driven, self.recalled, self.guard, self

    @property
    def helpers(self) -> tuple[str, ...]:
        return (self.layer.activation.lower(),)

    @property
    def constants(self) -> Array:
        return np.concatenate([self.driven.constants, self.recalled.constants])

    @property
    def scratch_size(self) -> int:
        return self.guard.size

    @property
    def initial_memory(self) -> Array:
        return self.layer.initial_hidden_state.astype(np.float32)

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return self.driven.source_sizes

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        driven, recalled = np.split(words, [self.driven.constants.size])
        return replace(
            self, driven=self.driven.loaded(driven, tables), recalled=self.recalled.loaded(recalled, tables)
        )

    def run(self, value: tuple[Floats, Floats]) -> Floats:
        x, memory = value
        driven, recalled = self.guard.run(self.driven.run(x)), self.guard.run(self.recalled.run(memory))
        return self.layer.advance(driven, recalled, [memory])[0]


@dataclass(frozen=True)
class RealKernels:
    heights: tuple[int, ...] = CORE_HEIGHTS
    joins_tiny_layers: bool = False
    has_integers = False

    def calls(self, path: Path, tuning: Tuning) -> Calls:
        ops: list[Op | Repeat] = []
        for _, group in groupby(path.steps, lambda step: isinstance(step.layer, Dense)):
            steps = list(group)
            tiny = (
                tiny_layers(steps[0].label, [step.layer for step in steps], tuning.family)
                if self.joins_tiny_layers
                else None
            )
            ops += [tiny] if tiny else _lowered(steps, tuning, self.heights)
        return Calls((), ops)


def _lowered(steps: list[Step], tuning: Tuning, heights: tuple[int, ...]) -> list[Op | Repeat]:
    def dense(label: str, weights: Floats, biases: Floats, relu: bool = False) -> RealDense:
        shape = heights, FLOAT_ARITHMETIC
        if tuning.family is Family.VECTOR and weights.size >= _LARGE_WEIGHTS:
            shape = _LARGE_HEIGHTS, FLOAT_ARITHMETIC._replace(registers=_LANES)
        tiling = plan_tiling(len(weights), weights.shape[1:], *shape, tuning)
        weights, biases = ((array / (2 if relu else 1)).astype(np.float32) for array in (weights, biases))
        return RealDense(
            label=label, size=len(weights), weights=weights, biases=biases, relu=relu, tiling=tiling
        )

    ops: list[Op | Repeat] = []
    for step in steps:
        label, layer, size = step.label, step.layer, step.layer.output_size
        if isinstance(layer, Dense | Convolution):
            matrix = layer if isinstance(layer, Dense) else layer.dense
            op = dense(label, matrix.weights, matrix.biases, matrix.activation is Activation.RELU)
            ops += [op] if isinstance(layer, Dense) else on_each_window(layer.window, [op], "real", tuning)
            if matrix.activation not in (Activation.RELU, Activation.IDENTITY):
                ops += lower_on_floats(Step(label, Activate(size, matrix.activation, matrix.alpha)), tuning)
        elif isinstance(layer, GRU):
            driven = dense(label, layer.weights_input, layer.biases_input)
            recalled = dense(label, layer.weights_hidden, layer.biases_hidden)
            guard = Guard(label=label, size=6 * size, tuning=tuning)
            ops.append(
                RealGru(label=label, size=size, layer=layer, driven=driven, recalled=recalled, guard=guard)
            )
        else:
            ops += lower_on_floats(step, tuning)
    return ops
