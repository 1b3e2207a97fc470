"""Arrays on the CPU or on a GPU.

NumPy's functions accept CuPy's arrays, so only code that creates an array needs to know the device.
"""

import math
from collections.abc import Callable, Iterable
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from codegen import limits
from codegen.errors import CodegenError
from codegen.extras import require_extra

Array = NDArray[Any]
MOST_VALUES = 2**30
_CACHE_LINE = 64  # bytes
_LEAST_ALIGNED = 2048  # values


class Device:
    def __init__(self, name: str = "cpu") -> None:
        self.xp: Any = np if name == "cpu" else _cupy()

    def put(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> Array:
        """A copy on this device."""
        result: Array = self.xp.array(np.asarray(values), dtype=dtype, order="C")
        return result

    def zeros(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """A large one starts on a cache line, where NumPy's own does not: products gain up to a third."""
        size = math.prod(shape)
        limits.require(size, MOST_VALUES, "values in one array, which these settings need,")
        if size < _LEAST_ALIGNED or self.xp is not np:
            return self.xp.zeros(shape, dtype)  # type: ignore[no-any-return]
        spare = np.zeros(size + _CACHE_LINE, dtype)
        first = -spare.ctypes.data % _CACHE_LINE // spare.itemsize
        return spare[first : first + size].reshape(shape)

    def columns(self, values: Array, count: int) -> Array:
        """The vector, `count` times side by side. NumPy applies a whole array far faster than a column."""
        return self.put(values[:, None].repeat(count, 1))

    def may_have(self, flags: Array) -> bool:
        """False only if none is true. A GPU is not asked, for it would have to be waited for."""
        return self.xp is not np or bool(np.count_nonzero(flags))

    def copy_columns(self, target: Array, source: Array, which: Array) -> None:
        """Usually few are chosen. Finding them is quick on the CPU, but a GPU would have to be waited for."""
        if self.xp is np:
            columns = which.nonzero()[0]
            target[:, columns] = source[:, columns]
        else:
            np.copyto(target, source, where=which)

    def generator(self, *key: int) -> np.random.Generator:
        """Seeded by a count, so that a run can be resumed without storing any generator."""
        result: np.random.Generator = self.xp.random.default_rng(np.random.SeedSequence(key))
        return result


CPU = Device()


def adjoining(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def side_by_side(steps: Array) -> Array:
    """From [..., features, batch] to [features, samples]."""
    return steps.swapaxes(0, -2).reshape(steps.shape[-2], -1)


def on_host(array: Any) -> Array:
    return np.asarray(array) if isinstance(array, np.ndarray | np.generic) else np.asarray(array.get())


def _cupy() -> Any:
    require_extra("cuda", "training on a GPU", "cupy")
    try:
        cupy = import_module("cupy")
        cupy.zeros(1)
    except (ImportError, RuntimeError) as error:
        raise CodegenError(f"CuPy cannot use a GPU here: {error}") from None
    return cupy


class Draws:
    """Random columns, one for each environment. Drawing in bulk costs far less than at every step.

    Each call slides a window one column along a table, so no environment meets a column twice.
    """

    saved = ("calls",)
    _SLIDE = 512

    def __init__(
        self, draw: Callable[[np.random.Generator, int], Array], count: int, device: Device, *key: int
    ) -> None:
        self._draw, self._count, self._device, self._key = draw, count, device, key
        self.calls, self._drawn = 0, -1

    def __call__(self) -> Array:
        number, first = divmod(self.calls, self._SLIDE)
        if number != self._drawn:
            columns = self._draw(CPU.generator(*self._key, number), self._count + self._SLIDE)
            self._table, self._drawn = self._device.put(columns), number
        self.calls += 1
        return self._table[:, first : first + self._count]
