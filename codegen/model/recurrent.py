"""The layers that remember."""

from dataclasses import dataclass

import numpy as np

from codegen.model.activations import Activation
from codegen.model.arrays import Floats, FloatType
from codegen.model.layers import Layer, linear


@dataclass(frozen=True, eq=False)
class GRU(Layer):
    """Rows come in three blocks: reset gate, update gate, candidate. `fast` uses FAST_TANH throughout."""

    weights_input: Floats
    biases_input: Floats
    weights_hidden: Floats
    biases_hidden: Floats
    initial_hidden_state: Floats
    fast: bool = False

    def __post_init__(self) -> None:
        self._check("initial_hidden_state", None)
        rows = 3 * self.output_size
        self._check("weights_input", rows, None)
        self._check("biases_input", rows)
        self._check("weights_hidden", rows, self.output_size)
        self._check("biases_hidden", rows)

    def __str__(self) -> str:
        return "gru fast" if self.fast else "gru"

    @property
    def input_size(self) -> int:
        return int(self.weights_input.shape[1])

    @property
    def output_size(self) -> int:
        return len(self.initial_hidden_state)

    @property
    def activation(self) -> Activation:
        return Activation.FAST_TANH if self.fast else Activation.TANH

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        size, tanh = self.output_size, self.activation
        weights, biases = self.weights_hidden.T.astype(dtype), self.biases_hidden.astype(dtype)
        hidden = np.tile(self.initial_hidden_state.astype(dtype), (x.shape[1], 1))
        states = np.empty((*x.shape[:2], size), dtype)
        for step, driven in enumerate(linear(x, self.weights_input, self.biases_input, dtype)):
            recalled = hidden @ weights + biases
            gates = 0.5 + 0.5 * tanh((driven[:, :-size] + recalled[:, :-size]) / 2)
            reset, update = gates[:, :size], gates[:, size:]
            candidate = tanh(driven[:, -size:] + reset * recalled[:, -size:])
            hidden = states[step] = (1 - update) * candidate + update * hidden
        return states


@dataclass(frozen=True, eq=False)
class LSTM(Layer):
    """Rows come in four blocks, as in PyTorch: input gate, forget gate, candidate, output gate."""

    weights_input: Floats
    biases_input: Floats
    weights_hidden: Floats
    biases_hidden: Floats
    initial_hidden_state: Floats
    initial_cell_state: Floats

    def __post_init__(self) -> None:
        self._check("initial_hidden_state", None)
        self._check("initial_cell_state", self.output_size)
        rows = 4 * self.output_size
        self._check("weights_input", rows, None)
        self._check("biases_input", rows)
        self._check("weights_hidden", rows, self.output_size)
        self._check("biases_hidden", rows)

    def __str__(self) -> str:
        return "lstm"

    @property
    def input_size(self) -> int:
        return int(self.weights_input.shape[1])

    @property
    def output_size(self) -> int:
        return len(self.initial_hidden_state)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        weights, biases = self.weights_hidden.T.astype(dtype), self.biases_hidden.astype(dtype)
        hidden, cell = self.initial_hidden_state.astype(dtype), self.initial_cell_state.astype(dtype)
        states, sigmoid = np.empty((*x.shape[:2], self.output_size), dtype), Activation.SIGMOID
        for step, driven in enumerate(linear(x, self.weights_input, self.biases_input, dtype)):
            admit, keep, candidate, show = np.split(driven + hidden @ weights + biases, 4, axis=-1)
            cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
            hidden = states[step] = sigmoid(show) * np.tanh(cell)
        return states
