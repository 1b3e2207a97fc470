"""The leaves of a network, each with its reference maths."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from codegen.errors import CodegenError
from codegen.model.activations import Activation
from codegen.model.arrays import Floats, FloatType, checked


class Layer(ABC):
    elementwise: ClassVar[bool] = False

    @property
    @abstractmethod
    def input_size(self) -> int: ...

    @property
    def output_size(self) -> int:
        return self.input_size

    @abstractmethod
    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        """Maps [steps, batch, in] to [steps, batch, out] from reset, computing in `dtype`."""

    def leaves(self, agents: int = 1) -> Iterator[tuple["Layer", int]]:
        """Each elementary layer in running order, with the number of agents that share it."""
        yield self, agents

    @property
    def parameters(self) -> dict[str, Floats]:
        """This layer's own arrays, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _check(self, name: str, *shape: int | None, bounds: bool = False) -> None:
        object.__setattr__(self, name, checked(getattr(self, name), name, shape, bounds=bounds))


def _linear(x: Floats, weights: Floats, biases: Floats, dtype: FloatType) -> Floats:
    rows = x.reshape(-1, x.shape[-1]).astype(dtype, copy=False)
    sums: Floats = rows @ weights.T.astype(dtype, copy=False) + biases.astype(dtype, copy=False)
    return sums.reshape(*x.shape[:-1], len(biases))


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    weights: Floats
    biases: Floats
    activation: Activation = Activation.IDENTITY

    def __post_init__(self) -> None:
        self._check("weights", None, None)
        self._check("biases", len(self.weights))
        object.__setattr__(self, "activation", Activation.named(self.activation))

    def __str__(self) -> str:
        return f"dense {self.activation.lower()}"

    @property
    def input_size(self) -> int:
        return int(self.weights.shape[1])

    @property
    def output_size(self) -> int:
        return len(self.weights)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return self.activation(_linear(x, self.weights, self.biases, dtype))


@dataclass(frozen=True, eq=False)
class GRU(Layer):
    """Rows come in three blocks: reset gate, update gate, candidate. `fast` uses FAST_TANH throughout."""

    weights_input: Floats
    biases_input: Floats
    weights_hidden: Floats
    biases_hidden: Floats
    initial_hidden_state: Floats
    fast: bool = False

    def __post_init__(self) -> None:
        self._check("initial_hidden_state", None)
        rows = 3 * self.output_size
        self._check("weights_input", rows, None)
        self._check("biases_input", rows)
        self._check("weights_hidden", rows, self.output_size)
        self._check("biases_hidden", rows)

    def __str__(self) -> str:
        return "gru fast" if self.fast else "gru"

    @property
    def input_size(self) -> int:
        return int(self.weights_input.shape[1])

    @property
    def output_size(self) -> int:
        return len(self.initial_hidden_state)

    @property
    def activation(self) -> Activation:
        return Activation.FAST_TANH if self.fast else Activation.TANH

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        size, tanh = self.output_size, self.activation
        weights, biases = self.weights_hidden.T.astype(dtype), self.biases_hidden.astype(dtype)
        hidden = np.tile(self.initial_hidden_state.astype(dtype), (x.shape[1], 1))
        states = np.empty((*x.shape[:2], size), dtype)
        for step, driven in enumerate(_linear(x, self.weights_input, self.biases_input, dtype)):
            recalled = hidden @ weights + biases
            gates = 0.5 + 0.5 * tanh((driven[:, :-size] + recalled[:, :-size]) / 2)
            reset, update = gates[:, :size], gates[:, size:]
            candidate = tanh(driven[:, -size:] + reset * recalled[:, -size:])
            hidden = states[step] = (1 - update) * candidate + update * hidden
        return states


@dataclass(frozen=True, eq=False)
class Standardize(Layer):
    """(x - mean) * precision, where precision is 1 / std and, as in RLtools, 0 acts as 1."""

    elementwise = True
    mean: Floats
    precision: Floats

    def __post_init__(self) -> None:
        self._check("mean", None)
        self._check("precision", len(self.mean))

    def __str__(self) -> str:
        return "standardize"

    @property
    def input_size(self) -> int:
        return len(self.mean)

    @property
    def factor(self) -> Floats:
        return np.where(self.precision == 0, 1, self.precision)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return ((x.astype(np.float64) - self.mean) * self.factor).astype(dtype)


@dataclass(frozen=True, eq=False)
class SampleAndSquash(Layer):
    """SAC's head. It takes `size` means, then as many log-stds, and acts with tanh of the means."""

    size: int

    def __str__(self) -> str:
        return "sample and squash"

    @property
    def input_size(self) -> int:
        return 2 * self.size

    @property
    def output_size(self) -> int:
        return self.size

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        result: Floats = np.tanh(x[..., : self.size].astype(dtype))
        return result


@dataclass(frozen=True, eq=False)
class TD3Sampling(Layer):
    """TD3's head. Without its exploration noise it is a clamp to [-1, 1]."""

    elementwise = True
    size: int

    def __str__(self) -> str:
        return "td3 clamp to [-1, 1]"

    @property
    def input_size(self) -> int:
        return self.size

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        result: Floats = np.clip(x.astype(dtype), -1, 1)
        return result


@dataclass(frozen=True, eq=False)
class Clip(Layer):
    """Bounds each value. An infinite bound leaves that side open."""

    elementwise = True
    low: Floats
    high: Floats

    def __post_init__(self) -> None:
        self._check("low", None, bounds=True)
        self._check("high", len(self.low), bounds=True)
        if not ((self.low <= self.high) & (self.low < np.inf) & (self.high > -np.inf)).all():
            raise CodegenError("no number lies between a clip's low and high bounds")

    def __str__(self) -> str:
        return f"clip to [{_summary(self.low)}, {_summary(self.high)}]"

    @property
    def input_size(self) -> int:
        return len(self.low)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return np.clip(x, self.low, self.high)


@dataclass(frozen=True, eq=False)
class Rescale(Layer):
    """x * scale + offset."""

    elementwise = True
    scale: Floats
    offset: Floats

    def __post_init__(self) -> None:
        self._check("scale", None)
        self._check("offset", len(self.scale))

    def __str__(self) -> str:
        return f"scale by {_summary(self.scale)}, add {_summary(self.offset)}"

    @property
    def input_size(self) -> int:
        return len(self.scale)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return (x.astype(np.float64) * self.scale + self.offset).astype(dtype)


def _summary(values: Floats) -> str:
    low, high = values.min(), values.max()
    return f"{low:g}" if low == high else f"{low:g}..{high:g}"
