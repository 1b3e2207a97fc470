"""The tensors that a TorchScript module carries from one call to the next."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.tracing import ShapeError, Tensor, Tracer, constant
from codegen.model import GRU, LSTM, Layer, State, Value

_KEEP_STATE = "keep each state in a buffer that forward() overwrites with the layer's new state, unchanged"


class Memory:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._buffers: list[tuple[Value, Tensor, Tensor]] = []  # with its elements, and what they start as
        self._successors: dict[complex, complex] = {}  # of the elements that a GRU or an LSTM keeps itself

    def buffer(self, initial: Tensor) -> Tensor:
        if initial.dtype.kind != "f" or not initial.size:
            raise CodegenError("it changes a tensor that holds no floats, such as a counter")
        elements = self._tracer.tensor(value := Value(initial.size))
        self._buffers.append((value, elements, initial.ravel()))
        return elements.reshape(initial.shape).copy()

    def close(self, finals: Sequence[Tensor]) -> None:
        """Takes what each buffer holds after one call."""
        for (value, elements, initial), final in zip(self._buffers, finals, strict=True):
            if final.size != value.size:
                raise ShapeError("a buffer changes its size")
            expected = [self._successors.get(element) for element in elements.tolist()]
            if not any(expected):
                self._tracer.builder.states.append(State(value, initial, self._tracer.value(final)))
            elif expected != final.ravel().tolist():
                raise CodegenError(f"a recurrent state is changed between steps; {_KEEP_STATE}")

    def gru(self, x: Tensor, hidden: Tensor, *settings: Any) -> tuple[Tensor, ...]:
        return self._stack(x, [hidden], *settings)

    def lstm(self, x: Tensor, states: Sequence[Tensor], *settings: Any) -> tuple[Tensor, ...]:
        return self._stack(x, states, *settings)

    def gru_cell(self, x: Tensor, hidden: Tensor, *weights: Tensor | None) -> Tensor:
        return self._cell(x, [hidden], *weights)[0]

    def lstm_cell(self, x: Tensor, states: Sequence[Tensor], *weights: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(self._cell(x, states, *weights))

    def _stack(self, x: Tensor, states: Sequence[Tensor], *settings: Any) -> tuple[Tensor, ...]:
        weights, has_biases, layers, dropout, training, both_ways, _ = settings
        each = 4 if has_biases else 2
        if both_ways or len(weights) != each * layers or (dropout and training):
            raise CodegenError("it runs both ways, has a projection, or was saved in training mode")
        if x.shape[:-1] != (1, 1):
            raise CodegenError("it takes a sequence or a batch; save a module that takes one step")
        results = []
        for index in range(layers):
            own = weights[each * index : each * (index + 1)]
            results.append(self._cell(x, [state[index] for state in states], *own))
            x = results[-1][0]
        return x[None].copy(), *map(np.stack, zip(*results, strict=True))

    def _cell(self, x: Tensor, states: Sequence[Tensor], *weights: Tensor | None) -> list[Tensor]:
        driven, recalled, *biases = (
            None if each is None else constant(each) for each in (*weights, None, None)
        )
        assert driven is not None and recalled is not None
        offsets = [np.zeros(len(driven)) if each is None else each for each in biases]
        kind: Callable[..., Layer] = GRU if len(states) == 1 else LSTM
        layer = kind(driven, offsets[0], recalled, offsets[1], *map(self._initial, states))
        # An LSTM's cell state stays inside the layer, so no node gives that value.
        results = [self._tracer.apply(layer, x), *(self._tracer.tensor(Value(s.size)) for s in states[1:])]
        for state, result in zip(states, results, strict=True):
            self._successors.update(zip(state.ravel().tolist(), result.tolist(), strict=True))
        return [result.reshape(state.shape) for state, result in zip(states, results, strict=True)]

    def _initial(self, state: Tensor) -> Tensor:
        for _, elements, initial in self._buffers:
            if np.isin(state, elements).all() and not self._successors.keys() & state.ravel().tolist():
                return np.asarray(initial[(state.ravel() - elements[0]).imag.astype(int)])
        raise CodegenError(f"its state is not kept from step to step; {_KEEP_STATE}, or export it to ONNX")
