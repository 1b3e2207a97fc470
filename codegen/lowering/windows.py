"""The calls that slide over an image, on floats or on integers. Their code does not grow with the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from codegen.lowering.curves import multiply_high
from codegen.lowering.fixed_ops import Block, Tally
from codegen.lowering.ops import Array, Axis, Copy, Kind, Op, Repeat, Sweep, running_total
from codegen.lowering.registers import DATA
from codegen.lowering.tiling import Tuning
from codegen.model import Pool, Window

_MOST_UNROLLED_PIXELS = 4
_MOST_ADDED_ZEROS = 128  # weights, for one window


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows(Copy):
    """Copies `rows` rows of `size` words, and skips `gap` words of the input after each."""

    template = "rows"

    rows: int
    gap: int

    @property
    def kernel(self) -> str:
        return f"rows_{self.kind}_{self.rows}x{self.size}_skipping_{self.gap}"

    @property
    def code_bytes(self) -> int:
        return 8 + self.rows * (4 + self.walk.cost.code_bytes)

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.rows * (self.size + self.gap) - self.gap,)

    @property
    def scratch_size(self) -> int:
        return self.rows * self.size

    def moved(self, words: Array) -> Array:
        return words[
            :, (np.arange(self.rows)[:, None] * (self.size + self.gap) + np.arange(self.size)).ravel()
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Copy):
    """Copies `rows` rows of `size` words, with so many zeros before the first, between two, and after all."""

    template = "pad"

    rows: int
    before: int
    between: int
    after: int

    @property
    def kernel(self) -> str:
        return f"pad_{self.kind}_{self.rows}x{self.size}_by_{self.before}_{self.between}_{self.after}"

    @property
    def code_bytes(self) -> int:
        return super().code_bytes + 48

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.rows * self.size,)

    @property
    def scratch_size(self) -> int:
        return self.before + self.rows * (self.size + self.between) - self.between + self.after

    def moved(self, words: Array) -> Array:
        padded = np.zeros((len(words), self.scratch_size), words.dtype)
        starts = self.before + np.arange(self.rows)[:, None] * (self.size + self.between)
        padded[:, (starts + np.arange(self.size)).ravel()] = words
        return padded


@dataclass(frozen=True, eq=False, kw_only=True)
class Pooling(Sweep):
    """The max or the mean of each of `size` channels, over one window. Integers keep their units."""

    template, pool = "pool", DATA[2:10]

    layer: Pool
    kind: Kind
    relu: bool = False  # of the layer before it; a max does not mind, and has fewer values
    returns: Tally | None = None

    @property
    def writes(self) -> Kind:  # type: ignore[override]
        return self.kind

    @property
    def has_assembly(self) -> bool:  # type: ignore[override]
        return self.kind == "fixed"

    @property
    def operands(self) -> int:
        return 1

    @property
    def height(self) -> int:
        return self.layer.window.kernel[0]

    @property
    def width(self) -> int:
        return self.layer.window.kernel[1]

    @property
    def row_words(self) -> int:
        return self.layer.window.image[1] * self.size

    @property
    def takes_mean(self) -> bool:
        return self.layer.operation == "mean" and self.height * self.width > 1

    @property
    def hops(self) -> list[int]:
        """The bytes from each pixel to the next, where the window is small enough to need no loop."""
        steps = np.diff(self.pixels) * 4
        return steps.tolist() if 0 < len(steps) < _MOST_UNROLLED_PIXELS else []

    @property
    def pixels(self) -> Array:
        return (np.arange(self.height)[:, None] * self.row_words + np.arange(self.width) * self.size).ravel()

    @property
    def share(self) -> int:
        """Of each value in an integer mean, in 2^-32."""
        return (2**32 - 1) // (self.height * self.width)

    @property
    def kernel(self) -> str:
        name = (
            f"{self.layer.operation}_{self.kind}_{self.height}x{self.width}x{self.size}_in_{self.row_words}"
        )
        return "_".join(filter(None, [name, "relu" if self.relu else None, self.returns]))

    @property
    def bytes_each(self) -> int:  # type: ignore[override]
        return 32 + 8 * len(self.hops)

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("product",) if self.takes_mean and self.kind == "fixed" else ()

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.returns,) if self.returns else ()

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return ((self.height - 1) * self.row_words + self.width * self.size,)

    def run(self, value: Array | Block) -> Array:
        words = value.integers if isinstance(value, Block) else value
        taps = words[:, np.arange(self.size)[:, None] + self.pixels]
        result: Array
        if not self.takes_mean:
            result = taps.max(axis=-1)
            result = np.maximum(result, 0) if self.relu else result
        elif self.kind == "fixed":
            result = multiply_high(taps, np.array(self.share)).sum(axis=-1)
        else:
            result = running_total(taps * np.float32(1 / len(self.pixels)))[..., 0]
        return result


def pooled(label: str, layer: Pool, kind: Kind, tuning: Tuning, relu: bool = False) -> Repeat:
    pooling = Pooling(
        label=label, size=layer.window.channels, tuning=tuning, layer=layer, kind=kind, relu=relu
    )
    return Repeat(_axes(layer.window), (pooling,))


def on_each_window(window: Window, ops: Sequence[Op], kind: Kind, tuning: Tuning) -> list[Op | Repeat]:
    """The calls get a window as one vector: where it lies if its rows follow each other, or else a copy."""
    row, span, label = window.padded[1] * window.channels, window.kernel[1] * window.channels, ops[0].label
    if window.kernel[0] > 1 and span < row:
        rows = Rows(label=label, size=span, tuning=tuning, kind=kind, rows=window.kernel[0], gap=row - span)
        ops = [rows, *ops]
    return [*padding(label, window, kind, tuning), Repeat(_axes(window), tuple(ops))]


def padding(label: str, window: Window, kind: Kind, tuning: Tuning) -> list[Op]:
    (height, width, channels), (top, left, bottom, right) = window.image, window.padding
    row = window.padded[1] * channels
    zeros = {"before": top * row + left * channels, "between": (left + right) * channels}
    zeros["after"] = bottom * row + right * channels
    pad = Pad(label=label, size=width * channels, tuning=tuning, kind=kind, rows=height, **zeros)
    return [pad] if any(window.padding) else []


def in_pairs(window: Window) -> Window | None:
    """The same windows where a word holds two values, unless one would start or end inside a word."""
    across = window.image[1], window.kernel[1], window.stride[1], *window.padding[1::2]
    if any(pixels * window.channels % 2 for pixels in across):
        return None
    width, kernel, stride, left, right = (pixels * window.channels // 2 for pixels in across)
    sides = window.padding[0], left, window.padding[2], right
    return Window((window.image[0], width, 1), (window.kernel[0], kernel), (window.stride[0], stride), sides)


def doubled(window: Window, weights: Array) -> tuple[Window, Array] | None:
    """Windows that each hold two neighbours and fill whole words, and weights that give both results.

    It pays for a few channels, where a call costs more than the zeros that it adds.
    """
    (height, width), step, count = window.kernel, window.stride[1], window.counts[1]
    wide = width + step + (width + step) % 2
    if count % 2 or len(weights) * height * (wide - width) * window.channels > _MOST_ADDED_ZEROS:
        return None
    lacking = max(0, (count - 2) * step + wide - window.padded[1])
    right = window.padding[3] + lacking + (window.padded[1] + lacking) % 2
    result = Window(window.image, (height, wide), (window.stride[0], 2 * step), (*window.padding[:3], right))
    both = np.zeros((2, len(weights), height, wide, window.channels))
    both[0, :, :, :width] = both[1, :, :, step : step + width] = weights.reshape(
        len(weights), height, width, -1
    )
    return (result, both.reshape(2 * len(weights), -1)) if 2 * result.count == window.count else None


def _axes(window: Window) -> tuple[Axis, ...]:
    down = Axis("row", window.counts[0], window.stride[0] * window.padded[1] * window.channels)
    across = Axis("column", window.counts[1], window.stride[1] * window.channels)
    return tuple(axis for axis in (down, across) if axis.turns > 1) or (across,)
