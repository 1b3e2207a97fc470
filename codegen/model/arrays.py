"""Arrays of floats, and the checks that each passes on its way into a model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codegen.errors import CodegenError

Floats = NDArray[np.floating[Any]]
FloatType = type[np.floating[Any]]

FLOAT32_MAX = float(np.finfo(np.float32).max)


def checked(values: ArrayLike, name: str, shape: tuple[int | None, ...], *, bounds: bool = False) -> Floats:
    """A read-only copy, float32 if it was. None in `shape` allows any size; `bounds` allows infinity."""
    given = np.asarray(values)
    if given.dtype.kind not in "fiu":
        raise CodegenError(
            f"{name} must be real numbers, not {'text' if given.dtype.kind in 'US' else given.dtype}"
        )
    if given.ndim != len(shape) or not all(
        size > 0 and wanted in (None, size) for size, wanted in zip(given.shape, shape, strict=True)
    ):
        expected = ", ".join("n" if size is None else str(size) for size in shape)
        raise CodegenError(f"{name} has shape {list(given.shape)}, but [{expected}] is needed")
    with np.errstate(invalid="ignore"):
        array: Floats = given.astype(np.float32 if given.dtype.str[1:] == "f4" else np.float64, order="C")
        usable = np.abs(array) <= FLOAT32_MAX
    if bounds:
        usable |= np.isinf(array)
    if not usable.all():
        index = np.unravel_index(np.argmin(usable), array.shape)
        raise CodegenError(
            f"{name}{[int(i) for i in index]} is {array[index]}, which is not a finite float32;"
            " if training diverged, use an earlier checkpoint"
        )
    array.flags.writeable = False
    return array


def clamped(values: NDArray[Any], low: NDArray[Any] | float, high: NDArray[Any] | float) -> NDArray[Any]:
    """np.clip takes several times as long on small arrays."""
    raised: NDArray[Any] = np.maximum(values, low)
    result: NDArray[Any] = np.minimum(raised, high)
    return result
