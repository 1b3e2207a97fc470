"""Lowers steps to 32-bit block floating point: float accuracy at one cycle for a multiply-add.

Every scale comes from the weights alone. It needs no calibration data, and no sum can overflow.
"""

import math
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from codegen.lowering.curves import GELU_BITS, ONE_BITS, Curve, fit_curve
from codegen.lowering.fixed_ops import (
    Dequantise,
    FixedDense,
    FixedGru,
    GruSums,
    Normalise,
    Quantise,
)
from codegen.lowering.ops import Array, Guard, Op, elementwise
from codegen.lowering.steps import Step, fused
from codegen.lowering.tiling import INTEGERS, Tuning, plan_tiling
from codegen.model import GRU, Activation, Dense, Layer, Rescale
from codegen.model.algebra import fold_forward
from codegen.model.arrays import Floats

_FULL = 2.0**31
_MARGIN = 1e-4 * _FULL  # absorbs the rounding of every product in the widest layer
_TOLERATED_IMBALANCE = 8
_PLAIN_HEIGHTS, _CURVE_HEIGHTS, _GRU_HEIGHTS = (1, 2, 3, 4, 5, 6, 7), (1, 2, 3, 4, 5, 6), (3, 6)


class Scale(NamedTuple):
    """What export knows about a block's integers."""

    unit: Floats
    low: Floats  # bounds that hold for any input
    high: Floats
    usual: Floats  # a guess at their size, which only decides where to normalise
    shifted: bool  # whether the shift can be other than 0
    loose: bool = False  # whether normalising could gain bits

    @classmethod
    def full(cls, unit: Floats, signed: bool) -> "Scale":
        high = np.full(len(unit), _FULL)
        return cls(unit, -high * signed, high, high / 4, shifted=True)

    @classmethod
    def bounded(cls, unit: float, reach: Floats) -> "Scale":
        high = 1.001 * reach / unit
        return cls(np.full(len(reach), unit), -high, high, high / 2, shifted=False)


def lower_fixed(steps: list[Step], tuning: Tuning, noise: float) -> list[Op]:
    """Normalises a layer's input only where its relative rounding noise would otherwise pass `noise`."""
    ops: list[Op] = []
    for is_matrix, run in groupby(_balanced(steps), lambda step: step.is_matrix):
        if is_matrix:
            ops += _matrices(list(run), tuning, noise)
        else:
            ops += [op for step in run for op in elementwise(step, tuning)]
    return ops


def _input_weights(layer: Layer) -> Floats:
    return layer.parameters["weights" if isinstance(layer, Dense) else "weights_input"].astype(np.float64)


def _balanced(steps: list[Step]) -> list[Step]:
    """Scales each float input by its largest weight, or millimetres would take all the bits from radians."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step.layer, Dense | GRU) and not (result and result[-1].is_matrix):
            strength = np.abs(_input_weights(step.layer)).max(axis=0)
            is_free = bool(result) and isinstance(result[-1].layer, Rescale)
            if is_free or strength.max() > _TOLERATED_IMBALANCE * strength.min():
                exponent, zero = np.frexp(strength)[1] - np.frexp(strength.max())[1], np.zeros(len(strength))
                used = (strength > 0) & (exponent > -100)
                result.append(Step(step.label, Rescale(used * 2.0**exponent, zero)))
                undo = Rescale(used * 2.0 ** -exponent.clip(-100, 0), zero)
                step = Step(step.label, fold_forward(undo, step.layer))
        result.append(step)
    return fused(result)


def _matrices(steps: list[Step], tuning: Tuning, noise: float) -> list[Op]:
    """From floats, through consecutive dense and GRU layers, back to floats."""
    first, size = steps[0].layer, steps[0].layer.input_size
    floor = int(np.clip(126 + _floor_bits(first, np.full(size, 1 / _FULL)), 31, 254))
    ops: list[Op] = [
        Guard(label=steps[0].label, size=size, tuning=tuning),
        Quantise(label=steps[0].label, size=size, tuning=tuning, floor=floor),
    ]
    scale = Scale.full(np.full(size, 2.0 ** (floor - 157)), signed=True)
    for (label, layer), following in zip(steps, [*(step.layer for step in steps[1:]), None], strict=True):
        if scale.loose and _rounding_noise(layer, scale) >= noise:
            before, headroom = ops.pop(), int(np.clip(-_floor_bits(layer, scale.unit), 0, 64))
            assert isinstance(before, FixedDense)
            ops.append(replace(before, measures=True))
            ops.append(
                Normalise(
                    label=before.label,
                    size=before.size,
                    tuning=tuning,
                    shifted=scale.shifted,
                    headroom=headroom,
                )
            )
            scale = Scale.full(scale.unit / 2.0**headroom, signed=not before.relu)
        op: Op
        if isinstance(layer, Dense):
            op, scale = _dense(label, layer, scale, following, tuning)
        else:
            assert isinstance(layer, GRU)
            op, scale = _gru(label, layer, scale, tuning)
        ops.append(op)
    units = scale.unit.astype(np.float32)[:, None]
    return [
        *ops,
        Dequantise(label="output", size=len(units), tuning=tuning, columns=units, shifted=scale.shifted),
    ]


def _rounding_noise(layer: Layer, scale: Scale) -> float:
    """The rounding of a row's products, relative to the usual size of their sum."""
    weights = _input_weights(layer) * scale.unit
    usual = np.sqrt(weights**2 @ scale.usual**2)
    noise = 0.3 * math.sqrt(layer.input_size) * _finest_units(weights, scale, np.zeros(len(weights)))
    return _middle(noise[usual > 0] / usual[usual > 0]) if usual.any() else 0


def _floor_bits(layer: Layer, unit: Floats) -> int:
    """The power of two on `unit` at which a full block weighs about as much as the biases.

    Scaling smaller inputs up further gains nothing, and would leave the biases no room in a sum.
    """
    driven = np.abs(_input_weights(layer)) @ unit * _FULL
    steady = np.abs(layer.biases) if isinstance(layer, Dense) else _steady_reach(layer)
    live = driven > 0
    if not live.any():
        return 0
    ratio = max(steady.mean(dtype=np.float64) / driven.mean(), _middle(steady[live] / driven[live]))
    return math.ceil(math.log2(max(1.5 * ratio, 2.0**-16 / driven.mean())))


def _middle(values: Floats) -> float:
    return float(np.sort(values)[len(values) // 2])


def _memory_reach(layer: GRU) -> Floats:
    """Each step moves the memory towards a value in [-1, 1]."""
    return np.maximum(np.abs(layer.initial_hidden_state), 1).astype(np.float64)


def _steady_reach(layer: Layer) -> Floats:
    """The most that a GRU's biases and memory can add to each row."""
    assert isinstance(layer, GRU)
    largest = 1.001 * _memory_reach(layer)
    reach: Floats = (
        np.abs(layer.weights_hidden) @ largest + np.abs(layer.biases_input) + np.abs(layer.biases_hidden)
    )
    return reach


def _bounds(weights: Floats, scale: Scale) -> tuple[Floats, Floats]:
    rising, falling = np.maximum(weights, 0), np.minimum(weights, 0)
    return rising @ scale.low + falling @ scale.high, rising @ scale.high + falling @ scale.low


def _finest_units(weights: Floats, scale: Scale, steady: Floats) -> Floats:
    """For each row, the smallest unit in which its sum, and each of its weights, fits 32 bits."""
    low, high = _bounds(weights, scale)
    largest: Floats = np.maximum(np.maximum(-low, high) + steady, np.abs(weights).max(axis=1) * 2**32)
    return largest / (_FULL - _MARGIN)


def _counted(values: Floats, unit: Floats | float) -> Floats:
    """A unit of 0 belongs to a row that is always 0, or that nothing reads."""
    counts: Floats = np.divide(values, unit, out=np.zeros(values.shape), where=np.not_equal(unit, 0))
    return counts


def _integers(values: Floats, unit: Floats | float) -> Array:
    return np.rint(_counted(values, unit)).astype(np.int64)


def _curve_unit(curve: Curve, finest: float) -> tuple[float, int]:
    """The unit that all rows share, 2^(exponent - 32) segments, and that exponent."""
    lowest = 0 if curve.odd else 32 - GELU_BITS
    exponent = max(lowest, math.ceil(32 + math.log2(max(finest, 1e-300) / curve.segment)))
    return curve.segment * 2.0 ** (exponent - 32), exponent


def _dense(
    label: str, layer: Dense, scale: Scale, following: Layer | None, tuning: Tuning
) -> tuple[FixedDense, Scale]:
    size, weights, biases = (
        layer.output_size,
        _input_weights(layer) * scale.unit,
        layer.biases.astype(np.float64),
    )
    unit = _finest_units(weights, scale, np.abs(biases))
    heights: tuple[int, ...] = _PLAIN_HEIGHTS
    curve, exponent, arithmetic = None, 0, INTEGERS
    if layer.activation not in (Activation.IDENTITY, Activation.RELU):
        curve = fit_curve(layer.activation, tuning.curve_degree)
        shared, exponent = _curve_unit(curve, unit.max())
        unit, heights = np.full(size, shared), _CURVE_HEIGHTS
        arithmetic = INTEGERS._replace(row_bytes=curve.code_bytes + 6)
    elif following is not None:
        unit = _by_importance(unit, following)
    dense = FixedDense(
        label=label,
        size=size,
        weights=_integers(weights * 2**32, unit[:, None]),
        biases=_integers(biases, unit),
        shifted=scale.shifted,
        relu=layer.activation is Activation.RELU,
        curve=curve,
        exponent=exponent,
        tiling=plan_tiling(size, (layer.input_size,), heights, arithmetic, tuning),
    )
    if curve and curve.odd:
        return dense, Scale.bounded(2.0**-ONE_BITS, np.ones(size))
    low, high = _bounds(weights, scale)
    low = _counted(low + np.minimum(biases, 0), unit) - _MARGIN
    high = _counted(high + np.maximum(biases, 0), unit) + _MARGIN
    usual = _counted(np.sqrt(weights**2 @ scale.usual**2), unit) * (0.7 if dense.relu or curve else 1)
    return dense, Scale(unit, low * (not dense.relu), high, usual, scale.shifted, loose=True)


def _by_importance(unit: Floats, following: Layer) -> Floats:
    """Coarsens the rows that the next layer barely uses, so that they never set a block's shift."""
    strength = np.abs(_input_weights(following)).max(axis=0)
    used = strength > 0
    even = np.divide(_middle(unit * strength), strength, out=np.zeros(len(unit)), where=used)
    result: Floats = np.maximum(unit, even) * used
    return result


def _gru(label: str, layer: GRU, scale: Scale, tuning: Tuning) -> tuple[FixedGru, Scale]:
    size, curve = layer.output_size, fit_curve(layer.activation, tuning.curve_degree)
    excess = max(0, int(np.frexp(np.abs(layer.initial_hidden_state).max())[1]) - 1)
    memory_unit = 2.0 ** (excess - ONE_BITS)
    order, factor = np.arange(3 * size).reshape(3, size).T.ravel(), np.tile([0.5, -0.5, 1], size)
    driven = (_input_weights(layer) * scale.unit)[order] * factor[:, None]
    recalled = layer.weights_hidden[order] * factor[:, None] * memory_unit
    biases_input, biases = layer.biases_input[order] * factor, layer.biases_hidden[order] * factor
    is_gate = factor != 1
    finest = _finest_units(driven, scale, _steady_reach(layer)[order] * np.abs(factor))
    unit, exponent = _curve_unit(curve, max(finest.max(), np.abs(recalled).max() * 2**32 / (_FULL - _MARGIN)))
    sums = GruSums(
        label=label,
        size=size,
        weights_hidden=_integers(recalled * 2**32, unit),
        biases=_integers(biases + biases_input * is_gate, unit),
        weights_input=_integers(driven * 2**32, unit),
        candidate_biases=_integers(biases_input[~is_gate], unit),
        tiling=plan_tiling(3 * size, (size, layer.input_size), _GRU_HEIGHTS, INTEGERS, tuning),
    )
    gru = FixedGru(
        label=label,
        size=size,
        sums=sums,
        initial=_integers(layer.initial_hidden_state.astype(np.float64), memory_unit),
        excess=min(excess, 31),
        curve=curve,
        shifted=scale.shifted,
        exponent=exponent,
    )
    return gru, Scale.bounded(memory_unit, _memory_reach(layer))
