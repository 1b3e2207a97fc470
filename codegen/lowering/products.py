"""The ways in which an integer kernel multiplies. All of them add into 32-bit sums."""

from dataclasses import dataclass

import numpy as np

from codegen.lowering.curves import multiply_high
from codegen.lowering.ops import Array, accumulate
from codegen.lowering.tiling import Arithmetic, Cost

FULL = 2.0**31


@dataclass(frozen=True)
class Product:
    """weight * input / 2^dropped.

    Narrow weights come two columns to a word, and 8-bit ones also two rows. With them an input is first
    scaled down, to share the bits of a sum with its weights.
    """

    name: str
    weight_bits: int
    dropped: int
    largest_input: float
    margin: float  # of a sum's range; it absorbs every rounding in the widest layer
    curve_error: float  # that is lost among the product's own
    curve_degrees_saved: int
    imbalance: float  # the ratio between two inputs' weights that it can afford
    arithmetic: Arithmetic

    @property
    def is_narrow(self) -> bool:
        return self.weight_bits < 32

    @property
    def packs_inputs(self) -> bool:
        return self.dropped == 0

    @property
    def largest_weight(self) -> float:
        return 2.0 ** (self.weight_bits - 1) - (1 if self.is_narrow else self.margin)

    @property
    def helpers(self) -> tuple[str, ...]:
        return {32: ("product",), 16: ("half_product",), 0: ()}[self.dropped]

    @property
    def scales_rows(self) -> bool:
        """Whether each row of a curve has its own unit. That keeps small rows' bits, for 2 cycles each."""
        return self.is_narrow and self is not PAIRS

    def columns(self, inputs: int) -> int:
        return -(-inputs // 2) if self.is_narrow else inputs

    def height(self, rows: int) -> int:
        """The words of weights in a column."""
        return -(-rows // self.arithmetic.rows_per_word)

    def input_words(self, inputs: int) -> int:
        return self.columns(inputs) * self.arithmetic.input_words

    def add(self, start: Array, weights: Array, x: Array) -> Array:
        if self.packs_inputs:  # nothing is rounded, and float64 holds every sum
            sums: Array = start + (x.astype(np.float64) @ weights.T.astype(np.float64)).astype(np.int64)
            return sums
        return accumulate(start, weights, x, (lambda w, x: w * x >> 16) if self.is_narrow else multiply_high)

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


WORDS = Product("words", 32, 32, FULL, 1e-4 * FULL, 5e-8, 0, 8, Arithmetic(12, Cost(1, 4)))  # SMMLAR
HALVES = Product("halves", 16, 16, 2**27, FULL / 8, 5e-6, 1, 2, Arithmetic(12, Cost(2, 8), 2))  # SMLAWB
PAIRS = Product("pairs", 16, 0, 32767, FULL / 8, 7e-5, 2, 8, Arithmetic(12, Cost(1, 4)))  # SMLAD
BYTES = Product("bytes", 8, 0, 32767, FULL / 8, 7e-4, 2, 4, Arithmetic(11, Cost(4, 16), 1, 2))  # and SXTB16
