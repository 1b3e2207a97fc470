"""Smooth activations for the integer kernels: one polynomial for each equal segment of |x|."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from codegen.lowering.ops import Array
from codegen.model import Activation
from codegen.model.arrays import Floats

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
_ODD = (Activation.TANH, Activation.FAST_TANH)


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
        return self.activation in _ODD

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
        return f"{self.name}_{len(self.table)}x{self.degree + 1}"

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
        sign, exponent = x >> 31, np.minimum(exponent, 31)
        position = (x ^ sign) << exponent
        coefficients = self.table[np.minimum(position >> 32, len(self.table) - 1)]
        offset = (position & 0xFFFFFFFF) - 2**31
        y: Array = coefficients[..., 0]
        for power in range(1, self.degree + 1):
            y = coefficients[..., power] + multiply_high(y, offset)
        bend = y & sign if self.one_sided else y
        result: Array = y ^ sign if self.odd else (x & ~sign) + (bend >> (exponent - self.lowest_exponent))
        return result


@cache
def fit_curve(activation: Activation, degree: int, largest_error: float, alpha: float | None = None) -> Curve:
    """The smallest table that is accurate enough. However coarse, it follows the tail that gates live on."""
    odd = activation in _ODD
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
