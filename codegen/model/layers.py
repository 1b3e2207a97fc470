"""The leaves of a network, each with its reference maths."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from codegen.errors import CodegenError
from codegen.model.activations import Activation
from codegen.model.arrays import Floats, FloatType, checked


class Layer(ABC):
    @property
    @abstractmethod
    def input_size(self) -> int: ...

    @property
    def output_size(self) -> int:
        return self.input_size

    @abstractmethod
    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        """Maps [steps, batch, in] to [steps, batch, out] from reset, computing in `dtype`."""

    @property
    def memory(self) -> Floats:
        """All that it remembers between steps, as it is after a reset."""
        return np.zeros(0, np.float32)

    def resume(self, x: Floats, memory: Floats, dtype: FloatType) -> tuple[Floats, Floats]:
        """As `run`, but from `memory` [batch, n]. It also gives the memory after the last step."""
        return self.run(x, dtype), memory

    def stepper(self) -> Callable[[Floats], Floats]:
        """A function from [batch, in] to [batch, out] that starts from reset and remembers between calls."""
        memory: Floats = self.memory.astype(np.float64)

        def step(x: Floats) -> Floats:
            nonlocal memory
            y, memory = self.resume(x[None], np.broadcast_to(memory, (len(x), memory.shape[-1])), np.float64)
            return y[0]  # type: ignore[no-any-return]

        return step

    @property
    def children(self) -> dict[str, Layer]:
        """The layers that it is made of, in running order and by the names that they have in C++."""
        return {}

    def with_children(self, children: Sequence[Layer]) -> Layer:
        return self

    def leaves(self, agents: int = 1) -> Iterator[tuple[Layer, int]]:
        """Each elementary layer in running order, with the number of agents that share it."""
        for child in self.children.values():
            yield from child.leaves(agents)
        if not self.children:
            yield self, agents

    @property
    def parameters(self) -> dict[str, Floats]:
        """This layer's own arrays, by name."""
        fields = {name: getattr(self, name) for name in getattr(self, "__dataclass_fields__", ())}
        return {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}

    def with_parameters(self: Any, arrays: Mapping[str, Floats]) -> Any:
        return replace(self, **arrays)

    @property
    def multiply_adds(self) -> int:
        return sum(array.size for array in self.parameters.values())

    @property
    def structure(self) -> str:
        """What decides its result, other than its description, its parameters and its children."""
        return ""

    def _check(self, name: str, *shape: int | None, bounds: bool = False) -> None:
        object.__setattr__(self, name, checked(getattr(self, name), name, shape, bounds=bounds))


class Remembering(Layer):
    """A layer that has a memory, or may hold layers that have."""

    @abstractmethod
    def resume(self, x: Floats, memory: Floats, dtype: FloatType) -> tuple[Floats, Floats]: ...

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return self.resume(x, np.tile(self.memory.astype(dtype), (x.shape[1], 1)), dtype)[0]


@dataclass(frozen=True, eq=False)
class Sized(Layer):
    """A layer that has no weights to give its size."""

    size: int

    @property
    def input_size(self) -> int:
        return self.size


def linear(x: Floats, weights: Floats, biases: Floats, dtype: FloatType) -> Floats:
    rows = x.reshape(-1, x.shape[-1]).astype(dtype, copy=False)
    sums: Floats = rows @ weights.T.astype(dtype, copy=False) + biases.astype(dtype, copy=False)
    return sums.reshape(*x.shape[:-1], len(biases))


class Activated(Layer):
    """A layer that ends in an activation."""

    activation: Activation
    alpha: float | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "activation", Activation.named(self.activation))
        object.__setattr__(self, "alpha", self.activation.checked_alpha(self.alpha))

    def __str__(self) -> str:
        usual = self.alpha == self.activation.checked_alpha(None)
        return self.activation.lower() + ("" if usual else f" {self.alpha:g}")


@dataclass(frozen=True, eq=False)
class Dense(Activated):
    weights: Floats
    biases: Floats
    activation: Activation = Activation.IDENTITY
    alpha: float | None = None

    def __post_init__(self) -> None:
        self._check("weights", None, None)
        self._check("biases", len(self.weights))
        super().__post_init__()

    def __str__(self) -> str:
        return f"dense {super().__str__()}"

    @property
    def input_size(self) -> int:
        return int(self.weights.shape[1])

    @property
    def output_size(self) -> int:
        return len(self.weights)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return self.activation(linear(x, self.weights, self.biases, dtype), self.alpha)


@dataclass(frozen=True, eq=False)
class Activate(Activated, Sized):
    """An activation that follows no dense layer."""

    activation: Activation
    alpha: float | None = None

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return self.activation(x.astype(dtype), self.alpha)


@dataclass(frozen=True, eq=False)
class LayerNorm(Layer):
    """Gives one step's values a mean of 0 and a variance of 1, then scales and offsets each."""

    scale: Floats
    offset: Floats
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        self._check("scale", None)
        self._check("offset", len(self.scale))
        object.__setattr__(self, "epsilon", float(self.epsilon))
        if not 1e-30 <= self.epsilon <= 1e30:
            raise CodegenError(f"a layer norm needs an epsilon from 1e-30 to 1e30, not {self.epsilon:g}")

    def __str__(self) -> str:
        return f"layer norm, epsilon {self.epsilon:g}"

    @property
    def input_size(self) -> int:
        return len(self.scale)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        centred = x.astype(dtype) - x.mean(axis=-1, keepdims=True, dtype=dtype)
        spread = np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + self.epsilon)
        result: Floats = centred / spread * self.scale.astype(dtype) + self.offset.astype(dtype)
        return result


@dataclass(frozen=True, eq=False)
class Standardize(Layer):
    """(x - mean) * precision, where precision is 1 / std and, as in RLtools, 0 acts as 1."""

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


class TD3Sampling(Sized):
    """TD3's head. Without its exploration noise it is a clamp to [-1, 1]."""

    def __str__(self) -> str:
        return "td3 clamp to [-1, 1]"

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        result: Floats = np.clip(x.astype(dtype), -1, 1)
        return result


@dataclass(frozen=True, eq=False)
class Clip(Layer):
    """Bounds each value. An infinite bound leaves that side open."""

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

    scale: Floats
    offset: Floats

    def __post_init__(self) -> None:
        self._check("scale", None)
        self._check("offset", len(self.scale))

    def __str__(self) -> str:
        return f"scale by {_summary(self.scale)}, add {_summary(self.offset)}"

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and not self.offset.any())

    @property
    def input_size(self) -> int:
        return len(self.scale)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return (x.astype(np.float64) * self.scale + self.offset).astype(dtype)


def _summary(values: Floats) -> str:
    low, high = values.min(), values.max()
    return f"{low:g}" if low == high else f"{low:g}..{high:g}"
