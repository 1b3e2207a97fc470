"""The arithmetic of block floating point: which unit each integer counts in, and how far it can reach."""

import math
from typing import NamedTuple

import numpy as np

from codegen.lowering.curves import Curve
from codegen.lowering.ops import Array
from codegen.lowering.products import FULL, WORDS, Product
from codegen.model import GRU, Dense, Layer
from codegen.model.arrays import Floats

_LEAST_FULL_SUM = 2  # without biases too, a sum's range must hold a curve's segments or a GRU's memory
_LARGEST_NARROW_INPUT = 2**15 - 1
_LEAST_NARROW_INPUT = 16  # rounding it then adds less than the product's margin


class Scale(NamedTuple):
    """What export knows about a block's integers."""

    unit: Floats
    low: Floats  # bounds that hold for any input
    high: Floats
    usual: Floats  # a guess at their size, which only decides where to normalise
    shifted: bool  # whether the shift can be other than 0
    loose: bool = False  # whether normalising could gain bits

    @classmethod
    def full(cls, unit: Floats, signed: bool) -> Scale:
        high = np.full(len(unit), FULL)
        return cls(unit, -high * signed, high, high / 4, shifted=True)

    @classmethod
    def bounded(cls, unit: float, reach: Floats) -> Scale:
        high = 1.001 * reach / unit
        return cls(np.full(len(reach), unit), -high, high, high / 2, shifted=False)

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.unit, self.low, self.high, self.usual

    def repeats(self, channels: int) -> bool:
        """Whether it is the same for each pixel of so many channels."""
        size = math.lcm(channels, len(self.unit))
        return all(
            (np.resize(part, (size // channels, channels)) == np.resize(part, channels)).all()
            for part in self.arrays
        )

    def part(self, start: int, size: int) -> Scale:
        unit, low, high, usual = (array[start : start + size] for array in self.arrays)
        return self._replace(unit=unit, low=low, high=high, usual=usual)

    def coarser(self, bits: int) -> Scale:
        """Once the integers are shifted right."""
        low, high, usual = (part / 2.0**bits for part in self.arrays[1:])
        return self._replace(unit=self.unit * 2.0**bits, low=low, high=high, usual=usual)

    def repeated(self, size: int) -> Scale:
        """For more or fewer pixels of an image, whose channels each have one unit."""
        unit, low, high, usual = (np.resize(part, size) for part in self.arrays)
        return self._replace(unit=unit, low=low, high=high, usual=usual)


def joined(parts: list[Scale], coarser: list[int], shifted: bool) -> Scale:
    """End to end, with each part's unit made 2^coarser times larger."""
    unit, low, high, usual = map(np.concatenate, zip(*(part.arrays for part in parts), strict=True))
    factor = 2.0 ** np.repeat(coarser, [len(part.unit) for part in parts])
    return Scale(unit * factor, low, high, usual, shifted)


def levelling(reader: Layer, parts: list[Scale]) -> list[int]:
    """The bits by which to coarsen each part of a join, so that their integers weigh alike."""
    ends = np.cumsum([len(part.unit) for part in parts])
    each = np.split(strengths(reader, reader.input_size), ends[:-1])
    weights = [float((strength * part.unit).mean()) for strength, part in zip(each, parts, strict=True)]
    return [min(round(math.log2(max(weights) / weight)), 64) if weight > 0 else 0 for weight in weights]


def of_sum(left: Scale, right: Scale) -> Scale:
    """Or of a difference."""
    reach = _reach(left) * left.unit + _reach(right) * right.unit
    unit = unit_of_terms(reach, np.maximum(left.unit, right.unit))
    sides = left.usual * left.unit, right.usual * right.unit
    high, usual = counted(reach, unit) + WORDS.margin, np.hypot(*sides)
    return Scale(unit, -high, high, counted(usual, unit), left.shifted or right.shifted, loose=True)


def of_product(left: Scale, right: Scale) -> Scale:
    high, usual = _reach(left) * _reach(right) / 2**32 + 1, left.usual * right.usual / 2**32
    return Scale(
        left.unit * right.unit * 2**32, -high, high, usual, left.shifted or right.shifted, loose=True
    )


def unit_of_terms(reach: Floats, largest_factor: Floats) -> Floats:
    """The finest in which a sum fits 32 bits, and so does each multiplier, counted in 2^-32."""
    multiplier = largest_factor * 2**32
    largest = np.maximum(reach, multiplier)
    unit: Floats = largest / (FULL - WORDS.margin)
    return unit


def _reach(scale: Scale) -> Floats:
    reach: Floats = np.maximum(-scale.low, scale.high)
    return reach


def input_weights(layer: Layer) -> Floats:
    return layer.parameters["weights_input" if isinstance(layer, GRU) else "weights"].astype(np.float64)


def floor_bits(layer: Layer, unit: Floats) -> int:
    """The power of two on `unit` at which a full block weighs about as much as the biases.

    Scaling smaller inputs up further gains nothing, and would leave the biases no room in a sum.
    """
    driven = np.abs(input_weights(layer)) @ unit * FULL
    steady = np.abs(layer.biases) if isinstance(layer, Dense) else steady_reach(layer)
    live = driven > 0
    if not live.any():
        return 0
    ratio = max(steady.mean(dtype=np.float64) / driven.mean(), _middle(steady[live] / driven[live]))
    return math.ceil(math.log2(max(1.5 * ratio, _LEAST_FULL_SUM / driven.mean())))


def rounding_noise(layer: Layer, scale: Scale) -> float:
    """The rounding of a row's products, relative to the usual size of their sum."""
    weights = input_weights(layer) * scale.unit
    usual = np.sqrt(weights**2 @ scale.usual**2)
    noise = 0.3 * math.sqrt(layer.input_size) * finest_units(weights, scale, np.zeros(len(weights)), WORDS)
    return _middle(noise[usual > 0] / usual[usual > 0]) if usual.any() else 0


def slack(scale: Scale) -> float:
    """How many times further the integers could reach than they usually do. Normalising makes it 4."""
    live = scale.usual > 0
    return float(_reach(scale).max()) / _middle(scale.usual[live]) if live.any() else 0


def bounds(weights: Floats, scale: Scale) -> tuple[Floats, Floats]:
    rising, falling = np.maximum(weights, 0), np.minimum(weights, 0)
    return rising @ scale.low + falling @ scale.high, rising @ scale.high + falling @ scale.low


def finest_units(weights: Floats, scale: Scale, steady: Floats, product: Product) -> Floats:
    """For each row, the smallest unit in which its sum fits 32 bits, and each of its weights the product."""
    low, high = bounds(weights, scale)
    units: Floats = np.maximum(
        (np.maximum(-low, high) + steady) / (FULL - product.margin),
        weight_units(weights / largest_gain(scale, product), product),
    )
    return units


def weight_units(weights: Floats, product: Product) -> Floats:
    """For each row, the unit of a sum at which its largest weight is the largest that the product has."""
    units: Floats = np.abs(weights).max(axis=1) * 2.0**product.dropped / product.largest_weight
    return units


def largest_gain(scale: Scale, product: Product) -> float:
    """Of inputs on their way into a product. The weights' rounding may take half of its margin."""
    if not product.is_narrow:
        return 1
    largest: float = min(_LARGEST_NARROW_INPUT, product.margin * 2.0**product.dropped / len(scale.unit))
    return math.floor(largest / float(_reach(scale).max()) * 2**31) / 2**31


def input_gain(weights: Floats, scale: Scale, unit: Floats, product: Product) -> float:
    """Shares the bits of a sum, so that rounding the inputs and rounding the weights cost the same.

    It is larger where the weights could not use their share. It is a multiple of 2^-31.
    """
    used = (unit > 0) & weights.any(axis=1)
    if not product.is_narrow or not used.any():
        return largest_gain(scale, product)
    counts = weights[used] / unit[used, None]
    even = np.sqrt(2.0**product.dropped * np.linalg.norm(counts, axis=1) / np.linalg.norm(scale.usual))
    filling = weight_units(counts, product)
    is_shared = unit.min() == unit.max()  # then no row can take a coarser unit instead
    least = max(filling.max() if is_shared else _middle(filling), _LEAST_NARROW_INPUT / scale.high.max())
    return min(math.ceil(max(_middle(even), least) * 2**31) / 2**31, largest_gain(scale, product))


def curve_unit(curve: Curve, finest: float) -> tuple[float, int]:
    """The unit that all rows share, 2^(exponent - 32) segments, and that exponent."""
    exponent = max(curve.lowest_exponent, math.ceil(32 + math.log2(max(finest, 1e-300) / curve.segment)))
    return curve.segment * 2.0 ** (exponent - 32), exponent


def strengths(layer: Layer, channels: int) -> Floats:
    """The largest weight on each channel of a matrix's input, which for a plain vector is on each value."""
    largest: Floats = np.abs(input_weights(layer)).reshape(-1, channels).max(axis=0)
    return largest


def balance(strength: Floats) -> Floats:
    """For each input, the power of two that evens out its weights. It is 0 for one that nothing reads."""
    exponent = np.frexp(strength)[1] - np.frexp(strength.max())[1]
    return np.where((strength > 0) & (exponent > -100), 2.0**exponent, 0)


def by_importance(unit: Floats, following: Layer) -> Floats:
    """Coarsens the rows that the next layer barely uses, so that they never set a block's shift."""
    strength = strengths(following, len(unit))
    used = strength > 0
    even = np.divide(_middle(unit * strength), strength, out=np.zeros(len(unit)), where=used)
    result: Floats = np.maximum(unit, even) * used
    return result


def memory_reach(layer: GRU) -> Floats:
    """Each step moves the memory towards a value in [-1, 1]."""
    return np.full(layer.output_size, max(float(np.abs(layer.initial_hidden_state).max()), 1))


def steady_reach(layer: Layer) -> Floats:
    """The most that a GRU's biases and memory can add to each row."""
    assert isinstance(layer, GRU)
    largest = 1.001 * memory_reach(layer)
    reach: Floats = (
        np.abs(layer.weights_hidden) @ largest + np.abs(layer.biases_input) + np.abs(layer.biases_hidden)
    )
    return reach


def counted(values: Floats, unit: Floats | float) -> Floats:
    """A unit of 0 belongs to a row that is always 0, or that nothing reads."""
    counts: Floats = np.divide(values, unit, out=np.zeros(values.shape), where=np.not_equal(unit, 0))
    return counts


def integers(values: Floats, unit: Floats | float) -> Array:
    return np.rint(counted(values, unit)).astype(np.int64)


def _middle(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])
