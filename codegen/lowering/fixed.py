"""Lowers steps to 32-bit block floating point: float accuracy at one cycle for a multiply-add.

Every scale comes from the weights alone. It needs no calibration data, and no sum can overflow.
"""

from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from codegen.lowering import scales
from codegen.lowering.between import between
from codegen.lowering.curves import ONE_BITS, fit_curve
from codegen.lowering.fixed_ops import Dequantise, FixedDense, FixedGru, GruSums, Normalise, Quantise
from codegen.lowering.ops import Guard, Op
from codegen.lowering.scales import FULL, MARGIN, Scale, counted, input_weights, integers
from codegen.lowering.steps import Step, fused
from codegen.lowering.tiling import INTEGERS, Tuning, plan_tiling
from codegen.model import GRU, Activation, Dense, Layer, Rescale
from codegen.model.algebra import fold_forward

_TOLERATED_IMBALANCE = 8
_PLAIN_HEIGHTS, _CURVE_HEIGHTS, _GRU_HEIGHTS = (1, 2, 3, 4, 5, 6, 7), (1, 2, 3, 4, 5, 6), (3, 6)


def lower_fixed(steps: list[Step], tuning: Tuning, noise: float) -> list[Op]:
    """Normalises a layer's input only where its relative rounding noise would otherwise pass `noise`."""
    ops: list[Op] = []
    again = partial(lower_fixed, tuning=tuning, noise=noise)
    for is_matrix, run in groupby(_balanced(steps), lambda step: step.is_matrix):
        if is_matrix:
            ops += _matrices(list(run), tuning, noise)
        else:
            ops += [op for step in run for op in between(step, tuning, again)]
    return ops


def _balanced(steps: list[Step]) -> list[Step]:
    """Scales each float input by its largest weight, or millimetres would take all the bits from radians."""
    result: list[Step] = []
    for step in steps:
        if isinstance(step.layer, Dense | GRU) and not (result and result[-1].is_matrix):
            strength = np.abs(input_weights(step.layer)).max(axis=0)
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
    floor = int(np.clip(126 + scales.floor_bits(first, np.full(size, 1 / FULL)), 31, 254))
    ops: list[Op] = [
        Guard(label=steps[0].label, size=size, tuning=tuning),
        Quantise(label=steps[0].label, size=size, tuning=tuning, floor=floor),
    ]
    scale = Scale.full(np.full(size, 2.0 ** (floor - 157)), signed=True)
    for (label, layer), following in zip(steps, [*(step.layer for step in steps[1:]), None], strict=True):
        # A GRU remembers its rounding, so it always gets every bit.
        if scale.loose and (isinstance(layer, GRU) or scales.rounding_noise(layer, scale) >= noise):
            before, headroom = ops.pop(), int(np.clip(-scales.floor_bits(layer, scale.unit), 0, 64))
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


def _dense(
    label: str, layer: Dense, scale: Scale, following: Layer | None, tuning: Tuning
) -> tuple[FixedDense, Scale]:
    size = layer.output_size
    weights, biases = input_weights(layer) * scale.unit, layer.biases.astype(np.float64)
    unit = scales.finest_units(weights, scale, np.abs(biases))
    heights: tuple[int, ...] = _PLAIN_HEIGHTS
    curve, exponent, arithmetic = None, 0, INTEGERS
    leak = layer.alpha if layer.activation is Activation.LEAKY_RELU else None
    if layer.activation not in (Activation.IDENTITY, Activation.RELU, Activation.LEAKY_RELU):
        curve = fit_curve(layer.activation, tuning.curve_degree, layer.alpha)
        shared, exponent = scales.curve_unit(curve, unit.max())
        unit, heights = np.full(size, shared), _CURVE_HEIGHTS
        arithmetic = INTEGERS._replace(row_bytes=curve.code_bytes + 6)
    elif following is not None:
        unit = scales.by_importance(unit, following)
    if leak is not None:
        arithmetic = INTEGERS._replace(row_bytes=24)
    dense = FixedDense(
        label=label,
        size=size,
        weights=integers(weights * 2**32, unit[:, None]),
        biases=integers(biases, unit),
        shifted=scale.shifted,
        relu=layer.activation is Activation.RELU,
        leak=leak,
        curve=curve,
        exponent=exponent,
        tiling=plan_tiling(size, (layer.input_size,), heights, arithmetic, tuning),
    )
    if curve and curve.odd:
        return dense, Scale.bounded(2.0**-ONE_BITS, np.ones(size))
    low, high = scales.bounds(weights, scale)
    low = counted(low + np.minimum(biases, 0), unit) - MARGIN
    high = counted(high + np.maximum(biases, 0), unit) + MARGIN
    bends = layer.activation is not Activation.IDENTITY
    usual = counted(np.sqrt(weights**2 @ scale.usual**2), unit) * (0.7 if bends else 1)
    if layer.alpha is not None:  # the negative side is no steeper than alpha
        low = np.maximum(low * layer.alpha - MARGIN, -FULL)
    return dense, Scale(unit, low * (not dense.relu), high, usual, scale.shifted, loose=True)


def _gru(label: str, layer: GRU, scale: Scale, tuning: Tuning) -> tuple[FixedGru, Scale]:
    size, curve = layer.output_size, fit_curve(layer.activation, tuning.curve_degree)
    excess = max(0, int(np.frexp(np.abs(layer.initial_hidden_state).max())[1]) - 1)
    memory_unit = 2.0 ** (excess - ONE_BITS)
    order, factor = np.arange(3 * size).reshape(3, size).T.ravel(), np.tile([0.5, -0.5, 1], size)
    driven = (input_weights(layer) * scale.unit)[order] * factor[:, None]
    recalled = layer.weights_hidden[order] * factor[:, None] * memory_unit
    biases_input, biases = layer.biases_input[order] * factor, layer.biases_hidden[order] * factor
    is_gate = factor != 1
    finest = scales.finest_units(driven, scale, scales.steady_reach(layer)[order] * np.abs(factor))
    unit, exponent = scales.curve_unit(
        curve, max(finest.max(), np.abs(recalled).max() * 2**32 / (FULL - MARGIN))
    )
    sums = GruSums(
        label=label,
        size=size,
        weights_hidden=integers(recalled * 2**32, unit),
        biases=integers(biases + biases_input * is_gate, unit),
        weights_input=integers(driven * 2**32, unit),
        candidate_biases=integers(biases_input[~is_gate], unit),
        tiling=plan_tiling(3 * size, (size, layer.input_size), _GRU_HEIGHTS, INTEGERS, tuning),
    )
    gru = FixedGru(
        label=label,
        size=size,
        sums=sums,
        initial=integers(layer.initial_hidden_state.astype(np.float64), memory_unit),
        excess=min(excess, 31),
        curve=curve,
        shifted=scale.shifted,
        exponent=exponent,
    )
    return gru, Scale.bounded(memory_unit, scales.memory_reach(layer))
