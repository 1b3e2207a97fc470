"""An LSTM is one dense tanh layer, of any family, between two calls on floats.

Its cell has no bound, so it stays a float at every precision.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from codegen.lowering.ops import Array, Op
from codegen.lowering.steps import Step
from codegen.model import LSTM, Activation, Dense
from codegen.model.arrays import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class LstmJoin(Op):
    """Puts the hidden state after the input. The memory holds the hidden state, then the cell."""

    template, writes, has_assembly, code_bytes, memory = "lstm_join", "real", False, 60, "lstm_memory"

    initial: Floats

    @property
    def units(self) -> int:
        return len(self.initial) // 2

    @property
    def kernel(self) -> str:
        return f"lstm_join_{self.size - self.units}_{self.units}"

    @property
    def initial_memory(self) -> Array:
        return self.initial

    def run(self, value: tuple[Floats, Floats]) -> Floats:
        inputs, memory = value
        return np.concatenate([inputs, memory[..., : self.units]], axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class LstmCell(Op):
    template, writes, has_assembly, code_bytes, memory = "lstm_cell", "real", False, 340, "lstm_memory"
    helpers = ("tanh",)

    def run(self, value: tuple[Floats, Floats]) -> Floats:
        """Gives the next memory."""
        gates, memory = value
        admit, forget, candidate, show = (gates[..., gate::4] for gate in range(4))
        cell = memory[..., self.size :]
        cell = cell + ((1 + admit) * candidate - (1 + forget) * cell) / 2
        return np.concatenate([(1 + show) / 2 * np.tanh(cell), cell], axis=-1)


def lower_lstm(label: str, layer: LSTM, family: Callable[[list[Step]], list[Op]]) -> list[Op]:
    """Each unit gets four neighbouring rows. A gate's row is halved: sigmoid(x) = (1 + tanh(x / 2)) / 2."""
    size = layer.output_size
    order, factor = np.arange(4 * size).reshape(4, size).T.ravel(), np.tile([0.5, -0.5, 1, 0.5], size)
    weights = np.hstack([layer.weights_input, layer.weights_hidden])[order] * factor[:, None]
    biases = (layer.biases_input.astype(np.float64) + layer.biases_hidden)[order] * factor
    initial = np.concatenate([layer.initial_hidden_state, layer.initial_cell_state]).astype(np.float32)
    return [
        LstmJoin(label=label, size=layer.input_size + size, initial=initial),
        *family([Step(label, Dense(weights, biases, Activation.TANH))]),
        LstmCell(label=label, size=size),
    ]


def run_lstm(join: LstmJoin, following: Iterator[Op], inputs: Floats) -> Floats:
    """Runs the calls up to the cell, one step at a time, and takes them from `following`."""
    matrix = list(takewhile(lambda op: not isinstance(op, LstmCell), following))
    cell = LstmCell(label=join.label, size=join.units)
    memory, states = np.tile(join.initial, (1, inputs.shape[1], 1)), []
    for step in inputs:
        value = join.run((step[None], memory))
        for op in matrix:
            value = op.run(value)
        memory = cell.run((value, memory))
        states.append(memory[..., : join.units])
    return np.concatenate(states)
