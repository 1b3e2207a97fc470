"""The ways in which an integer kernel multiplies. Each gives 32-bit sums."""

from dataclasses import dataclass

import numpy as np

from codegen.lowering.curves import multiply_high
from codegen.lowering.ops import Array, accumulate
from codegen.lowering.tiling import Arithmetic, Cost

FULL = 2.0**31
LARGEST_HALF = 2**15 - 1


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

    @property
    def is_narrow(self) -> bool:
        return self.weight_bits < 32

    @property
    def largest_weight(self) -> float:
        return 2.0 ** (self.weight_bits - 1) - (1 if self.is_narrow else self.margin)

    @property
    def helpers(self) -> tuple[str, ...]:
        return () if self.is_narrow else ("product",)

    @property
    def scales_rows(self) -> bool:
        """Whether each row of a curve has its own unit. That keeps small rows' bits, for 2 cycles each."""
        return self.is_narrow and self is not PAIRS

    def columns(self, inputs: int) -> int:
        return -(-inputs // 2) if self.is_narrow else inputs

    def height(self, rows: int) -> int:
        """The words of weights in a column."""
        return -(-rows // self.arithmetic.rows_per_word)

    def add(self, start: Array, weights: Array, x: Array) -> Array:
        if not self.is_narrow:
            return accumulate(start, weights, x, multiply_high)
        exact = x.astype(np.float64) @ weights.T.astype(np.float64)  # float64 holds every such sum
        sums: Array = start + (exact.astype(np.int64) >> self.dropped)
        return sums

    def words(self, tiles: Array) -> Array:
        """[tiles, rows, inputs] to [tiles, words], column by column."""
        if self.is_narrow:
            count, rows, inputs = tiles.shape
            stacked = self.arithmetic.rows_per_word
            padded = np.pad(tiles, ((0, 0), (0, -rows % stacked), (0, inputs % 2)))
            parts = padded.reshape(count, -1, stacked, self.columns(inputs), 2).transpose(0, 1, 3, 4, 2)
            tiles = np.ascontiguousarray(parts, f"<i{self.weight_bits // 8}").reshape(*parts.shape[:3], -1)
            tiles = tiles.view("<i4")[..., 0].astype(np.int64)
        return tiles.transpose(0, 2, 1).reshape(len(tiles), -1)


# By the instruction that each is built on: SMMLAR, SMLAD, SMLALD, and SMLAD after SXTB16.
WORDS = Product("words", 32, 32, 1e-4 * FULL, 5e-8, 0, 8, Arithmetic(12, Cost(1, 4)))
PAIRS = Product("pairs", 16, 0, FULL / 8, 7e-5, 2, 8, Arithmetic(12, Cost(1, 4)))
LONG_PAIRS = Product("long pairs", 16, 8, FULL / 8, 1e-5, 1, 4, Arithmetic(12, Cost(1, 4), sum_registers=2))
BYTES = Product("bytes", 8, 0, FULL / 8, 7e-4, 2, 4, Arithmetic(11, Cost(4, 16), rows_per_word=2))
