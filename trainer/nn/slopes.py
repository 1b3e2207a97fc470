"""The derivative of each activation, from its input x and its output y."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.model import Activation
from trainer.arrays import Array


def _fast_tanh(x: Array) -> Array:
    squares = np.minimum(x * x, 9)
    result: Array = ((9 - squares) / (9 + 3 * squares)) ** 2
    return result


def _gelu_tanh(x: Array, factor: float) -> Array:
    gate = np.tanh(factor * (x + 0.044715 * x * x * x))
    result: Array = 0.5 * (1 + gate + x * (1 - gate * gate) * factor * (1 + 3 * 0.044715 * x * x))
    return result


def _gelu_erf(x: Array, y: Array) -> Array:
    ratio = y / np.where(x == 0, 1, x)
    below = np.where(x == 0, 0.5, ratio)
    result: Array = below + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return result


SLOPES: dict[Activation, Callable[[Array, Array, Any], Any]] = {
    Activation.IDENTITY: lambda x, y, alpha: 1,
    Activation.RELU: lambda x, y, alpha: y > 0,
    Activation.TANH: lambda x, y, alpha: 1 - y * y,
    Activation.FAST_TANH: lambda x, y, alpha: _fast_tanh(x),
    Activation.SIGMOID: lambda x, y, alpha: y * (1 - y),
    Activation.GELU: lambda x, y, alpha: _gelu_tanh(x, 1 / math.sqrt(2 * math.pi)),
    Activation.ELU: lambda x, y, alpha: np.where(x < 0, y + alpha, 1),
    Activation.LEAKY_RELU: lambda x, y, alpha: np.where(x < 0, alpha, 1),
    Activation.SILU: lambda x, y, alpha: y + Activation.SIGMOID(x) * (1 - y),
    Activation.GELU_ERF: lambda x, y, alpha: _gelu_erf(x, y),
    Activation.GELU_TANH: lambda x, y, alpha: _gelu_tanh(x, math.sqrt(2 / math.pi)),
    Activation.SOFTSIGN: lambda x, y, alpha: (1 - np.abs(y)) ** 2,
}
