"""The calls on integers. Their NumPy twins agree with the C and the assembly bit for bit."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple, Self

import numpy as np

from codegen.lowering.curves import ONE_BITS, Curve, Lines, Unfolded, kernel_name, multiply_high
from codegen.lowering.ops import CALL_BYTES, Array, Columns, Op, Sweep, Words
from codegen.lowering.products import PAIRS, Product
from codegen.lowering.registers import (
    FLOATS,
    GATES,
    GRU_PARKED,
    GRU_WALKED,
    INPUTS,
    SAVED_INTEGERS,
    Lanes,
    Registers,
    curve_lanes,
    gate_lanes,
    park,
    saved_floats,
)
from codegen.lowering.tiling import Tile, Tiling, Tuning, plan_tiling, tiled
from codegen.model import Activation
from codegen.model.arrays import Floats
from codegen.targets import Family

# What a kernel finds out about its results: their sizes ORed together, or how many are negative.
Tally = Literal["magnitude", "negatives"]

_HEIGHTS, _CURVE_HEIGHTS = (1, 2, 3, 4, 5, 6, 7, 8), (1, 2, 3, 4, 5, 6)
_PLAIN_C_HEIGHTS = (4,)  # a compiler for a small core would spill more sums


class Block(NamedTuple):
    """Value i is integers[i] * unit[i] * 2^shift. Units are known at export; the shift follows the data."""

    integers: Array
    shift: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantise(Sweep):
    """Scales floats so that the largest fills 31 bits, or as if its exponent were `floor`."""

    template, writes, group, bytes_each, variables = "quantise", "fixed", 12, 8, ("shift",)

    floor: int
    narrow: Narrow | None = None  # its scale and its packing then come along

    @property
    def kernel(self) -> str:
        return f"{super().kernel}_narrowing" if self.narrow else super().kernel

    @property
    def code_bytes(self) -> int:
        return super().code_bytes + (16 + 8 * (self.walk.straight + self.walk.unrolled) if self.narrow else 0)

    @property
    def gain(self) -> np.float32:
        return np.float32(self.narrow.multiplier / 2**32 if self.narrow else 1)

    @property
    def gain_bits(self) -> int:
        return int(self.gain.view(np.uint32))

    def run(self, value: Floats) -> Block:
        peak = (value.view(np.uint32) >> 23 & 0xFF).max(axis=-1, keepdims=True).astype(np.int64)
        above: Array = peak - self.floor
        shift: Array = np.maximum(above, 0)
        scaled = value * np.ldexp(self.gain, (157 - self.floor - shift).astype(np.int32))
        return Block(_paired(np.rint(scaled)) if self.narrow else scaled.astype(np.int64), shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class ShiftLeft(Sweep):
    """Shifts integers left until the largest fills 31 bits, by at most `shift + headroom`."""

    template, bytes_each, variables, pool = "shift_left", 1, ("shift",), SAVED_INTEGERS[:4]

    shifted: bool
    headroom: int

    def run(self, value: Block) -> Block:
        return normalised(value, self.headroom, 31)


def normalised(value: Block, headroom: int, furthest: int) -> Block:
    x, most = value.integers, value.shift + headroom
    magnitude = np.bitwise_or.reduce(x ^ (x >> 31), axis=-1, keepdims=True)
    room = np.minimum(31 - np.frexp(magnitude)[1], furthest)
    excess = most - room
    left: Array = np.maximum(excess, 0)
    shift: Array = np.where(magnitude == 0, 0, left)
    raised: Array = most - shift
    bits: Array = np.minimum(raised, furthest)
    return Block(x << bits, shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class Narrow(Sweep):
    """Scales values by multiplier / 2^32, into 16 bits each. Given a headroom, it normalises them first."""

    template, writes, bytes_each = "narrow", "fixed", 5
    furthest = 15  # the shift that a 16-bit multiplier has room to take over, so that no value is shifted

    multiplier: int
    headroom: int | None = None
    shifted: bool = False

    @property
    def group(self) -> int:  # type: ignore[override]
        """Longer bursts have to earn back the saving of more registers."""
        return 8 if self.size >= 32 else 4

    @property
    def pool(self) -> Registers:  # type: ignore[override]
        return SAVED_INTEGERS[: self.group]

    @property
    def kernel(self) -> str:
        return f"narrow_{self.size}" + "_short" * self.is_short + "_normalising" * (self.headroom is not None)

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("short_product",) if self.is_short else ("product",)

    @property
    def is_short(self) -> bool:
        """Whether two short products serve. A Cortex-M0 would take four for a long one."""
        return self.tuning.family is Family.THUMB_1 and self.multiplier < 2**16

    @property
    def variables(self) -> tuple[str, ...]:
        return () if self.headroom is None else ("shift",)

    @property
    def scratch_size(self) -> int:
        return PAIRS.columns(self.size)

    def scaled(self, integers: Array) -> Array:
        return multiply_high(integers, np.array(self.multiplier))

    def run(self, value: Block) -> Block:
        x, shift = value if self.headroom is None else normalised(value, self.headroom, self.furthest)
        return Block(_paired(self.scaled(x)), shift)


def _paired(values: Array) -> Array:
    """Two to a word, the first in its lower half."""
    halves = np.zeros((len(values), 2 * PAIRS.columns(values.shape[1])), "<i2")
    halves[:, : values.shape[1]] = values
    return halves.view("<i4").astype(np.int64)


def _inputs(words: Array, product: Product, count: int) -> Array:
    return words.astype("<i4").view("<i2")[:, :count] if product.is_narrow else words


def _matrix(words: Array, product: Product, tile: Tile, inputs: int) -> Array:
    """The rows that lie in [tiles, words]."""
    count, stacked, columns = len(words), product.arithmetic.rows_per_word, product.columns(inputs)
    grid = (
        words.reshape(count, -1, columns)
        if tile.by_rows
        else words.reshape(count, columns, -1).swapaxes(1, 2)
    )
    packed, length = np.ascontiguousarray(grid, "<i4"), columns * product.inputs_per_word
    parts = packed.view(f"<i{product.weight_bits // 8}").reshape(count, -1, length, stacked)
    grid = parts.swapaxes(2, 3).reshape(count, -1, length)
    return grid[:, : tile.rows, :inputs].reshape(-1, inputs).astype(np.int64)


def _matrix_words(product: Product, tile: Tile, inputs: int) -> int:
    return product.arithmetic.height(tile.rows) * product.columns(inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dequantise(Columns):
    """Ends the step at a shift that could overflow a float."""

    template, bytes_each, gives_finite = "dequantise", 13, True

    shifted: bool

    @property
    def kernel(self) -> str:
        return super().kernel if self.shifted else f"{super().kernel}_unshifted"

    @property
    def largest_shift(self) -> int:
        return min(127, 96 - int(np.frexp(self.columns.max())[1]))

    @property
    def builds_floats(self) -> bool:
        """Whether it puts their bits together itself. With such units, no result is too small for that."""
        return self.tuning.family.lacks_fpu and bool(self.columns.min() >= np.finfo(np.float32).tiny)

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("product", "leading_zeros") * self.builds_floats

    def run(self, value: Block) -> Floats:
        if value.shift.max() > self.largest_shift:
            raise OverflowError
        if self.builds_floats:
            return self._built(value)
        power = np.ldexp(np.float32(1), value.shift.astype(np.int32))
        result: Floats = value.integers.astype(np.float32) * self.columns[:, 0] * power
        return result

    def _built(self, value: Block) -> Floats:
        """Multiplies two significands of 31 bits, and rounds the product to 24."""
        fractions, exponents = np.frexp(value.integers)
        units, unit_exponents = np.frexp(self.columns[:, 0])
        left, right = (np.ldexp(each, 31).astype(np.int64) for each in (np.abs(fractions), units))
        product = left * right + 2**31 >> 32
        dropped = 5 + (product >> 29)
        significand = np.copysign((product >> dropped - 1) + 1 >> 1, fractions)
        power = exponents + unit_exponents + value.shift + dropped - 30
        result: Floats = np.ldexp(significand, power.astype(np.int32)).astype(np.float32)
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Activating(Op):
    """Sums, then ReLU, leaky ReLU or a curve. A curve's sums count in 2^(exponent + shift - 32) segments."""

    writes = "fixed"

    shifted: bool
    relu: bool
    leak: float | None
    curve: Curve | None
    exponent: int
    returns: Tally | None = None

    @abstractmethod
    def sums(self, value: Block) -> Array: ...

    @property
    def knows_exponent(self) -> bool:
        """Whether the assembly has it in its shifts, which saves an instruction for each value."""
        is_signed = isinstance(self.curve, Lines | Unfolded)
        return is_signed and not self.shifted and 0 < self.exponent < Unfolded.largest_exponent

    @property
    def slope(self) -> int:
        """A leaky ReLU's negative side, in 2^-31."""
        return round((self.leak or 0) * 2**31)

    @property
    def variants(self) -> list[str]:
        """The words that tell its kernel from others of the same size."""
        activation = self.curve.table_name if self.curve else "relu" if self.relu else None
        if self.leak is not None:
            activation = kernel_name(Activation.LEAKY_RELU, self.leak)
        if self.knows_exponent:
            activation = f"{activation}_at_{self.exponent}"
        return list(filter(None, [activation, self.returns, None if self.shifted else "unshifted"]))

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("product", self.curve.form) if self.curve else ("product",)

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.returns,) if self.returns else ()

    @property
    def tables(self) -> dict[str, Array]:
        return self.curve.tables if self.curve else {}

    def run(self, value: Block) -> Block:
        sums = self.sums(value)
        if self.leak is not None:
            above, below = np.maximum(sums, 0), np.minimum(sums, 0)
            leaked = multiply_high(below, np.array(self.slope))
            sums = above + 2 * leaked
        if self.curve:
            sums = self.curve(sums, value.shift + self.exponent)
        return Block(np.maximum(sums, 0) if self.relu else sums, value.shift)


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedDense(Activating):
    """(biases >> shift) + weights @ x. No input can overflow a sum."""

    template = "fixed_dense"

    product: Product
    weights: Array
    exact_weights: Floats  # before rounding
    biases: Array
    tuning: Tuning
    gains: Array | None = None  # in 2^-16: they bring each row's sum to the curve's unit
    narrow: Narrow | None = None  # what it does to the results as it stores them
    coarser: int = 0  # the bits that its ReLU drops

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    def input_words(self) -> int:
        return self.product.columns(self.inputs)

    @property
    def kernel(self) -> str:
        name = "_".join([f"dense_{self.inputs}x{self.size}", self.product.identifier, *self.variants])
        return name + "_narrowing" * bool(self.narrow) + f"_dropping_{self.coarser}" * bool(self.coarser)

    @property
    def helpers(self) -> tuple[str, ...]:
        gains = () if self.gains is None else ("half_product",)
        return *self.product.helpers(self.tiling), *gains, *super().helpers

    @property
    def code_bytes(self) -> int:
        return (76 if self.curve else 40) + sum(tile.cost.code_bytes for tile in self.tiling)

    @property
    def row_bytes(self) -> int:
        """Of the code that starts a sum and finishes it."""
        activation = self.curve.code_bytes if self.curve else 4 * self.relu if self.leak is None else 18
        activation -= 4 * self.knows_exponent
        tally = 8 if self.returns == "magnitude" and not self.relu else 4 * bool(self.returns)
        scaling = 5 * (self.gains is not None) + 8 * bool(self.narrow)
        return 4 * self.shifted + activation + tally + scaling

    @cached_property
    def tiling(self) -> Tiling:
        heights: tuple[int, ...] = _CURVE_HEIGHTS if self.curve else _HEIGHTS
        heights = heights if self.tuning.family.has_assembly else _PLAIN_C_HEIGHTS
        arithmetic = self.product.arithmetic._replace(row_bytes=self.row_bytes)
        return plan_tiling(self.size, (self.input_words,), heights, arithmetic, self.tuning, len(FLOATS))

    @property
    def arguments(self) -> list[str]:
        """Those after the three pointers."""
        wanted = {
            "shift": self.shifted,
            "table": self.curve,
            "exponent": self.curve,
            "multiplier": self.narrow,
        }
        return [name for name, is_wanted in wanted.items() if is_wanted]

    @property
    def parking(self) -> dict[str, str]:
        held, curve = self.tiling[0].held, self.curve
        wanted: dict[str, object] = {
            "output": True,
            "tiles_end": self.tiling[0].count > 1,
            "tally": self.returns,
        }
        wanted |= {"input": not held, "input_end": not held, "unit_shift": curve and not curve.odd}
        return park([*(name for name, is_wanted in wanted.items() if is_wanted), *self.arguments], len(held))

    @property
    def saved(self) -> Registers:
        return saved_floats(self.tiling[0].held, self.parking)

    @property
    def stacked(self) -> int:
        """The bytes that it parks on the stack."""
        return 4 * sum(place not in FLOATS for place in self.parking.values())

    def lanes(self, tile: Tile) -> Lanes:
        assert self.curve
        free = INPUTS, *tile.schedule.spare
        return curve_lanes(tile.schedule.sums, free, self.curve.degree, tile.interleaved)

    @property
    def matrix_words(self) -> int:
        return sum(tile.count * _matrix_words(self.product, tile, self.inputs) for tile in self.tiling)

    @property
    def constants(self) -> Array:
        """For each tile: biases, weights, and any gains. Weights that lie by rows all come first instead."""
        parts = [
            tiled(self.biases, self.tiling),
            [self.product.words(alike, self.tiling[0].by_rows) for alike in tiled(self.weights, self.tiling)],
        ]
        if self.gains is not None:
            parts.append([PAIRS.words(gains[:, None]) for gains in tiled(self.gains, self.tiling)])
        first = [alike.ravel() for alike in parts.pop(1)] if self.tiling[0].by_rows else []
        return np.concatenate([*first, *(np.hstack(alike).ravel() for alike in zip(*parts, strict=True))])

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.input_words,)

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        by_rows, parts = self.tiling[0].by_rows, []
        rows, reader = Words(words), Words(words[self.matrix_words * by_rows :])
        for tile in self.tiling:
            size, scales = _matrix_words(self.product, tile, self.inputs), self.gains is not None
            biases, weights, gains = reader.tiles(
                tile.count, tile.rows, size * (not by_rows), PAIRS.columns(tile.rows) * scales
            )
            weights = rows.tiles(tile.count, size)[0] if by_rows else weights
            matrix = _matrix(weights, self.product, tile, self.inputs)
            parts.append((biases.ravel(), matrix, _inputs(gains, PAIRS, tile.rows).ravel()))
        biases, weights, gains = map(np.concatenate, zip(*parts, strict=True))
        curve = self.curve and self.curve.reading(tables)
        return replace(self, biases=biases, weights=weights, gains=gains if gains.size else None, curve=curve)

    @cached_property
    def _read(self) -> Array:
        return self.product.as_read(self.weights)

    def unpacked(self, value: Block) -> Array:
        return _inputs(value.integers, self.product, self.inputs)

    def sums(self, value: Block) -> Array:
        sums = self.product.add(self.biases >> np.minimum(value.shift, 31), self._read, self.unpacked(value))
        return sums if self.gains is None else sums * self.gains >> 16

    def run(self, value: Block) -> Block:
        integers, shift = super().run(value)
        return Block(
            _paired(self.narrow.scaled(integers)) if self.narrow else integers >> self.coarser, shift
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class GruSums(Op):
    """Sums a GRU's memory and input on one scale.

    Each unit has three neighbouring rows: reset, forget (1 - update) and candidate. The gates' rows are
    halved, because sigmoid(x) = (1 + tanh(x / 2)) / 2.
    """

    template, most_held = "gru_sums", len(FLOATS) - len(GRU_PARKED)

    product: Product
    weights_hidden: Array
    biases: Array
    weights_input: Array
    candidate_biases: Array
    exact_hidden: Floats  # the weights before rounding
    exact_input: Floats
    tiling: Tiling

    @property
    def inputs(self) -> int:
        return int(self.weights_input.shape[1])

    @property
    def kernel(self) -> str:
        return f"gru_sums_{self.inputs}x{self.size}_{self.product.identifier}"

    @property
    def helpers(self) -> tuple[str, ...]:
        return self.product.helpers(self.tiling)

    @property
    def code_bytes(self) -> int:
        return 56 + sum(tile.cost.code_bytes for tile in self.tiling)

    @property
    def parking(self) -> dict[str, str]:
        held = self.tiling[0].held
        return park(GRU_PARKED if held else GRU_PARKED + GRU_WALKED, len(held))

    @property
    def saved(self) -> Registers:
        return saved_floats(self.tiling[0].held, self.parking)

    @property
    def constants(self) -> Array:
        """For each tile: biases, memory weights, the candidates' input biases, input weights."""
        arrays = self.biases, self.weights_hidden, self.candidate_biases.repeat(3), self.weights_input
        tiles = zip(*(tiled(array, self.tiling) for array in arrays), strict=True)
        words = partial(self.product.words, by_rows=self.tiling[0].by_rows)
        return np.concatenate([np.hstack([b, words(h), c[:, ::3], words(w)]).ravel() for b, h, c, w in tiles])

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        reader, product, parts = Words(words), self.product, []
        for tile in self.tiling:
            hidden, driven = (_matrix_words(product, tile, count) for count in (self.size, self.inputs))
            b, h, c, w = reader.tiles(tile.count, tile.rows, hidden, tile.rows // 3, driven)
            parts.append(
                (
                    b.ravel(),
                    _matrix(h, product, tile, self.size),
                    c.ravel(),
                    _matrix(w, product, tile, self.inputs),
                )
            )
        b, h, c, w = map(np.concatenate, zip(*parts, strict=True))
        return replace(self, biases=b, weights_hidden=h, candidate_biases=c, weights_input=w)

    @cached_property
    def _read(self) -> tuple[Array, Array]:
        return self.product.as_read(self.weights_input), self.product.as_read(self.weights_hidden)

    def unpacked(self, value: Block) -> Array:
        return _inputs(value.integers, self.product, self.inputs)

    def run(self, value: tuple[Block, Array]) -> tuple[Array, Array]:
        """The input's share of the sums, and the memory's."""
        block, memory = value
        shift = np.minimum(block.shift, 31)
        driven = self.product.add(np.zeros(1, np.int64), self._read[0], self.unpacked(block))
        driven[:, 2::3] += self.candidate_biases >> shift
        return driven, self.product.add(self.biases, self._read[1], memory) >> shift


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedGru(Op):
    """Takes the sums, then applies the gates. Memory counts in 2^(excess - 29).

    It keeps all its bits at any precision, so rounding cannot pile up in it. Narrow products read a copy.
    """

    template, writes, helpers = "fixed_gru", "fixed", ("product", "curve")
    named, gives_memory = GATES, True

    narrow: Narrow | None
    sums: GruSums
    initial: Array
    excess: int
    curve: Curve
    shifted: bool
    exponent: int

    @property
    def kernel(self) -> str:
        return f"gru_{self.size}_{self.curve.table_name}" + (f"_scaled_{self.excess}" if self.excess else "")

    @property
    def parts(self) -> tuple[Op, ...]:
        return (self.narrow, self.sums, self) if self.narrow else (self.sums, self)

    @property
    def code_bytes(self) -> int:
        return 76 + 3 * self.curve.code_bytes + CALL_BYTES * (len(self.parts) - 1)

    @property
    def constants(self) -> Array:
        return self.sums.constants

    @property
    def tables(self) -> dict[str, Array]:
        return self.curve.tables

    @property
    def borrows_end(self) -> bool:
        """Whether the curve needs the register that holds the loop's end."""
        lanes = self.lanes(GATES[1:])
        return GATES[0] in (lanes.spare, lanes.turns[0][0].row)

    def lanes(self, values: Registers) -> Lanes:
        return gate_lanes(values, self.curve.degree, self.sums.tiling[0].interleaved)

    @property
    def scratch_size(self) -> int:
        return 4 * self.size + (self.narrow.scratch_size if self.narrow else 0)

    @property
    def initial_memory(self) -> Array:
        return self.initial

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.sums.product.columns(self.sums.inputs),)

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, sums=self.sums.loaded(words, tables), curve=self.curve.reading(tables))

    def run(self, value: tuple[Block, Array]) -> Array:
        block, memory = value
        driven, recalled = self.sums.run((block, self.narrow.scaled(memory) if self.narrow else memory))
        exponent = block.shift + self.exponent
        both = [driven[:, row::3] + recalled[:, row::3] for row in (0, 1)]
        gates = np.array(both)
        reset, forget = self.curve(gates, exponent) + 2**ONE_BITS
        admitted = multiply_high(reset, recalled[:, 2::3])
        candidate = driven[:, 2::3] + 4 * admitted
        change = (self.curve(candidate, exponent) >> self.excess) - memory
        result: Array = memory + 4 * multiply_high(forget, change)
        return result
