"""Smooth activations for the integer kernels: one polynomial for each equal segment of |x|."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from codegen.lowering.ops import Array
from codegen.model import Activation
from codegen.model.arrays import Floats

ONE_BITS = 29  # tanh's 1 is 2^29, so the difference of two outputs still fits
GELU_BITS = 27  # GELU's table counts in segments, with this many bits after the point

_LARGEST_ERROR = 5e-8
_FLAT_FROM = {Activation.TANH: 9.2, Activation.FAST_TANH: 3.0, Activation.GELU: 7.5}


def multiply_high(a: Array, b: Array) -> Array:
    """SMMULR: the rounded upper half of a 64-bit product."""
    product: Array = a * b
    product += 2**31
    product >>= 32
    return product


@dataclass(frozen=True, eq=False)
class Curve:
    """Rows of `table` hold coefficients, highest power first, in an offset from the segment's middle.

    The odd curves tabulate themselves. GELU tabulates what it adds to ReLU, which is even.
    """

    activation: Activation
    segment: float
    table: Array

    @property
    def name(self) -> str:
        return self.activation.lower()

    @property
    def odd(self) -> bool:
        return self.activation is not Activation.GELU

    @property
    def degree(self) -> int:
        return int(self.table.shape[1]) - 1

    @property
    def index_bits(self) -> int:
        return len(self.table).bit_length() - 1

    @property
    def tables(self) -> dict[str, Array]:
        return {f"{self.name}_table": self.table.ravel()}

    @property
    def code_bytes(self) -> int:
        """Of one evaluation."""
        return 28 + 4 * self.degree + 6 * (self.degree > 3) + 16 * (not self.odd)

    def __call__(self, x: Array, exponent: Array) -> Array:
        """|x| << exponent counts segments, with 32 bits after the point."""
        sign, exponent = x >> 31, np.minimum(exponent, 31)
        position = (x ^ sign) << exponent
        coefficients = self.table[np.minimum(position >> 32, len(self.table) - 1)]
        offset = (position & 0xFFFFFFFF) - 2**31
        y: Array = coefficients[..., 0]
        for power in range(1, self.degree + 1):
            y = coefficients[..., power] + multiply_high(y, offset)
        result: Array = y ^ sign if self.odd else (x & ~sign) + (y >> (exponent - (32 - GELU_BITS)))
        return result


@cache
def fit_curve(activation: Activation, degree: int) -> Curve:
    """The smallest table that is within a rounding of float32."""
    odd = activation is not Activation.GELU
    function: Callable[[Floats], Floats] = activation if odd else lambda x: activation(-x)
    nodes = np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1)) / 2
    checks = np.linspace(-0.5, 0.5, 17)
    segments = 8
    while True:
        segment = _FLAT_FROM[activation] / (segments - 1)
        middles = np.arange(segments - 1) + 0.5
        fitted = np.linalg.solve(np.vander(nodes), function((middles + nodes[:, None]) * segment))
        error = np.vander(checks, degree + 1) @ fitted - function((middles + checks[:, None]) * segment)
        if np.abs(error).max() < _LARGEST_ERROR:
            flat = [0] * degree + [1 if odd else 0]
            scale = 2**ONE_BITS if odd else 2**GELU_BITS / segment
            return Curve(activation, segment, np.rint(np.vstack([fitted.T, flat]) * scale).astype(np.int64))
        segments *= 2
