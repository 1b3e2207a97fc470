"""The float kernels: for the host, for very small networks, and wherever integers would lose accuracy."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from codegen.lowering.between import between
from codegen.lowering.ops import CALL_BYTES, Array, Guard, Op, accumulate
from codegen.lowering.schedules import FLOAT_ARITHMETIC
from codegen.lowering.steps import Step
from codegen.lowering.tiling import Tiling, Tuning, plan_tiling, tiled
from codegen.model import GRU, Activate, Activation, Dense
from codegen.model.arrays import Floats

CORE_HEIGHTS = (4, 5, 6, 7, 8)
VECTOR_HEIGHTS = (12,)  # three vectors of sums hide an addition's latency, and fit an Xtensa's registers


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
        return f"dense_{self.inputs}x{self.size}" + "_relu" * self.relu

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("rectify",) * self.relu

    @property
    def code_bytes(self) -> int:
        return sum(tile.cost.code_bytes for tile in self.tiling)

    @property
    def constants(self) -> Array:
        """Tile after tile, each column by column."""
        tiles = tiled(np.column_stack([self.biases, self.weights]), self.tiling)
        return np.concatenate([alike.transpose(0, 2, 1).ravel() for alike in tiles])

    def run(self, value: Floats) -> Floats:
        sums = accumulate(self.biases, self.weights, value, np.multiply)
        return sums + np.abs(sums) if self.relu else sums


@dataclass(frozen=True, eq=False, kw_only=True)
class RealGru(Op):
    """Sums the input and the memory into one scratch, guards it, and applies the gates."""

    template, writes, has_assembly, code_bytes = "real_gru", "real", False, 500 + 3 * CALL_BYTES
    memory, result_in_memory = "memory", True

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

    def run(self, value: Floats) -> Floats:
        return self.layer.run(value, np.float32)


def lower_real(steps: list[Step], tuning: Tuning, heights: tuple[int, ...]) -> list[Op]:
    def dense(label: str, weights: Floats, biases: Floats, relu: bool = False) -> RealDense:
        tiling = plan_tiling(len(weights), weights.shape[1:], heights, FLOAT_ARITHMETIC, tuning)
        weights, biases = ((array / (2 if relu else 1)).astype(np.float32) for array in (weights, biases))
        return RealDense(
            label=label, size=len(weights), weights=weights, biases=biases, relu=relu, tiling=tiling
        )

    ops: list[Op] = []
    again = partial(lower_real, tuning=tuning, heights=heights)
    for step in steps:
        label, layer, size = step.label, step.layer, step.layer.output_size
        if isinstance(layer, Dense):
            ops.append(dense(label, layer.weights, layer.biases, layer.activation is Activation.RELU))
            if layer.activation not in (Activation.RELU, Activation.IDENTITY):
                ops += between(Step(label, Activate(size, layer.activation, layer.alpha)), tuning, again)
        elif isinstance(layer, GRU):
            driven = dense(label, layer.weights_input, layer.biases_input)
            recalled = dense(label, layer.weights_hidden, layer.biases_hidden)
            guard = Guard(label=label, size=6 * size, tuning=tuning)
            ops.append(
                RealGru(label=label, size=size, layer=layer, driven=driven, recalled=recalled, guard=guard)
            )
        else:
            ops += between(step, tuning, again)
    return ops
