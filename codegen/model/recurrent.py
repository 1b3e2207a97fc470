"""The layers that remember."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from codegen.model.activations import Activation
from codegen.model.arrays import Floats, FloatType
from codegen.model.layers import Remembering, linear


@dataclass(frozen=True, eq=False)
class Recurrent(Remembering):
    weights_input: Floats
    biases_input: Floats
    weights_hidden: Floats
    biases_hidden: Floats
    initial_hidden_state: Floats

    @abstractmethod
    def advance(self, driven: Floats, recalled: Floats, memory: list[Floats]) -> list[Floats]:
        """The next memory, hidden state first, from the sums over the input and over the hidden state."""

    @property
    def input_size(self) -> int:
        return int(self.weights_input.shape[1])

    @property
    def output_size(self) -> int:
        return len(self.initial_hidden_state)

    @property
    def memory(self) -> Floats:
        return np.concatenate([a for name, a in self.parameters.items() if name.startswith("initial_")])

    def resume(self, x: Floats, memory: Floats, dtype: FloatType) -> tuple[Floats, Floats]:
        weights, biases = self.weights_hidden.T.astype(dtype), self.biases_hidden.astype(dtype)
        size = self.output_size
        parts = [memory[..., first : first + size] for first in range(0, memory.shape[-1], size)]
        states = np.empty((*x.shape[:2], size), dtype)
        for index, driven in enumerate(linear(x, self.weights_input, self.biases_input, dtype)):
            parts = self.advance(driven, parts[0] @ weights + biases, parts)
            states[index] = parts[0]
        return states, np.hstack(parts)

    def _check_gates(self, gates: int) -> None:
        self._check("initial_hidden_state", None)
        rows = gates * self.output_size
        self._check("weights_input", rows, None)
        self._check("biases_input", rows)
        self._check("weights_hidden", rows, self.output_size)
        self._check("biases_hidden", rows)


@dataclass(frozen=True, eq=False)
class GRU(Recurrent):
    """Rows come in three blocks: reset gate, update gate, candidate. `fast` uses FAST_TANH throughout."""

    fast: bool = False

    def __post_init__(self) -> None:
        self._check_gates(3)

    def __str__(self) -> str:
        return "gru fast" if self.fast else "gru"

    @property
    def activation(self) -> Activation:
        return Activation.FAST_TANH if self.fast else Activation.TANH

    def advance(self, driven: Floats, recalled: Floats, memory: list[Floats]) -> list[Floats]:
        size, tanh = self.output_size, self.activation
        gates = 0.5 + 0.5 * tanh((driven[..., :-size] + recalled[..., :-size]) / 2)
        reset, update = gates[..., :size], gates[..., size:]
        candidate = tanh(driven[..., -size:] + reset * recalled[..., -size:])
        return [(1 - update) * candidate + update * memory[0]]


@dataclass(frozen=True, eq=False)
class LSTM(Recurrent):
    """Rows come in four blocks, as in PyTorch: input gate, forget gate, candidate, output gate."""

    initial_cell_state: Floats

    def __post_init__(self) -> None:
        self._check_gates(4)
        self._check("initial_cell_state", self.output_size)

    def __str__(self) -> str:
        return "lstm"

    def advance(self, driven: Floats, recalled: Floats, memory: list[Floats]) -> list[Floats]:
        sums, size = driven + recalled, self.output_size
        admit, keep, candidate, show = (sums[..., gate * size : (gate + 1) * size] for gate in range(4))
        sigmoid = Activation.SIGMOID
        cell = sigmoid(keep) * memory[1] + sigmoid(admit) * np.tanh(candidate)
        return [sigmoid(show) * np.tanh(cell), cell]
