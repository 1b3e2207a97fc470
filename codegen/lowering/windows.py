"""The calls that slide over an image, on floats or on integers. Their code does not grow with the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from codegen.lowering.curves import multiply_high
from codegen.lowering.fixed_ops import Block
from codegen.lowering.ops import Array, Axis, Copy, Kind, Op, Repeat, Sweep, running_total
from codegen.lowering.registers import DATA
from codegen.lowering.tiling import Tuning
from codegen.model import Pool, Window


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

    template, bytes_each, pool = "pool", 16, DATA[2:10]

    layer: Pool
    kind: Kind
    measures: bool = False  # whether it returns the magnitude, for normalising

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
    def share(self) -> int:
        """Of each value in an integer mean, in 2^-32."""
        return (2**32 - 1) // (self.height * self.width)

    @property
    def kernel(self) -> str:
        name = (
            f"{self.layer.operation}_{self.kind}_{self.height}x{self.width}x{self.size}_in_{self.row_words}"
        )
        return f"{name}_measuring" if self.measures else name

    @property
    def code_bytes(self) -> int:
        return super().code_bytes + 120

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("product",) if self.takes_mean and self.kind == "fixed" else ()

    @property
    def variables(self) -> tuple[str, ...]:
        return ("magnitude",) if self.measures else ()

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return ((self.height - 1) * self.row_words + self.width * self.size,)

    def run(self, value: Array | Block) -> Array:
        words = value.integers if isinstance(value, Block) else value
        pixels = (
            np.arange(self.height)[:, None] * self.row_words + np.arange(self.width) * self.size
        ).ravel()
        taps = words[:, np.arange(self.size)[:, None] + pixels]
        result: Array
        if not self.takes_mean:
            result = taps.max(axis=-1)
        elif self.kind == "fixed":
            result = multiply_high(taps, np.array(self.share)).sum(axis=-1)
        else:
            result = running_total(taps * np.float32(1 / len(pixels)))[..., 0]
        return result


def pooled(label: str, layer: Pool, kind: Kind, tuning: Tuning) -> Repeat:
    pooling = Pooling(label=label, size=layer.window.channels, tuning=tuning, layer=layer, kind=kind)
    return Repeat(_axes(layer.window), (pooling,))


def on_each_window(window: Window, ops: Sequence[Op], kind: Kind, tuning: Tuning) -> list[Op | Repeat]:
    """The calls get a window as one vector: where it lies if its rows follow each other, or else a copy."""
    (height, width, channels), (top, left, bottom, right) = window.image, window.padding
    row, span, label = window.padded[1] * channels, window.kernel[1] * channels, ops[0].label
    if window.kernel[0] > 1 and span < row:
        rows = Rows(label=label, size=span, tuning=tuning, kind=kind, rows=window.kernel[0], gap=row - span)
        ops = [rows, *ops]
    repeat = Repeat(_axes(window), tuple(ops))
    if not any(window.padding):
        return [repeat]
    zeros = {"before": top * row + left * channels, "between": (left + right) * channels}
    zeros["after"] = bottom * row + right * channels
    return [Pad(label=label, size=width * channels, tuning=tuning, kind=kind, rows=height, **zeros), repeat]


def in_pairs(window: Window) -> Window:
    """The same windows, where a word holds two channels."""
    return replace(window, image=(*window.image[:2], window.channels // 2))


def _axes(window: Window) -> tuple[Axis, ...]:
    down = Axis("row", window.counts[0], window.stride[0] * window.padded[1] * window.channels)
    across = Axis("column", window.counts[1], window.stride[1] * window.channels)
    return tuple(axis for axis in (down, across) if axis.turns > 1) or (across,)
