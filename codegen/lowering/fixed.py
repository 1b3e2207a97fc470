"""Lowers steps to 32-bit block floating point: float accuracy at one cycle for a multiply-add.

Every scale comes from the weights alone. It needs no calibration data, and no sum can overflow.
"""

import math
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from codegen.lowering.curves import GELU_BITS, ONE_BITS, Curve, fit_curve
from codegen.lowering.fixed_ops import (
    Dequantise,
    FixedActivation,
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
_USABLE = _FULL * (1 - 1e-4)  # the rest absorbs the rounding of every product in the widest layer
_ONE_REACH = 1.001 * 2**ONE_BITS
_TOLERATED_IMBALANCE = 8
_DENSE_HEIGHTS, _GRU_HEIGHTS = (4, 5, 6, 7), (3, 6)


class Scale(NamedTuple):
    """What export knows about a block."""

    unit: Floats
    reach: float  # no integer is larger
    shifted: bool  # whether its shift can be other than 0
    loose: bool = False  # whether its integers may be far below their reach


def lower_fixed(steps: list[Step], tuning: Tuning) -> list[Op]:
    ops: list[Op] = []
    for is_matrix, run in groupby(_balanced(steps), lambda step: step.is_matrix):
        if is_matrix:
            ops += _matrices(list(run), tuning)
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


def _matrices(steps: list[Step], tuning: Tuning) -> list[Op]:
    """From floats, through consecutive dense and GRU layers, back to floats."""
    first, size = steps[0].layer, steps[0].layer.input_size
    floor = int(np.clip(126 + _floor_bits(first, np.full(size, 1 / _FULL)), 31, 254))
    ops: list[Op] = [
        Guard(label=steps[0].label, size=size, tuning=tuning),
        Quantise(label=steps[0].label, size=size, tuning=tuning, floor=floor),
    ]
    scale = Scale(np.full(size, 2.0 ** (floor - 157)), _FULL, shifted=True)
    for (label, layer), following in zip(steps, [*(step.layer for step in steps[1:]), None], strict=True):
        if scale.loose:
            headroom = int(np.clip(-_floor_bits(layer, scale.unit), 0, 64))
            size, owner = layer.input_size, ops[-1].label
            ops.append(
                Normalise(label=owner, size=size, tuning=tuning, shifted=scale.shifted, headroom=headroom)
            )
            scale = Scale(scale.unit / 2.0**headroom, _FULL, shifted=True)
        if isinstance(layer, Dense):
            calls, scale = _dense(label, layer, scale, following, tuning)
        else:
            assert isinstance(layer, GRU)
            calls, scale = _gru(label, layer, scale, tuning)
        ops += calls
    units = scale.unit.astype(np.float32)[:, None]
    return [
        *ops,
        Dequantise(label="output", size=len(units), tuning=tuning, columns=units, shifted=scale.shifted),
    ]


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


def _steady_reach(layer: Layer) -> Floats:
    """The most that a GRU's biases and memory can add to each row."""
    assert isinstance(layer, GRU)
    largest = np.maximum(np.abs(layer.initial_hidden_state), 1).astype(np.float64) * 1.001
    reach: Floats = (
        np.abs(layer.weights_hidden) @ largest + np.abs(layer.biases_input) + np.abs(layer.biases_hidden)
    )
    return reach


def _finest_units(weights: Floats, reach: float, steady: Floats) -> Floats:
    """For each row, the smallest unit in which its sum, and each of its weights, fits 32 bits."""
    sizes = np.abs(weights)
    return np.maximum(sizes.sum(axis=1) * reach + steady, sizes.max(axis=1) * 2**32) / _USABLE


def _integers(values: Floats, unit: Floats | float) -> Array:
    return np.rint(np.divide(values, unit, out=np.zeros(values.shape), where=np.not_equal(unit, 0))).astype(
        np.int64
    )


def _curve_unit(curve: Curve, finest: float) -> tuple[float, int]:
    """The unit that all rows share, 2^(exponent - 32) segments, and that exponent."""
    lowest = 0 if curve.odd else 32 - GELU_BITS
    exponent = max(lowest, math.ceil(32 + math.log2(max(finest, 1e-300) / curve.segment)))
    return curve.segment * 2.0 ** (exponent - 32), exponent


def _dense(
    label: str, layer: Dense, scale: Scale, following: Layer | None, tuning: Tuning
) -> tuple[list[Op], Scale]:
    size, weights, biases = (
        layer.output_size,
        _input_weights(layer) * scale.unit,
        layer.biases.astype(np.float64),
    )
    unit = _finest_units(weights, scale.reach, np.abs(biases))
    bends = layer.activation not in (Activation.IDENTITY, Activation.RELU)
    continues = following is not None
    if bends:
        curve = fit_curve(layer.activation, tuning.curve_degree)
        shared, exponent = _curve_unit(curve, unit.max())
        unit = np.full(size, shared)
    elif following is not None:
        unit = _by_importance(unit, following)
    tail: Literal["", "signed", "relu"] = ""
    if not bends:
        tail = "relu" if layer.activation is Activation.RELU else "signed" if continues else ""
    sums = FixedDense(
        label=label,
        size=size,
        weights=_integers(weights * 2**32, unit[:, None]),
        biases=_integers(biases, unit),
        shifted=scale.shifted,
        tail=tail,
        normalised=continues and not bends,
        tiling=plan_tiling(size, (layer.input_size,), _DENSE_HEIGHTS, INTEGERS, tuning),
    )
    loose = Scale(unit, _FULL, scale.shifted, loose=True)
    if not bends:
        return [sums], loose
    activation = FixedActivation(
        label=label,
        size=size,
        tuning=tuning,
        curve=curve,
        shifted=scale.shifted,
        exponent=exponent,
        normalised=continues and not curve.odd,
    )
    return [sums, activation], Scale(np.full(size, 2.0**-ONE_BITS), _ONE_REACH, False) if curve.odd else loose


def _by_importance(unit: Floats, following: Layer) -> Floats:
    """Coarsens the rows that the next layer barely uses, so that they never set a block's shift."""
    strength = np.abs(_input_weights(following)).max(axis=0)
    used = strength > 0
    even = np.divide(_middle(unit * strength), strength, out=np.zeros(len(unit)), where=used)
    return np.maximum(unit, even) * used


def _gru(label: str, layer: GRU, scale: Scale, tuning: Tuning) -> tuple[list[Op], Scale]:
    size, curve = layer.output_size, fit_curve(layer.activation, tuning.curve_degree)
    excess = max(0, int(np.frexp(np.abs(layer.initial_hidden_state).max())[1]) - 1)
    memory_unit = 2.0 ** (excess - ONE_BITS)
    order, factor = np.arange(3 * size).reshape(3, size).T.ravel(), np.tile([0.5, -0.5, 1], size)
    driven = (_input_weights(layer) * scale.unit)[order] * factor[:, None]
    recalled = layer.weights_hidden[order] * factor[:, None] * memory_unit
    biases_input, biases = layer.biases_input[order] * factor, layer.biases_hidden[order] * factor
    is_gate = factor != 1
    finest = _finest_units(driven, scale.reach, _steady_reach(layer)[order] * np.abs(factor))
    unit, exponent = _curve_unit(curve, max(finest.max(), np.abs(recalled).max() * 2**32 / _USABLE))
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
    reach = max(_ONE_REACH, 1.001 * np.abs(gru.initial).max())
    return [gru], Scale(np.full(size, memory_unit), reach, shifted=False)
