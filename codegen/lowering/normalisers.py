"""A normaliser and a layer norm on integers, for cores without an FPU."""

import math
from dataclasses import dataclass

import numpy as np

from codegen.lowering.curves import multiply_high
from codegen.lowering.fixed_ops import Block, normalised
from codegen.lowering.ops import Array, Columns
from codegen.lowering.products import FULL
from codegen.lowering.scales import Scale, integers
from codegen.lowering.tiling import Tuning
from codegen.model import Clip, LayerNorm, Rescale
from codegen.model.arrays import Floats

_MOST_HEADROOM = 24  # bits by which a mean may outweigh the usual input
_WIDEST_CLIP = 512  # in full blocks; a clipped value has no shift of its own to keep small ones exact
_NEVER_FILLED = 255 + 31  # an exponent that shifts any float out
_LARGEST_MEAN_ERROR = 2e-8  # in full blocks


@dataclass(frozen=True, eq=False, kw_only=True)
class Standardise(Columns):
    """From floats to a block of x - mean, perhaps clipped. The scale becomes part of each value's unit.

    A value is first counted in a unit that holds its mean, so that subtracting is exact. Its columns are the
    largest exponent that fits that unit, the bits by which it then moves right, the mean, and any bounds.
    """

    template, writes, has_assembly, code_bytes, variables = "standardise", "fixed", False, 300, ("shift",)

    headroom: int

    @property
    def clips(self) -> bool:
        return self.operands > 3

    @property
    def kernel(self) -> str:
        return f"standardise_and_clip_{self.size}" if self.clips else f"standardise_{self.size}"

    def run(self, value: Floats) -> Block:
        bits, (top, spare, mean, *bounds) = value.view(np.uint32).astype(np.int64), self.columns.T
        under = top - (bits >> 23 & 255)
        over = np.zeros_like(under) if self.clips else np.maximum(-under, 0)
        size = ((bits & 0x7FFFFF | 0x800000) << 6) >> under.clip(0, 31)
        centred = np.where(bits >> 31, -size, size) - (mean >> np.minimum(over, 31))
        centred, peak = centred.clip(*bounds) if self.clips else centred, over.max(axis=1, keepdims=True)
        right = spare + peak - over
        magnitude = np.bitwise_or.reduce((centred ^ centred >> 31) >> np.minimum(right, 31) | 1, axis=1)
        left = np.minimum(31 - np.frexp(magnitude[:, None])[1], peak + self.headroom)
        moved = (centred << (left - right).clip(0, 31)) >> (right - left).clip(0, 31)
        return Block(moved, peak + self.headroom - left)


@dataclass(frozen=True, eq=False, kw_only=True)
class Balance(Columns):
    """Far quicker, where there is only a scale. Its column has the exponent at which each value is full."""

    template, writes, has_assembly, code_bytes, variables = "balance", "fixed", False, 120, ("shift",)

    def run(self, value: Floats) -> Block:
        bits = value.view(np.uint32).astype(np.int64)
        excess = (bits >> 23 & 255) - self.columns[:, 0].astype(np.int64)
        shift = excess.max(axis=1, keepdims=True).clip(0)
        size = ((bits & 0x7FFFFF | 0x800000) << 7) >> np.minimum(shift - excess, 31)
        return Block(np.where(bits >> 31, -size, size), shift)


def standardising(
    label: str, rescale: Rescale, clip: Clip | None, wanted: Floats, tuning: Tuning
) -> tuple[Standardise | Balance, Scale] | None:
    """Gives units near `wanted`, where 0 marks an unused value, unless integers cannot do it exactly."""
    scale, offset = rescale.scale.astype(np.float64), rescale.offset.astype(np.float64)
    used = wanted > 0
    if not (used.any() and (scale[used] > 0).all()):
        return None
    scale, full = np.where(used, scale, 1), np.where(used, wanted * FULL, 1)
    bounds = [np.where(used, bound, 0) / scale for bound in (clip.low, clip.high)] if clip else []
    centre, ends = -offset / scale, np.stack([full / scale, *bounds])
    mean, reach = np.where(used, centre, 0), np.abs(ends).max(axis=0)
    if not (reach * scale <= _WIDEST_CLIP * full).all():
        return None
    top = 127 + np.frexp(1.001 * (np.abs(mean) + reach))[1]
    unit = 2.0 ** (top - 156)
    left = np.rint(np.log2(scale * unit * FULL / full)).astype(np.int64)
    headroom, error = int(left[used].max()), np.abs(integers(mean, unit) * unit - mean) * scale / full
    if (
        headroom > _MOST_HEADROOM
        or error.max() > _LARGEST_MEAN_ERROR
        or not 31 < top.min() <= top.max() < 255
    ):
        return None
    result = Scale.full(np.where(used, scale * unit / 2.0**left, 0), signed=True)
    filling = np.where(used, top + 1 - left, _NEVER_FILLED)
    if not clip and not mean.any() and filling.min() >= 31:
        return Balance(label=label, size=len(scale), tuning=tuning, columns=filling[:, None]), result
    places = np.where(used, top, 255), np.where(used, headroom - left, 31)
    columns = np.column_stack([*places, *(integers(values, unit) for values in (mean, *bounds))])
    op = Standardise(label=label, size=len(scale), tuning=tuning, columns=columns, headroom=headroom)
    return op, result


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedNorm(Columns):
    """Centres values, and divides them by their length, with 1 as 2^28. A column brings them to one unit."""

    template, writes, has_assembly, code_bytes, helpers = "fixed_norm", "fixed", False, 600, ("product",)
    first_guess = round(2.13 * 2**29), round(1.21 * 2**30)  # of 1 / sqrt(t), as a - b t
    newton_steps, halvings = 4, (8, 4, 2, 1)

    shifted: bool
    headroom: int
    epsilon: int  # for the sum of squares, at a shift of 0

    @property
    def size_bits(self) -> int:
        return (self.size - 1).bit_length()

    @property
    def share(self) -> int:
        return round((1 << (30 + self.size_bits)) / self.size)

    def run(self, value: Block) -> Array:
        x = multiply_high(value.integers, self.columns[:, 0])
        mean = 4 * multiply_high(x.sum(axis=1, keepdims=True) >> self.size_bits, np.array(self.share))
        x, shift = normalised(Block(x - mean, value.shift), self.headroom, 31)
        bits: Array = np.minimum(2 * shift, 31)
        squares = multiply_high(x, x).sum(axis=1, keepdims=True) + (self.epsilon >> bits)
        right = np.maximum(np.frexp(squares)[1] - 29, 0) // 2
        t = 2 * (squares >> 2 * right)
        root = self.first_guess[0] - multiply_high(t, np.array(self.first_guess[1]))
        for _ in range(self.newton_steps):
            root = root + multiply_high(root, 16 * (2**27 - multiply_high(4 * multiply_high(t, root), root)))
        result: Array = multiply_high(x, root) >> right
        return result


def layer_norm(label: str, layer: LayerNorm, scale: Scale, tuning: Tuning) -> tuple[FixedNorm, Scale]:
    """Without its scale and offset. At a shift of 0, epsilon alone fills 29 bits of the sum of squares."""
    size = layer.input_size
    least = math.sqrt(size * layer.epsilon / 2**62)
    unit = max(2.002 * float(scale.unit.max()), 1.001 * least)
    headroom = math.floor(math.log2(unit / least))
    op = FixedNorm(
        label=label,
        size=size,
        tuning=tuning,
        columns=integers(scale.unit * 2**32, unit)[:, None],
        shifted=scale.shifted,
        headroom=headroom,
        epsilon=math.ceil(2**30 * (least * 2.0**headroom / unit) ** 2),
    )
    result = Scale.bounded(math.sqrt(size) / 2**28, np.full(size, math.sqrt(size)))
    return op, result._replace(usual=1 / result.unit)
