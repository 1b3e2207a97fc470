"""The activations, by RLtools' names and with RLtools' maths."""

import math
from collections.abc import Callable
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

    def __call__(self, x: Floats) -> Floats:
        return _FUNCTIONS[self](x)

    @property
    def bounded(self) -> bool:
        return self in (Activation.TANH, Activation.FAST_TANH, Activation.SIGMOID)

    @classmethod
    def named(cls, name: str) -> "Activation":
        if name not in cls.__members__:
            raise CodegenError(f"unknown activation {quoted(name)}; known ones are {', '.join(cls)}")
        return cls[name]


def _fast_tanh(x: Floats) -> Floats:
    c = np.clip(x, -3, 3)
    return c * (27 + c * c) / (27 + 9 * c * c)


def _gelu(x: Floats) -> Floats:
    """RLtools scales by 1/sqrt(2 pi): half of what other libraries use."""
    result: Floats = 0.5 * x * (1 + np.tanh((x + 0.044715 * x**3) / math.sqrt(2 * math.pi)))
    return result


_FUNCTIONS: dict[Activation, Callable[[Floats], Floats]] = {
    Activation.IDENTITY: lambda x: x,
    Activation.RELU: lambda x: np.maximum(x, 0),
    Activation.TANH: np.tanh,
    Activation.FAST_TANH: _fast_tanh,
    Activation.SIGMOID: lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    Activation.GELU: _gelu,
}
