"""The layers without weights that graphs pick, combine and normalise their values with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from codegen.errors import CodegenError, quoted
from codegen.model.arrays import Floats, FloatType
from codegen.model.layers import Layer, Sized

OPERATIONS = {"sum": np.add, "difference": np.subtract, "product": np.multiply}


def picked(x: Floats, indices: NDArray[np.int64]) -> Floats:
    """Along the last axis, with 0 for an index of -1."""
    longer = np.concatenate([x, np.zeros_like(x[..., :1])], axis=-1)
    return longer.take(indices, axis=-1, mode="wrap")


@dataclass(frozen=True, eq=False)
class Select(Sized):
    """Picks, repeats or reorders values. An index of -1 gives 0."""

    indices: Sequence[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "indices", tuple(map(int, self.indices)))
        if not self.indices or min(self.indices) < -1 or max(self.indices) >= self.size:
            raise CodegenError(f"a selection needs at least one index, each from -1 to {self.size - 1}")

    def __str__(self) -> str:
        return f"select {self.indices[0]} to {self.indices[-1]}" if self.is_span else "select"

    @property
    def structure(self) -> str:
        return str(self.indices)

    @property
    def output_size(self) -> int:
        return len(self.indices)

    @property
    def is_span(self) -> bool:
        first = max(self.indices[0], 0)
        return self.indices == tuple(range(first, first + self.output_size))

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return picked(x, self._places)

    @cached_property
    def _places(self) -> NDArray[np.int64]:
        return np.array(self.indices)


@dataclass(frozen=True, eq=False)
class Combine(Layer):
    """The sum, difference or product of two vectors of `size` values."""

    size: int
    operation: str

    def __post_init__(self) -> None:
        if self.operation not in OPERATIONS:
            known = ", ".join(OPERATIONS)
            raise CodegenError(f"unknown operation {quoted(self.operation)}; known ones are {known}")

    def __str__(self) -> str:
        return self.operation

    @property
    def input_size(self) -> int:
        return 2 * self.size

    @property
    def output_size(self) -> int:
        return self.size

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        result: Floats = OPERATIONS[self.operation](x[..., : self.size], x[..., self.size :], dtype=dtype)
        return result


@dataclass(frozen=True, eq=False)
class L2Norm(Sized):
    """x / max(|x|, epsilon), as PyTorch's `normalize`."""

    epsilon: float = 1e-12

    def __post_init__(self) -> None:
        object.__setattr__(self, "epsilon", float(self.epsilon))
        if not 1e-18 <= self.epsilon <= 1e15:
            raise CodegenError(f"an L2 norm needs an epsilon from 1e-18 to 1e15, not {self.epsilon:g}")

    def __str__(self) -> str:
        return f"l2 norm, epsilon {self.epsilon:g}"

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        x = x.astype(dtype)
        length = np.linalg.norm(x, axis=-1, keepdims=True)
        result: Floats = x / length.clip(min=self.epsilon)
        return result


class Softmax(Sized):
    def __str__(self) -> str:
        return "softmax"

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        powers = np.exp((x - x.max(axis=-1, keepdims=True)).astype(dtype))
        result: Floats = powers / powers.sum(axis=-1, keepdims=True)
        return result


class Argmax(Sized):
    """A discrete action: the index of the first largest value. It can only end a policy."""

    def __str__(self) -> str:
        return "argmax"

    @property
    def output_size(self) -> int:
        return 1

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        is_finite = np.isfinite(x).all(axis=-1, keepdims=True)
        return np.where(is_finite, x.argmax(axis=-1, keepdims=True), np.nan).astype(dtype)
