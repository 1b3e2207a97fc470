"""The calls for layers that take integers and give integers, and the scales of their results."""

import math
from dataclasses import replace

import numpy as np

from codegen.lowering import scales
from codegen.lowering.curves import ODD, ONE_BITS, Curve, fit_curve, fit_lines, unfolded
from codegen.lowering.elementwise import FixedCombine, FixedMap
from codegen.lowering.fixed_ops import Activating, FixedDense, FixedGru, GruSums, Narrow, Quantise, ShiftLeft
from codegen.lowering.ops import Op, Repeat
from codegen.lowering.products import FULL, HALVES, OVERLAPPING_BYTES, PAIRS, WORDS
from codegen.lowering.scales import Scale, counted, input_weights, integers
from codegen.lowering.sparse import sparse
from codegen.lowering.tiling import Tuning, plan_tiling
from codegen.lowering.windows import Pooling, doubled, in_pairs, on_each_window, padding, pooled
from codegen.model import GRU, Activate, Activation, Convolution, Dense, Layer, Pool, Rescale, Window
from codegen.model.arrays import Floats
from codegen.targets import Family

_GRU_HEIGHTS, _GRU_ROW_BYTES = (3, 6), 2
_MOST_ROWS_IN_HALVES, _MOST_INPUTS_IN_HALVES, _MOST_SLACK_IN_HALVES = 6, 4096, 2048
_WIDEST_MEMORY_IN_HALVES = 64  # a wider one would leave the weights fewer bits than pairs do
_WORTH_OF_REPEATED_CODE = 8  # the same for any number of windows, so that code does not grow with it
_STRAIGHT = (Activation.IDENTITY, Activation.RELU, Activation.LEAKY_RELU)


class IntegerCalls:
    """Adds calls to `ops`. One may change the call before it, to measure or to narrow what that stores."""

    def __init__(self, tuning: Tuning, noise: float, slack: float) -> None:
        self.tuning, self.noise, self.slack = tuning, noise, slack
        self.product = WORDS  # of the layer at hand
        self.ops: list[Op | Repeat] = []

    def matrix(self, label: str, layer: Layer, scale: Scale, following: Layer | None) -> Scale:
        matrix, window = (layer.dense, layer.window) if isinstance(layer, Convolution) else (layer, None)
        scale = scale.repeated(matrix.input_size)
        if self._suits_halves(layer, scale):
            self.product, scale = HALVES, self._coarser(scale)
        elif scale.loose and self._needs_normalising(matrix, scale):
            scale = self.normalise(matrix, scale, layer.input_size)
        if isinstance(matrix, GRU):
            return self._gru(label, matrix, scale)
        assert isinstance(matrix, Dense)
        return self._dense(label, matrix, scale, following, window)

    def _needs_normalising(self, matrix: Layer, scale: Scale) -> bool:
        if isinstance(matrix, GRU):  # it remembers its rounding
            return True
        if not self.product.is_narrow:
            return scales.rounding_noise(matrix, scale) >= self.noise
        # Only a matrix can narrow its own results, and so save a pass.
        return not (self.ops and isinstance(self.ops[-1], FixedDense) and scales.slack(scale) < self.slack)

    def _suits_halves(self, layer: Layer, scale: Scale) -> bool:
        if self.product is not PAIRS or not self.tuning.family.has_assembly or not isinstance(layer, Dense):
            return False
        match self.ops[-1:]:
            case [FixedDense(relu=True)] if scales.slack(scale) < _MOST_SLACK_IN_HALVES:
                widest = _MOST_INPUTS_IN_HALVES
            case [FixedGru()]:
                widest = _WIDEST_MEMORY_IN_HALVES
            case _:
                return False
        return layer.output_size <= _MOST_ROWS_IN_HALVES and layer.input_size <= widest

    def _coarser(self, scale: Scale) -> Scale:
        """A ReLU drops bits for nothing. They leave the next weights room in a sum."""
        if not isinstance(last := self.last, FixedDense):
            return scale
        self.last = replace(last, coarser=(bits := max(last.size.bit_length() - 3, 0)))
        return scale.coarser(bits)

    def map(
        self, label: str, rescale: Rescale, activate: Activate, scale: Scale, following: Layer | None
    ) -> Scale:
        size = rescale.input_size
        scale = scale.repeated(size)
        factor, offset = rescale.scale * scale.unit, rescale.offset.astype(np.float64)
        ends = factor * scale.low, factor * scale.high
        low, high = np.minimum(*ends), np.maximum(*ends)
        low, high = low + offset.clip(max=0), high + offset.clip(min=0)
        unit, exponent = scales.unit_of_terms(np.maximum(-low, high), np.abs(factor)), 0
        if (
            curve := None
            if activate.activation in _STRAIGHT
            else self.curve(activate.activation, activate.alpha)
        ):
            shared, exponent = scales.curve_unit(curve, float(unit.max()))
            unit = np.full(size, shared)
        elif following:
            unit = scales.by_importance(unit, following)
        op = FixedMap(
            label=label,
            size=size,
            columns=np.column_stack([integers(factor * 2**32, unit), integers(offset, unit)]),
            shifted=scale.shifted,
            relu=activate.activation is Activation.RELU,
            leak=activate.alpha if activate.activation is Activation.LEAKY_RELU else None,
            curve=curve,
            exponent=exponent,
        )
        self.ops.append(op)
        return _activated(op, activate, unit, (low, high, np.abs(factor) * scale.usual), WORDS.margin)

    @property
    def last(self) -> Op:
        """The latest call, which may lie in a loop."""
        return self.ops[-1].ops[-1] if isinstance(self.ops[-1], Repeat) else self.ops[-1]

    @last.setter
    def last(self, op: Op) -> None:
        before = self.ops[-1]
        self.ops[-1] = Repeat(before.axes, (*before.ops[:-1], op)) if isinstance(before, Repeat) else op

    def pool(self, label: str, layer: Pool) -> None:
        last, takes_relu = self.last if self.ops else None, False
        if layer.operation == "max" and isinstance(last, FixedDense) and last.relu:
            self.last, takes_relu = replace(last, relu=False), True
        self.ops.append(pooled(label, layer, "fixed", self.tuning, takes_relu))

    def normalise(self, layer: Layer, scale: Scale, size: int) -> Scale:
        assert isinstance(self.last, Activating | FixedCombine | Pooling)
        self.last, label = replace(self.last, returns="magnitude"), self.last.label
        most = Narrow.furthest if self.product.is_narrow else 64
        headroom = int(np.clip(-scales.floor_bits(layer, scale.unit), 0, most))
        self.ops.append(
            ShiftLeft(label=label, size=size, tuning=self.tuning, shifted=scale.shifted, headroom=headroom)
        )
        return Scale.full(scale.unit / 2.0**headroom, signed=bool(scale.low.any()))

    def _narrow(self, label: str, size: int, gain: float) -> Narrow:
        return Narrow(label=label, size=size, tuning=self.tuning, multiplier=round(gain * 2**32))

    def _scale_input(self, label: str, gain: float, size: int) -> None:
        if not self.product.is_narrow:
            return
        before, narrow = self.ops[-1] if self.ops else None, self._narrow(label, size, gain)
        if isinstance(before, ShiftLeft):
            self.ops[-1] = replace(
                narrow, label=before.label, headroom=before.headroom, shifted=before.shifted
            )
        elif isinstance(before, Quantise | FixedDense) and self.tuning.family.has_assembly:
            self.ops[-1] = replace(before, narrow=narrow)
        else:
            self.ops.append(narrow)

    def _multiply(self, dense: FixedDense, gain: float, window: Window | None) -> None:
        if window is None:
            self._scale_input(dense.label, gain, dense.inputs)
            before = self.ops[-1] if self.ops else None
            if isinstance(before, FixedDense) and self.tuning.family is Family.DSP:
                self.ops[-1:] = sparse(before, dense, self.tuning)
            else:
                self.ops.append(dense)
            return
        each: list[Op] = [dense]
        if self.product.is_narrow:
            if not in_pairs(window) and in_pairs(
                padded := Window(window.padded, window.kernel, window.stride)
            ):
                self.ops += padding(dense.label, window, "fixed", self.tuning)
                window = padded
            if paired := in_pairs(window):
                self._scale_input(dense.label, gain, math.prod(window.image))
                window = paired
            else:
                each = [self._narrow(dense.label, dense.inputs, gain), dense]
        self.ops += on_each_window(window, each, "fixed", self.tuning)

    def curve(self, activation: Activation, alpha: float | None = None) -> Curve:
        error, wanted = self.product.curve_error, self.tuning.curve_degree
        degree = max(wanted, 3) - self.product.curve_degrees_saved
        if activation in ODD and not self.tuning.has_gates:
            if degree == 1:
                return fit_lines(activation, error)
            if wanted < degree and self.tuning.family is Family.DSP:
                return unfolded(activation, error)
        return fit_curve(activation, degree, error, alpha)

    def _dense(
        self, label: str, layer: Dense, scale: Scale, following: Layer | None, window: Window | None
    ) -> Scale:
        size, product = layer.output_size, self.product
        weights, biases = input_weights(layer) * scale.unit, layer.biases.astype(np.float64)
        unit = scales.finest_units(weights, scale, np.abs(biases), product)
        leak = layer.alpha if layer.activation is Activation.LEAKY_RELU else None
        curve = None if layer.activation in _STRAIGHT else self.curve(layer.activation, layer.alpha)
        exponent, gains = 0, None
        if curve and not product.scales_rows:
            shared, exponent = scales.curve_unit(curve, float(unit.max()))
            unit = np.full(size, shared)
        elif following and not curve:
            unit = scales.by_importance(unit, following)
        gain = scales.input_gain(weights, scale, unit, product)
        unit = sum_unit = np.maximum(unit, scales.weight_units(weights / gain, product)) * (unit > 0)
        if curve and product.scales_rows:
            shared, exponent = scales.curve_unit(curve, 2.001 * float(unit.max()))
            gains = np.ceil(unit / shared * 2**16).astype(np.int64)
            unit, sum_unit = np.full(size, shared), gains * shared / 2**16
        price = self.tuning.byte_price / (_WORTH_OF_REPEATED_CODE if window else 1)
        exact = counted(weights / gain * 2.0**product.dropped, sum_unit[:, None])
        # Overlapping bytes cannot hold an exact zero.
        may_double = product.is_narrow and product is not OVERLAPPING_BYTES
        if window and may_double and not in_pairs(window):
            window, exact = doubled(window, exact) or (window, exact)
        dense = FixedDense(
            label=label,
            size=len(exact),
            product=product,
            weights=product.rounded(exact),
            exact_weights=exact,
            biases=np.resize(integers(biases, sum_unit), len(exact)),
            shifted=scale.shifted,
            relu=layer.activation is Activation.RELU,
            leak=leak,
            curve=curve,
            exponent=exponent,
            tuning=self.tuning._replace(byte_price=price),
            gains=None if gains is None else np.resize(gains, len(exact)),
        )
        self._multiply(dense, gain, window)
        low, high = scales.bounds(weights, scale)
        sums = low + np.minimum(biases, 0), high + np.maximum(biases, 0), np.sqrt(weights**2 @ scale.usual**2)
        return _activated(dense, layer, unit, sums, product.margin)

    def _gru(self, label: str, layer: GRU, scale: Scale) -> Scale:
        size, curve, product = layer.output_size, self.curve(layer.activation), self.product
        excess = max(0, int(np.frexp(np.abs(layer.initial_hidden_state).max())[1]) - 1)
        memory_unit = 2.0 ** (excess - ONE_BITS)
        memory = Scale.bounded(memory_unit, scales.memory_reach(layer))
        order, factor = np.arange(3 * size).reshape(3, size).T.ravel(), np.tile([0.5, -0.5, 1], size)
        driven = (input_weights(layer) * scale.unit)[order] * factor[:, None]
        recalled = layer.weights_hidden[order] * factor[:, None] * memory_unit
        biases_input, biases = layer.biases_input[order] * factor, layer.biases_hidden[order] * factor
        is_gate = factor != 1
        finest = np.maximum(
            scales.finest_units(driven, scale, scales.steady_reach(layer)[order] * np.abs(factor), product),
            scales.finest_units(recalled, memory, np.zeros(3 * size), product),
        )
        unit, exponent = scales.curve_unit(curve, float(finest.max()))
        gain = scales.input_gain(driven, scale, np.full(3 * size, unit), product)
        memory_gain = scales.input_gain(recalled, memory, np.full(3 * size, unit), product)
        self._scale_input(label, gain, layer.input_size)
        columns = product.columns(size), product.columns(layer.input_size)
        arithmetic = product.arithmetic._replace(row_bytes=_GRU_ROW_BYTES)
        exact_input, exact_hidden = (
            counted(weights * 2.0**product.dropped, unit)
            for weights in (driven / gain, recalled / memory_gain)
        )
        sums = GruSums(
            label=label,
            size=size,
            product=product,
            weights_hidden=product.rounded(exact_hidden),
            biases=integers(biases + biases_input * is_gate, unit),
            weights_input=product.rounded(exact_input),
            exact_hidden=exact_hidden,
            exact_input=exact_input,
            candidate_biases=integers(biases_input[~is_gate], unit),
            tiling=plan_tiling(3 * size, columns, _GRU_HEIGHTS, arithmetic, self.tuning, GruSums.most_held),
        )
        gru = FixedGru(
            label=label,
            size=size,
            narrow=self._narrow(label, size, memory_gain) if product.is_narrow else None,
            sums=sums,
            initial=integers(layer.initial_hidden_state.astype(np.float64), memory_unit),
            excess=min(excess, 31),
            curve=curve,
            shifted=scale.shifted,
            exponent=exponent,
        )
        self.ops.append(gru)
        return memory


def _activated(
    op: Activating, layer: Dense | Activate, unit: Floats, sums: tuple[Floats, Floats, Floats], margin: float
) -> Scale:
    """`sums` are the lowest, the highest and the usual ones before the activation."""
    if op.curve and op.curve.odd:
        return Scale.bounded(1 / op.curve.one, np.ones(len(unit)))
    low, high, usual = (counted(part, unit) for part in sums)
    low, high = low - margin, high + margin
    if layer.alpha is not None:  # the negative side is no steeper than alpha
        low = np.maximum(low * layer.alpha - margin, -FULL)
    usual = usual if layer.activation is Activation.IDENTITY else 0.7 * usual
    return Scale(unit, np.zeros(len(unit)) if op.relu else low, high, usual, op.shifted, loose=True)
