"""Layers that repeat over the windows of an image. A sequence, or a set of neighbours, is one row high."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.model.arrays import Floats, FloatType
from codegen.model.layers import Dense, Layer
from codegen.model.vectors import picked


@dataclass(frozen=True)
class Window:
    """Slides over an image of [height, width, channels]. It holds [rows, columns, channels], flattened."""

    image: tuple[int, ...]
    kernel: tuple[int, ...] = (1, 1)
    stride: tuple[int, ...] = (1, 1)
    padding: tuple[int, ...] = (0, 0, 0, 0)  # with zeros: above, left, below and right

    def __post_init__(self) -> None:
        for name, count, least in (("image", 3, 1), ("kernel", 2, 1), ("stride", 2, 1), ("padding", 4, 0)):
            object.__setattr__(self, name, numbers := tuple(map(int, getattr(self, name))))
            if len(numbers) != count or not least <= min(numbers) <= max(numbers) <= limits.WIDTH:
                raise CodegenError(f"a window's {name} needs {count} numbers from {least} to {limits.WIDTH}")
        if min(self.counts) < 1:
            raise CodegenError(f"a kernel of {list(self.kernel)} does not fit {list(self.padded[:2])}")
        limits.require(math.prod(self.padded), 4 * limits.WIDTH, "values in a padded image")
        limits.require(self.count * self.size, 64 * limits.WIDTH, "values in the windows of one layer")

    def __str__(self) -> str:
        kernel, image, stride = ("x".join(map(str, part)) for part in (self.kernel, self.image, self.stride))
        padding = f", padding {' '.join(map(str, self.padding))}" if any(self.padding) else ""
        return f"{kernel} over {image}, stride {stride}{padding}"

    @property
    def channels(self) -> int:
        return self.image[2]

    @property
    def padded(self) -> tuple[int, int, int]:
        return self.image[0] + sum(self.padding[::2]), self.image[1] + sum(self.padding[1::2]), self.channels

    @property
    def counts(self) -> tuple[int, ...]:
        """Of windows, down and across."""
        return tuple((self.padded[axis] - self.kernel[axis]) // self.stride[axis] + 1 for axis in (0, 1))

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def size(self) -> int:
        return math.prod(self.kernel) * self.channels

    @cached_property
    def indices(self) -> NDArray[np.int64]:
        """[count, size]: where each value of each window lies in the image, or -1 in the padding."""
        places = np.arange(math.prod(self.image)).reshape(self.image)
        padded = np.pad(places, (self.padding[::2], self.padding[1::2], (0, 0)), constant_values=-1)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (*self.kernel, self.channels))
        return windows[:: self.stride[0], :: self.stride[1]].reshape(self.count, self.size)

    def of(self, x: Floats) -> Floats:
        """[..., image] to [..., count, size]."""
        return picked(x, self.indices)


@dataclass(frozen=True, eq=False)
class Convolution(Layer):
    """One dense layer on each window. With the default kernel it is an encoder that neighbours share."""

    dense: Dense
    window: Window

    def __post_init__(self) -> None:
        if not isinstance(self.dense, Dense) or self.dense.input_size != self.window.size:
            raise CodegenError(f"this convolution needs a dense layer of {self.window.size} inputs")

    def __str__(self) -> str:
        return f"{self.dense} on each window of {self.window}"

    @property
    def input_size(self) -> int:
        return math.prod(self.window.image)

    @property
    def output_size(self) -> int:
        return self.window.count * self.dense.output_size

    @property
    def parameters(self) -> dict[str, Floats]:
        return self.dense.parameters

    @property
    def multiply_adds(self) -> int:
        return self.window.count * self.dense.multiply_adds

    def with_parameters(self, arrays: Mapping[str, Floats]) -> Convolution:
        return Convolution(self.dense.with_parameters(arrays), self.window)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return self.dense.run(self.window.of(x), dtype).reshape(*x.shape[:-1], self.output_size)


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    """The max or the mean of each channel in each window."""

    operation: str
    window: Window

    def __post_init__(self) -> None:
        if self.operation not in ("max", "mean"):
            raise CodegenError(f"unknown pooling {quoted(self.operation)}; known ones are max, mean")
        if any(self.window.padding):
            raise CodegenError("pooling takes no padding; pad the image with a selection before it")

    def __str__(self) -> str:
        return f"{self.operation} of each window of {self.window}"

    @property
    def input_size(self) -> int:
        return math.prod(self.window.image)

    @property
    def output_size(self) -> int:
        return self.window.count * self.window.channels

    def taps(self, x: Floats) -> Floats:
        """[..., image] to [..., outputs, the values that each is pooled from]."""
        pixels = self.window.of(x).reshape(*x.shape[:-1], self.window.count, -1, self.window.channels)
        return pixels.swapaxes(-1, -2).reshape(*x.shape[:-1], self.output_size, -1)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        taps = self.taps(x.astype(dtype))
        result: Floats = taps.max(axis=-1) if self.operation == "max" else taps.mean(axis=-1)
        return result
