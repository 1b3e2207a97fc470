"""Smooth activations for the integer kernels: one polynomial for each equal segment of |x|."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from codegen.lowering.ops import Array
from codegen.model import Activation
from codegen.model.arrays import Floats, clamped

ONE_BITS = 29  # tanh's 1 is 2^29, so the difference of two outputs still fits

_FLAT_FROM = {
    Activation.TANH: 9.2,
    Activation.FAST_TANH: 3.0,
    Activation.GELU: 7.5,
    Activation.GELU_ERF: 5.7,
    Activation.GELU_TANH: 5.4,
    Activation.SILU: 20.0,
    Activation.ELU: 17.0,
}
_MOST_PARABOLAS = 256
ODD = (Activation.TANH, Activation.FAST_TANH)


def multiply_high(a: Array, b: Array) -> Array:
    """SMMULR: the rounded upper half of a 64-bit product."""
    product: Array = a * b
    product += 2**31
    product >>= 32
    return product


def kernel_name(activation: Activation, alpha: float | None) -> str:
    """An unusual alpha is spelt out, since it is part of the kernel or its table."""
    if alpha is None or alpha == activation.checked_alpha(None):
        return activation.lower()
    return f"{activation.lower()}_{np.format_float_positional(np.float32(alpha), trim='-').replace('.', '_')}"


@dataclass(frozen=True, eq=False)
class Curve:
    """Rows of `table` hold coefficients, highest power first, in an offset from the segment's middle.

    The odd curves tabulate themselves. The others tabulate what they add to ReLU, which is even or, for
    ELU, on the negative side alone; they count in 2^(lowest_exponent - 32) segments.
    """

    form: ClassVar[str] = "curve"  # its helper in C

    activation: Activation
    alpha: float | None
    segment: float
    lowest_exponent: int
    table: Array

    @property
    def name(self) -> str:
        return kernel_name(self.activation, self.alpha)

    @property
    def odd(self) -> bool:
        return self.activation in ODD

    @property
    def one(self) -> int:
        """What an odd curve ends at."""
        return 1 << ONE_BITS

    @property
    def largest_exponent(self) -> int:
        return 31

    @property
    def one_sided(self) -> bool:
        return self.activation is Activation.ELU

    @property
    def degree(self) -> int:
        return int(self.table.shape[1]) - 1

    @property
    def index_bits(self) -> int:
        return len(self.table).bit_length() - 1

    @property
    def row_shifts(self) -> tuple[int, int]:
        """(a, b) such that a row of the table takes (1 + 2^a) * 2^b bytes, or just 2^b where a is 0."""
        row_bytes = 4 * (self.degree + 1)
        power = row_bytes & -row_bytes
        return (row_bytes // power).bit_length() - 1, power.bit_length() - 1

    @property
    def table_name(self) -> str:
        return f"{self.name}_{len(self.table)}x{self.table.shape[1]}"

    @property
    def tables(self) -> dict[str, Array]:
        return {self.table_name: self.table.ravel()}

    def reading(self, tables: Mapping[str, Array]) -> Curve:
        return replace(self, table=tables[self.table_name].reshape(self.table.shape))

    @property
    def code_bytes(self) -> int:
        """Of one evaluation."""
        return 28 + 4 * self.degree + 6 * bool(self.row_shifts[0]) + 16 * (not self.odd) + 4 * self.one_sided

    def __call__(self, x: Array, exponent: Array) -> Array:
        """|x| << exponent counts segments, with 32 bits after the point."""
        sign, exponent = x >> 31, np.minimum(exponent, self.largest_exponent)
        y = self._at((x ^ sign) << exponent)
        bend = y & sign if self.one_sided else y
        result: Array = y ^ sign if self.odd else (x & ~sign) + (bend >> (exponent - self.lowest_exponent))
        return result

    @cached_property
    def _powers(self) -> list[Array]:
        """NumPy is far quicker over whole columns."""
        return [np.ascontiguousarray(column) for column in self.table.T]

    def _at(self, position: Array) -> Array:
        (highest, *lower), rows = self._powers, position >> 32
        offset = (position & 0xFFFFFFFF) - 2**31
        y: Array = highest.take(rows, mode="clip")
        for coefficients in lower:
            y = multiply_high(y, offset)
            y += coefficients.take(rows, mode="clip")
        return y


class Unfolded(Curve):
    """An odd curve whose table covers both signs. A row is a line of flash: a parabola's starts with 0."""

    form, largest_exponent = "unfolded_curve", 30

    @property
    def degree(self) -> int:
        return 3 if self.table[:, 0].any() else 2

    @property
    def row_shifts(self) -> tuple[int, int]:
        return 0, 4

    @property
    def code_bytes(self) -> int:
        return 20 + 4 * self.degree

    def __call__(self, x: Array, exponent: Array) -> Array:
        shift, middle = np.minimum(exponent, self.largest_exponent), len(self.table) << 31
        return self._at((x << shift) + middle)


def unfolded(activation: Activation, largest_error: float) -> Unfolded:
    curve = fit_curve(activation, 2, largest_error)
    if len(curve.table) > _MOST_PARABOLAS:
        curve = fit_curve(activation, 3, largest_error)
    rows = np.pad(curve.table, ((0, 0), (3 - curve.degree, 0)))
    return Unfolded(activation, None, curve.segment, 0, np.vstack([rows[::-1] * [1, -1, 1, -1], rows]))


@dataclass(frozen=True, eq=False)
class Lines(Curve):
    """An odd curve to 15 bits, in half the time. Its table covers both signs, with one word for each segment.

    That word is the line's value where a position's lower 16 bits are 0. Its lower half is also the slope.
    """

    form, one = "line", 1 << 30

    fraction_bits: int  # of a position

    @property
    def code_bytes(self) -> int:
        return 20

    @property
    def largest_exponent(self) -> int:
        return 32 - self.fraction_bits

    def right_shift(self, exponent: Array) -> Array:
        """From a sum to its position."""
        shift: Array = np.maximum(self.largest_exponent - exponent, 0)
        return shift

    def __call__(self, x: Array, exponent: Array) -> Array:
        end = len(self.table) << self.fraction_bits - 1
        position = clamped(x >> self.right_shift(exponent), -end, end - 1)
        words = self.table[position + end >> self.fraction_bits, 0]
        result: Array = words + _lower_half(position) * _lower_half(words)
        return result


def _lower_half(words: Array) -> Array:
    return words.astype(np.int16).astype(np.int64)


@cache
def fit_lines(activation: Activation, largest_error: float, segments: int = 32) -> Lines:
    """The smallest table that is accurate enough. It never passes 1, and ends on it exactly."""
    grid = np.linspace(0, _FLAT_FROM[activation], 1000)
    flat_from = grid[np.argmax(1 - activation(grid) < largest_error / 4)]
    segment = float(flat_from / (segments // 2 - 1))
    bits = int(np.frexp(1.01 * Lines.one * segment / 2**15)[1])  # so that the steepest slope fits
    offsets = np.linspace(0, 2**bits - 1, 17).astype(np.int64)
    positions = np.arange(-segments // 2, segments // 2)[:, None, None] * 2**bits + offsets
    wanted, x = Lines.one * activation((positions + 0.5) * segment / 2**bits), _lower_half(positions)
    # A slope that is slightly off can bring the word, whose lower half it is, closer to the line.
    secants = np.rint((wanted[..., -1:] - wanted[..., :1]) / offsets[-1]).astype(np.int64)
    slopes = secants + np.arange(-8, 9).repeat(2)[:, None]
    rests = wanted - slopes * (x + 1)
    middles = (rests.max(axis=2, keepdims=True) + rests.min(axis=2, keepdims=True)) / 2
    words = (middles // 2**16 + np.arange(slopes.shape[1])[:, None] % 2).astype(np.int64) * 2**16 + slopes
    values = words + slopes * x
    errors = np.where(np.abs(values) > Lines.one, np.inf, np.abs(values - wanted)).max(axis=2)
    if errors.min(axis=1).max() > largest_error * Lines.one:
        return fit_lines(activation, largest_error, 2 * segments)
    table = words[np.arange(segments), errors.argmin(axis=1)]
    table[[0, -1], 0] = -Lines.one, Lines.one
    return Lines(activation, None, segment, 0, table, bits)


@cache
def fit_curve(activation: Activation, degree: int, largest_error: float, alpha: float | None = None) -> Curve:
    """The smallest table that is accurate enough. However coarse, it follows the tail that gates live on."""
    odd = activation in ODD
    function: Callable[[Floats], Floats] = activation if odd else lambda x: activation(-x, alpha)
    nodes = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1)) / 2
    checks = np.linspace(-0.5, 0.5, 17)
    segments = 8
    while True:
        segment = _FLAT_FROM[activation] / (segments - 1)
        middles = np.arange(segments - 1) + 0.5
        fitted = np.linalg.solve(np.vander(nodes), function((middles + nodes[:, None]) * segment))
        error = np.vander(checks, degree + 1) @ fitted - function((middles + checks[:, None]) * segment)
        if np.abs(error).max() < largest_error * max(1, alpha or 0):
            table = np.vstack([fitted.T, [0] * degree + [*function(np.array([1e3]))]])
            lowest = 0 if odd else max(0, int(np.frexp(1.05 * np.abs(table).max() / segment)[1]) + 1)
            scale = 2**ONE_BITS if odd else 2 ** (32 - lowest) / segment
            return Curve(activation, alpha, segment, lowest, np.rint(table * scale).astype(np.int64))
        segments *= 2
