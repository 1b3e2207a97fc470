"""An LSTM is one dense tanh layer over its input and its hidden state, and then its cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from codegen.lowering.curves import ONE_BITS, Curve, multiply_high
from codegen.lowering.fixed_ops import Block
from codegen.lowering.ops import Array, Op
from codegen.lowering.scales import Scale, curve_unit
from codegen.model import LSTM, Activation, Dense, Graph, GraphBuilder, Layer, State, Value
from codegen.model.arrays import Floats, FloatType

_ONE = 2**ONE_BITS
_LARGEST_HIDDEN = 3.9  # that 32 bits hold


@dataclass(frozen=True, eq=False)
class Cells(Layer):
    """From four gates for each unit to the hidden state. It only marks their place in a graph."""

    initial: Floats

    @property
    def input_size(self) -> int:
        return 4 * len(self.initial)

    @property
    def output_size(self) -> int:
        return len(self.initial)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        raise TypeError("the LSTM itself is the reference")


@dataclass(frozen=True, eq=False, kw_only=True)
class _CellsOp(Op):
    has_assembly, code_bytes = False, 340

    initial: Floats

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (4 * self.size,)


class RealCells(_CellsOp):
    template, writes, helpers, gives_finite = "real_cells", "real", ("tanh",), True

    @property
    def initial_memory(self) -> Array:
        return self.initial.astype(np.float32)

    def run(self, value: tuple[Floats, Floats]) -> Floats:
        gates, cell = value
        admit, forget, candidate, show = (gates[:, gate::4] for gate in range(4))
        cell = cell + ((1 + admit) * candidate - (1 + forget) * cell) / 2
        return np.hstack([(1 + show) / 2 * np.tanh(cell), cell])


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedCells(_CellsOp):
    """A cell has no bound, so it takes two words: a whole number, and a fraction in 2^-29."""

    template, writes, helpers = "fixed_cells", "fixed", ("product", "curve")
    largest = 2**30  # it grows by at most 1 in a step, and a float would stop growing long before

    curve: Curve

    @property
    def kernel(self) -> str:
        return f"cells_{self.size}_{self.curve.table_name}"

    @property
    def tables(self) -> dict[str, Array]:
        return self.curve.tables

    @property
    def to_segments(self) -> tuple[int, int]:
        """The multiplier and the exponent that take a cell, counted in 2^-26, to the curve."""
        unit, exponent = curve_unit(self.curve, 1.001 * 2.0**-25)
        return round(2**6 / unit), exponent

    @property
    def initial_memory(self) -> Array:
        cell = self.initial.astype(np.float64).clip(-self.largest, self.largest)
        counts = np.rint(cell * _ONE).astype(np.int64)
        whole, fraction = np.divmod(counts, _ONE)
        return np.concatenate([whole, fraction])

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, curve=self.curve.reading(tables))

    def run(self, value: tuple[Block, Array]) -> Array:
        (gates, _), (whole, fraction) = value[0], np.split(value[1], 2, axis=1)
        admit, forget, show = (gates[:, gate::4] + _ONE for gate in (0, 1, 3))
        forget = np.maximum(forget, 0)
        change = multiply_high(admit, gates[:, 2::4]) - multiply_high(forget, fraction)
        total: Array = whole * _ONE - (whole * forget >> 1) + fraction + 4 * change
        whole, fraction = np.divmod(total, _ONE)
        multiplier, exponent = map(np.array, self.to_segments)
        bent = self.curve(multiply_high(whole.clip(-16, 15) * 2**26 + (fraction >> 3), multiplier), exponent)
        return np.hstack([4 * multiply_high(show, bent), whole.clip(-self.largest, self.largest), fraction])


def hidden_scale(initial: Floats) -> Scale | None:
    """Of a hidden state that starts so, if integers can hold it. Two curves' errors may take it past 1."""
    reach = max(float(np.abs(initial).max()), 1.002)
    return Scale.bounded(1 / _ONE, np.full(len(initial), reach)) if reach < _LARGEST_HIDDEN else None


def spelt_out(layer: LSTM) -> Graph:
    """Each unit gets four neighbouring rows. A gate's row is halved: sigmoid(x) = (1 + tanh(x / 2)) / 2."""
    size, builder = layer.output_size, GraphBuilder(layer.input_size)
    order, factor = np.arange(4 * size).reshape(4, size).T.ravel(), np.tile([0.5, -0.5, 1, 0.5], size)
    joined = np.hstack([layer.weights_input, layer.weights_hidden])
    weights = joined[order] * factor[:, None]
    biases = (layer.biases_input.astype(np.float64) + layer.biases_hidden)[order] * factor
    gates = builder.add(Dense(weights, biases, Activation.TANH), builder.input, hidden := Value(size))
    following = builder.add(Cells(layer.initial_cell_state), gates)
    builder.states.append(State(hidden, layer.initial_hidden_state, following))
    return builder.graph(following)
