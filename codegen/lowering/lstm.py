"""An LSTM is one dense tanh layer, of any family, over its input and its hidden state, and then its cells.

A cell has no bound, so it stays a float at every precision.
"""

from dataclasses import dataclass

import numpy as np

from codegen.lowering.ops import Op
from codegen.model import LSTM, Activation, Dense, Graph, GraphBuilder, Layer, Select, State, Value
from codegen.model.arrays import Floats, FloatType


@dataclass(frozen=True, eq=False)
class Cells(Layer):
    """From four gates for each unit, and then the cells, to the next hidden state and the next cells."""

    units: int

    @property
    def input_size(self) -> int:
        return 5 * self.units

    @property
    def output_size(self) -> int:
        return 2 * self.units

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        gates, cell = np.split(x.astype(dtype), [4 * self.units], axis=-1)
        admit, forget, candidate, show = (gates[..., gate::4] for gate in range(4))
        cell = cell + ((1 + admit) * candidate - (1 + forget) * cell) / 2
        return np.concatenate([(1 + show) / 2 * np.tanh(cell), cell], axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class LstmCells(Op):
    template, writes, has_assembly, code_bytes, helpers = "lstm_cells", "real", False, 340, ("tanh",)
    gives_finite = True

    @property
    def units(self) -> int:
        return self.size // 2

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return 4 * self.units, self.units

    def run(self, value: Floats) -> Floats:
        return Cells(self.units).run(value, np.float32)


def spelt_out(layer: LSTM) -> Graph:
    """Each unit gets four neighbouring rows. A gate's row is halved: sigmoid(x) = (1 + tanh(x / 2)) / 2."""
    size, builder = layer.output_size, GraphBuilder(layer.input_size)
    order, factor = np.arange(4 * size).reshape(4, size).T.ravel(), np.tile([0.5, -0.5, 1, 0.5], size)
    weights = np.hstack([layer.weights_input, layer.weights_hidden])[order] * factor[:, None]
    biases = (layer.biases_input.astype(np.float64) + layer.biases_hidden)[order] * factor
    memory, hidden, cells = (
        Value(2 * size),
        Select(2 * size, range(size)),
        Select(2 * size, range(size, 2 * size)),
    )
    gates = builder.add(Dense(weights, biases, Activation.TANH), builder.input, builder.add(hidden, memory))
    following = builder.add(Cells(size), gates, builder.add(cells, memory))
    builder.states.append(State(memory, layer.memory, following))
    return builder.graph(builder.add(hidden, following))
