"""The calls on 32-bit integers. Their NumPy twins agree with the C and the assembly bit for bit."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from codegen.lowering.curves import ONE_BITS, Curve, multiply_high
from codegen.lowering.ops import CALL_BYTES, Array, Columns, Op, Sweep, accumulate
from codegen.lowering.tiling import Tiling, Walk, pack, plan_sweep
from codegen.model.arrays import Floats


class Block(NamedTuple):
    """Value i is integers[i] * unit[i] * 2^shift. Units are known at export; the shift follows the data."""

    integers: Array
    shift: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantise(Sweep):
    """Scales floats so that the largest fills 31 bits, or as if its exponent were `floor`."""

    template, writes, group, bytes_each, variables = "quantise", "fixed", 8, 8, ("shift",)

    floor: int

    def run(self, value: Floats) -> Block:
        peak = (value.view(np.uint32) >> 23 & 0xFF).max(axis=-1, keepdims=True).astype(np.int64)
        shift = np.maximum(peak - self.floor, 0)
        return Block((value * 2.0 ** (157 - self.floor - shift)).astype(np.int64), shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class Normalise(Sweep):
    """Shifts integers left until the largest fills 31 bits, by at most `shift + headroom`."""

    template, bytes_each, variables = "normalise", 1, ("shift",)

    shifted: bool
    headroom: int

    def run(self, value: Block) -> Block:
        x, most = value.integers, value.shift + self.headroom
        magnitude = np.bitwise_or.reduce(x ^ (x >> 31), axis=-1, keepdims=True)
        room = 31 - np.frexp(magnitude)[1]
        shift = np.where(magnitude == 0, 0, np.maximum(most - room, 0))
        return Block(x << np.minimum(most - shift, 31), shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dequantise(Columns):
    template, bytes_each = "dequantise", 13

    shifted: bool

    def run(self, value: Block) -> Floats:
        power = np.ldexp(np.float32(1), value.shift.astype(np.int32))
        result: Floats = value.integers.astype(np.float32) * self.columns[:, 0] * power
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedDense(Op):
    """(biases >> shift) + weights @ x / 2^32. Weights are scaled so that no input can overflow a sum.

    `tail` also gives the magnitude that normalising needs: of the signed sums, or after ReLU.
    """

    template, writes, helpers = "fixed_dense", "fixed", ("multiply_add", "accumulate")

    weights: Array
    biases: Array
    shifted: bool
    tail: Literal["", "signed", "relu"]
    normalised: bool
    tiling: Tiling

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    def kernel(self) -> str:
        words = ["dense", f"{self.inputs}x{self.size}", self.tail, "" if self.shifted else "unshifted"]
        return "_".join(filter(None, words))

    @property
    def variables(self) -> tuple[str, ...]:
        return ("magnitude",) * self.normalised

    @property
    def code_bytes(self) -> int:
        return 44 + sum(tile.cost.code_bytes for tile in self.tiling)

    @property
    def constants(self) -> Array:
        return pack(np.column_stack([self.biases, self.weights]), self.tiling[0].rows)

    def run(self, value: Block) -> Block:
        start = self.biases >> np.minimum(value.shift, 31)
        sums = accumulate(start, self.weights, value.integers, multiply_high)
        return Block(np.maximum(sums, 0) if self.tail == "relu" else sums, value.shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedActivation(Sweep):
    """Applies a curve to sums whose unit is 2^(exponent + shift - 32) segments."""

    template, helpers = "fixed_activation", ("multiply_add", "curve")

    curve: Curve
    shifted: bool
    exponent: int
    normalised: bool

    @property
    def kernel(self) -> str:
        return f"{self.curve.name}_{self.size}"

    @property
    def variables(self) -> tuple[str, ...]:
        return ("magnitude",) * self.normalised

    @property
    def walk(self) -> Walk:
        at_once = min(4, 8 - self.curve.degree) if self.curve.odd and self.tuning.byte_price < 0.25 else 1
        return plan_sweep(
            self.size, at_once, 4 * self.curve.degree + (30 if self.curve.odd else 46), self.tuning
        )

    @property
    def tables(self) -> dict[str, Array]:
        return {f"{self.curve.name}_table": self.curve.table.ravel()}

    def run(self, value: Block) -> Block:
        integers = self.curve(value.integers, value.shift + self.exponent)
        return Block(integers, np.zeros_like(value.shift) if self.curve.odd else value.shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class GruSums(Op):
    """Sums a GRU's memory and input on one scale.

    Each unit has three neighbouring rows: reset, forget (1 - update) and candidate. The gates' rows are
    halved, because sigmoid(x) = (1 + tanh(x / 2)) / 2.
    """

    template, helpers = "gru_sums", ("multiply_add", "accumulate")

    weights_hidden: Array
    biases: Array
    weights_input: Array
    candidate_biases: Array
    tiling: Tiling

    @property
    def inputs(self) -> int:
        return int(self.weights_input.shape[1])

    @property
    def kernel(self) -> str:
        return f"gru_sums_{self.inputs}x{self.size}"

    @property
    def code_bytes(self) -> int:
        return 48 + sum(tile.cost.code_bytes for tile in self.tiling)

    @property
    def constants(self) -> Array:
        """For each tile: biases, memory weights, the candidates' input biases, input weights."""
        height, pieces = self.tiling[0].rows, []
        for first in range(0, 3 * self.size, height):
            rows, units = slice(first, first + height), slice(first // 3, (first + height) // 3)
            hidden, driven = self.weights_hidden[rows].T.ravel(), self.weights_input[rows].T.ravel()
            pieces += [self.biases[rows], hidden, self.candidate_biases[units], driven]
        return np.concatenate(pieces)

    def run(self, value: Block) -> Array:
        """The input's share of the sums, which does not wait for the memory."""
        driven = accumulate(np.zeros(1, np.int64), self.weights_input, value.integers, multiply_high)
        driven[..., 2::3] += self.candidate_biases >> np.minimum(value.shift, 31)
        return driven

    def recall(self, memory: Array, shift: Array) -> Array:
        sums: Array = accumulate(self.biases, self.weights_hidden, memory, multiply_high)
        return sums >> np.minimum(shift, 31)


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedGru(Op):
    """Takes the sums, then applies the gates. Memory counts in 2^(excess - 29)."""

    template, writes, helpers = "fixed_gru", "fixed", ("multiply_add", "curve")

    sums: GruSums
    initial: Array
    excess: int
    curve: Curve
    shifted: bool
    exponent: int

    @property
    def kernel(self) -> str:
        return f"gru_{self.curve.name}_{self.size}" + (f"_scaled_{self.excess}" if self.excess else "")

    @property
    def parts(self) -> tuple[Op, ...]:
        return self.sums, self

    @property
    def code_bytes(self) -> int:
        return 90 + 3 * (30 + 4 * self.curve.degree) + CALL_BYTES

    @property
    def constants(self) -> Array:
        return self.sums.constants

    @property
    def tables(self) -> dict[str, Array]:
        return {f"{self.curve.name}_table": self.curve.table.ravel()}

    @property
    def scratch_size(self) -> int:
        return 4 * self.size

    @property
    def initial_memory(self) -> Array:
        return self.initial

    def run(self, value: Block) -> Block:
        steps, batch, _ = value.integers.shape
        memory, states = np.tile(self.initial, (batch, 1)), np.empty((steps, batch, self.size), np.int64)
        for step, (driven, shift) in enumerate(zip(self.sums.run(value), value.shift, strict=True)):
            recalled, exponent = self.sums.recall(memory, shift), shift + self.exponent
            gates = self.curve(driven + recalled, exponent) + 2**ONE_BITS
            candidate = driven[:, 2::3] + 4 * multiply_high(gates[:, 0::3], recalled[:, 2::3])
            change = (self.curve(candidate, exponent) >> self.excess) - memory
            memory = states[step] = memory + 4 * multiply_high(gates[:, 1::3], change)
        return Block(states, np.zeros_like(value.shift))
