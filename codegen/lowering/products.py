"""The ways in which an integer kernel multiplies. Each gives 32-bit sums."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from codegen.lowering.ops import Array
from codegen.lowering.schedules import Arithmetic, Cost
from codegen.lowering.tiling import Tiling
from codegen.model.arrays import Floats

FULL = 2.0**31
_VECTOR_WORDS, _WIDEST_VECTOR_WORDS = 4, 8


@dataclass(frozen=True)
class Product:
    """weights @ inputs / 2^dropped.

    Narrow weights come two columns to a word, and 8-bit ones also two rows. Their inputs are first scaled
    down to 16 bits or fewer, so as to share the bits of a sum with the weights, and also come two to a word.
    """

    name: str
    weight_bits: int
    dropped: int
    margin: float  # of a sum's range; it absorbs every rounding in the widest layer
    curve_error: float  # that is lost among the product's own
    curve_degrees_saved: int
    imbalance: float  # the ratio between two inputs' weights that it can afford
    arithmetic: Arithmetic
    cost: float  # of a weight in time and flash, roughly, beside the other products

    @property
    def inputs_per_word(self) -> int:
        return 32 // (self.weight_bits * self.arithmetic.rows_per_word)

    @property
    def is_narrow(self) -> bool:
        """Whether its inputs are."""
        return self.inputs_per_word > 1

    @property
    def largest_weight(self) -> float:
        return 2.0 ** (self.weight_bits - 1) - (1 if self.weight_bits < 32 else self.margin)

    @property
    def scales_rows(self) -> bool:
        """Whether each row of a curve has its own unit. That keeps small rows' bits, for 2 cycles each."""
        return self.is_narrow and self is not PAIRS

    @property
    def identifier(self) -> str:
        return self.name.replace(" ", "_")

    def helpers(self, tiling: Tiling) -> tuple[str, ...]:
        if tiling[0].by_rows:
            return "half", "unrolled", "lanes"
        needs = {WORDS: ("product",), HALVES: ("half_product",), PAIRS: ("half", "add_pair")}
        return needs.get(self, ("half",) if self.weight_bits == 16 else ())

    def columns(self, inputs: int) -> int:
        return -(-inputs // self.inputs_per_word)

    def vector_spans(self, inputs: int) -> list[range]:
        """The loops along a row, in words. Compilers vectorise only one that leaves none over."""
        words = self.columns(inputs)
        cuts = {words - words % whole for whole in (_WIDEST_VECTOR_WORDS, _VECTOR_WORDS, 1)}
        return [range(*ends) for ends in pairwise(sorted({0, *cuts}))]

    def fills_lanes(self, span: range) -> bool:
        return len(span) >= _WIDEST_VECTOR_WORDS

    def row_starts(self, rows: int, inputs: int) -> list[int]:
        """In the words of a tile that lies by rows."""
        return [row // self.arithmetic.rows_per_word * self.columns(inputs) for row in range(rows)]

    def rounded(self, weights: Floats) -> Array:
        return np.rint(weights).astype(np.int64)

    def rounded_column(self, weights: Floats, before: Array | None) -> tuple[Array, Floats]:
        """As stored, and as read. `before` is the column that shares its words and comes first, if any."""
        return self.rounded(weights), np.rint(weights)

    def as_read(self, weights: Array) -> Array:
        """What the kernel multiplies by, in the form that `add` takes."""
        return weights.astype(np.float64) if self.is_narrow else weights

    def add(self, start: Array, weights: Array, x: Array) -> Array:
        if not self.is_narrow:
            return start + sum_of_high_products(weights, x)
        exact = x.astype(np.float64) @ weights.T  # float64 holds every such sum
        if self.dropped:
            np.floor(exact * 2.0**-self.dropped, out=exact)
        sums: Array = start + exact.astype(np.int64)
        return sums

    def words(self, tiles: Array, by_rows: bool = False) -> Array:
        """[tiles, rows, inputs] to [tiles, words]."""
        (count, _, inputs), stacked, across = tiles.shape, self.arithmetic.rows_per_word, self.inputs_per_word
        padded = _padded(tiles, (1, stacked, across))
        parts = padded.reshape(count, -1, stacked, self.columns(inputs), across).transpose(0, 1, 3, 4, 2)
        packed = np.ascontiguousarray(parts, f"<i{self.weight_bits // 8}").reshape(*parts.shape[:3], -1)
        words = packed.view("<i4")[..., 0].astype(np.int64)
        return (words if by_rows else words.transpose(0, 2, 1)).reshape(count, -1)


def sum_of_high_products(weights: Array, x: Array) -> Array:
    """weights @ x / 2^32 with each product rounded, as SMMLAR does it.

    Rounding takes off a product's lower 32 bits, read as signed. The result is whole, so below 65,536
    inputs, floats for the products and the upper halves of what is taken off give it exactly.
    """
    columns, rows = (np.ascontiguousarray(matrix.T, np.int32) for matrix in (weights, x))
    taken, batch = np.empty((len(x), len(weights))), max(1, 2**16 // weights.size)
    for first in range(0, len(x), batch):
        lower = columns[:, None] * rows[:, first : first + batch, None]
        lower >>= 16
        taken[first : first + batch] = np.add.reduce(lower, dtype=np.int32)
    exact = x.astype(np.float64) @ weights.T.astype(np.float64) / 2**32
    sums: Array = np.rint(exact - (taken + len(columns) / 2) / 2**16).astype(np.int64)
    return sums


class Halves(Product):
    """16-bit weights, two rows to a word, on inputs that stay as they are.

    A weight takes longer than in pairs, but a layer of few rows saves more by not narrowing its inputs.
    """

    def add(self, start: Array, weights: Array, x: Array) -> Array:
        sums = [(x * row >> self.dropped).sum(axis=1) for row in weights]
        total: Array = start + np.column_stack(sums)
        return total


class ShiftedPairs(Product):
    """Drops the lowest byte of each word's two products. Plain C takes far longer over a 64-bit sum."""

    def add(self, start: Array, weights: Array, x: Array) -> Array:
        columns, rows = (_padded(part.T.astype(np.int16)).astype(np.uint8) for part in (weights, x))
        lost, batch = np.empty((rows.shape[1], columns.shape[1])), max(1, 2**18 // weights.size)
        for first in range(0, len(lost), batch):
            lowest = columns[:, None] * rows[:, first : first + batch, None]
            paired = lowest[::2] + lowest[1::2]
            total = paired.sum(axis=0, dtype=np.uint32)
            lost[first : first + batch] = total
        kept = x.astype(np.float64) @ weights.T - lost[: len(x), : len(weights)]
        sums: Array = start + (kept.astype(np.int64) >> self.dropped)
        return sums


class Overlapping(Product):
    """Multiplies bytes without unpacking them, as 16-bit weights whose lower byte is the neighbour's.

    Rounding allows for the neighbour, so it is as fine as ever. The price is 8 bits of each input.
    """

    _BYTES = tuple(np.s_[row::2, column::2] for column in (0, 1) for row in (0, 1))  # from the lowest

    def rounded(self, weights: Floats) -> Array:
        padded = _padded(weights)
        result = np.zeros(padded.shape, np.int64)
        for byte in self._BYTES:
            result[byte] = np.rint(padded - self.as_read(result))[byte]
            result[len(weights) :] = 0
        return result[: len(weights), : weights.shape[1]]

    def rounded_column(self, weights: Floats, before: Array | None) -> tuple[Array, Floats]:
        columns = np.column_stack([weights] if before is None else [self.as_read(before[:, None]), weights])
        rounded = self.rounded(columns)
        return rounded[:, -1], self.as_read(rounded)[:, -1]

    def as_read(self, weights: Array) -> Array:
        padded = _padded(weights)
        result = padded.astype(np.float64)
        for lower, byte in pairwise(self._BYTES):
            result[byte] += padded[lower] % 256 / 256
        return result[: len(weights), : weights.shape[1]]


def _padded(array: Array, multiples: tuple[int, ...] = (2, 2)) -> Array:
    """With zeros, to whole words. np.pad takes ten times as long."""
    shape = [size + -size % multiple for size, multiple in zip(array.shape, multiples, strict=True)]
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


_PLAIN = Arithmetic(Cost(1, 4))
_PAIRED = _PLAIN._replace(vectorises_rows=True)
_UNPACKING = Arithmetic(Cost(4, 16), unpacks=True, rows_per_word=2, vectorises_rows=True)
_STACKED = Arithmetic(Cost(2, 8), rows_per_word=2)
_SHIFTING = Arithmetic(Cost(3, 10), rows_per_word=2)

# By the instruction that each is built on: SMMLAR, SMLAW, SMLAD, SMLALD, SMLAD after SXTB16, and SMLAD again.
WORDS = Product("words", 32, 32, 1e-4 * FULL, 5e-8, 0, 8, _PLAIN, 4)
HALVES = Halves("halves", 16, 16, FULL / 8, 7e-5, 2, 8, _STACKED, 2)
PAIRS = Product("pairs", 16, 0, FULL / 8, 7e-5, 2, 8, _PAIRED, 2)
LONG_PAIRS = Product("long pairs", 16, 8, FULL / 8, 1e-5, 1, 4, _PLAIN._replace(has_long_sums=True), 2.3)
BYTES = Product("bytes", 8, 0, FULL / 8, 7e-4, 2, 4, _UNPACKING, 1.2)
OVERLAPPING_BYTES = Overlapping("overlapping bytes", 8, -8, FULL / 8, 7e-4, 2, 4, _SHIFTING, 1)
# In place of long pairs, where there is no assembly.
SHIFTED_PAIRS = ShiftedPairs("shifted pairs", 16, 8, FULL / 8, 1e-5, 1, 4, _PAIRED, 2.3)
