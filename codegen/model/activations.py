"""The activations. The first six have RLtools' names and RLtools' maths."""

import math
from collections.abc import Callable, Sequence
from enum import StrEnum

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.model.arrays import Floats


class Activation(StrEnum):
    IDENTITY = "IDENTITY"
    RELU = "RELU"
    TANH = "TANH"
    FAST_TANH = "FAST_TANH"
    SIGMOID = "SIGMOID"
    GELU = "GELU"
    ELU = "ELU"
    LEAKY_RELU = "LEAKY_RELU"
    SILU = "SILU"
    GELU_ERF = "GELU_ERF"
    GELU_TANH = "GELU_TANH"
    SOFTSIGN = "SOFTSIGN"

    def __call__(self, x: Floats, alpha: float | None = None) -> Floats:
        """`alpha` scales the negative side of ELU and leaky ReLU."""
        y = _FUNCTIONS[self](x)
        factor = self.checked_alpha(alpha)
        return y if factor is None else np.where(x < 0, factor * y, y)

    def checked_alpha(self, alpha: float | None) -> float | None:
        """PyTorch's default if none is given, and None for an activation that takes none."""
        if self not in _ALPHAS:
            return None
        default, limit = _ALPHAS[self]
        value = float(np.float32(default if alpha is None else min(max(alpha, -1e38), 1e38)))
        if not 0 <= value < limit:
            raise CodegenError(f"{self.lower()} needs an alpha from 0 to under {limit}, not {alpha:g}")
        return value

    @property
    def bounded(self) -> bool:
        return self in (Activation.TANH, Activation.FAST_TANH, Activation.SIGMOID, Activation.SOFTSIGN)

    @classmethod
    def named(cls, name: str, among: Sequence[str] = ()) -> Activation:
        if name not in (known := among or tuple(cls)):
            raise CodegenError(f"unknown activation {quoted(name)}; known ones are {', '.join(known)}")
        return cls[name]


def _fast_tanh(x: Floats) -> Floats:
    c = np.clip(x, -3, 3)
    return c * (27 + c * c) / (27 + 9 * c * c)


def _sigmoid(x: Floats) -> Floats:
    result: Floats = 0.5 + 0.5 * np.tanh(x / 2)
    return result


def _gelu_tanh(x: Floats, factor: float) -> Floats:
    result: Floats = 0.5 * x * (1 + np.tanh(factor * (x + 0.044715 * x * x * x)))
    return result


def erf(x: Floats) -> Floats:
    return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)


def _elu(x: Floats) -> Floats:
    below: Floats = np.minimum(x, 0)
    return np.where(x < 0, np.expm1(below), x)


_FUNCTIONS: dict[Activation, Callable[[Floats], Floats]] = {
    Activation.IDENTITY: lambda x: x,
    Activation.RELU: lambda x: np.maximum(x, 0),
    Activation.TANH: np.tanh,
    Activation.FAST_TANH: _fast_tanh,
    Activation.SIGMOID: _sigmoid,
    Activation.GELU: lambda x: _gelu_tanh(x, 1 / math.sqrt(2 * math.pi)),  # half of what others use
    Activation.ELU: _elu,
    Activation.LEAKY_RELU: lambda x: x,
    Activation.SILU: lambda x: x * _sigmoid(x),
    Activation.GELU_ERF: lambda x: 0.5 * x * (1 + erf(x / math.sqrt(2))),
    Activation.GELU_TANH: lambda x: _gelu_tanh(x, math.sqrt(2 / math.pi)),
    Activation.SOFTSIGN: lambda x: x / (1 + np.abs(x)),
}
_ALPHAS = {Activation.ELU: (1.0, 16), Activation.LEAKY_RELU: (0.01, 1)}  # the default, and the limit
