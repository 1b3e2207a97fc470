"""What a node does to the signals that reach it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats.onnx import operators
from codegen.formats.onnx.evaluator import Operation
from codegen.formats.onnx.graph import CUTS, MOVES, RECURRENT, Array, described
from codegen.formats.onnx.operators import Attributes
from codegen.formats.onnx.signals import Flow, Signal
from codegen.model import Dense, Layer, LayerNorm, Rescale

Arguments = Sequence[Array | Flow | None]
Shape = tuple[int, ...]

_MIXES_ROWS = "it does not treat each observation of the batch alike and alone"


class Loop(NamedTuple):
    """A recurrent node's state: the ids that it reads from inputs, and those of their next values."""

    reads: Array
    writes: Array


class SymbolicInterpreter:
    def __init__(self, name: str, shape: Shape, batch: int) -> None:
        self.batch = batch
        limits.require(self.batch, limits.BATCH, "rows in a batch")
        self.signals: list[Signal] = []
        self.loops: dict[Signal, list[Loop]] = {}
        self._origin = f"the input {quoted(name)}"
        self.observation = self._laid_out(self._signal(math.prod(shape) // self.batch), shape)

    def other_input(self, name: str, shape: Shape) -> Flow:
        """Where its batch lies is unknown, and only matters to a recurrent node."""
        self._origin = f"the input {quoted(name)}"
        signal = self._signal(math.prod(shape))
        return Flow(signal.ids(np.array(0), np.arange(signal.size)).reshape(shape))

    def of(
        self, operation: Operation, given: Attributes, arguments: Arguments, shapes: list[Shape]
    ) -> list[Flow]:
        operator, self._origin = operation.node.op_type, described(operation.node)
        if operator in (*MOVES, *CUTS):
            return self._moved(operation, arguments)
        if operator in RECURRENT:
            return self._recurrent(operator, given, arguments, shapes, operation.node.output)
        if operator in operators.ELEMENTWISE:
            return [self._elementwise(operator, given, arguments, shapes[0])]
        if operator in ("Gemm", "MatMul"):
            return [self._dense(given, arguments)]
        flow, constants = arguments[0], _constants(arguments[1:] if operator != "CastLike" else [])
        assert isinstance(flow, Flow)
        if len(shapes) > 1:
            raise CodegenError("only its first output is supported; export the model in eval mode")
        match operator:
            case "Cast" | "CastLike":
                if given.get("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE):
                    raise CodegenError("only a cast to float32 or float64 is supported")
                return [flow]
            case "ReduceMean":
                return [self._mean(flow, shapes[0])]
            case "LayerNormalization":
                return [self._layer_norm(given, flow, constants)]
        return [self._batch_norm(given, flow, constants)]

    def whole(self, flow: Flow) -> Signal:
        """The signal that a tensor holds. Part of a dense layer's result is a smaller dense layer."""
        numbers, cut = flow.numbers, f"{flow.cut_by} " if flow.cut_by else "it "
        if not numbers.size or (numbers != numbers.flat[0]).any():
            raise CodegenError(
                f"{cut}joins several values or none, and only one chain of layers is supported"
            )
        signal = self.signals[int(numbers.flat[0])]
        if signal.number and not signal.parents:
            raise CodegenError(
                f"it takes {signal.origin} beside the observation. Only the state of a GRU or LSTM node may"
                " be another input: make the observations one, and use nn.GRU or nn.LSTM, not a cell"
            )
        places = self._each(flow, flow.places)
        if np.array_equal(places, np.arange(signal.size)):
            return signal
        if not isinstance(dense := signal.layer, Dense):
            raise CodegenError(
                f"{cut}picks or reorders values, which is only supported right after a linear layer"
            )
        limits.require(len(places) * dense.input_size, limits.PARAMETERS, "parameters")
        return self._layer(Dense(dense.weights[places], dense.biases[places]), *signal.parents)

    def _signal(
        self,
        size: int,
        *parents: Signal,
        layer: Layer | None = None,
        formula: Callable[..., Array] | None = None,
    ) -> Signal:
        self.signals.append(Signal(len(self.signals), size, self._origin, parents, layer, formula))
        return self.signals[-1]

    def _layer(self, layer: Layer, *parents: Signal) -> Signal:
        if layer.input_size != parents[0].size:
            raise CodegenError(
                f"it takes {layer.input_size} values at a time, but each observation gives {parents[0].size}"
            )
        return self._signal(layer.output_size, *parents, layer=layer)

    def _laid_out(self, signal: Signal, shape: Shape) -> Flow:
        if math.prod(shape) != self.batch * signal.size:
            raise CodegenError(_MIXES_ROWS)
        return Flow(signal.ids(np.arange(self.batch)[:, None], np.arange(signal.size)).reshape(shape))

    def _each(self, flow: Flow, values: Array) -> Array:
        """The vector that a constant, broadcast over a tensor, gives each observation."""
        try:
            spread = np.broadcast_to(values, flow.ids.shape)
        except ValueError:
            raise CodegenError(
                f"a constant of {list(values.shape)} does not fit {list(flow.ids.shape)}"
            ) from None
        if (vector := flow.by_row(spread, self.batch)) is None:
            raise CodegenError(_MIXES_ROWS)
        return vector

    def _rows(self, flow: Flow) -> Signal:
        """For a node that works along the last axis, which must hold one observation's whole vector."""
        signal = self.whole(flow)
        if flow.ids.shape[-1:] != (signal.size,):
            raise CodegenError(
                f"it takes {list(flow.ids.shape)} in pieces, as a sequence; export one step of the policy"
            )
        if (flow.rows.reshape(self.batch, -1) != np.arange(self.batch)[:, None]).any():
            raise CodegenError(_MIXES_ROWS)
        return signal

    def _moved(self, operation: Operation, arguments: Arguments) -> list[Flow]:
        operator = operation.node.op_type
        flows = [a for a in (arguments if operator == "Concat" else arguments[:1]) if isinstance(a, Flow)]
        if operator == "Concat" and len(flows) < len(arguments):
            raise CodegenError("it joins values with constants, and only one chain of layers is supported")
        constants = _constants(arguments[len(flows) :])
        cut_by = flows[0].cut_by if operator in MOVES and operator != "Expand" else self._origin
        return [Flow(ids, cut_by) for ids in operation.run([*(flow.ids for flow in flows), *constants])]

    def _elementwise(self, operator: str, given: Attributes, arguments: Arguments, shape: Shape) -> Flow:
        flows = [argument for argument in arguments if isinstance(argument, Flow)]
        parents = [self.whole(flow) for flow in flows]
        widest = max(flows, key=lambda flow: flow.ids.size)
        if widest.ids.size != math.prod(shape):
            raise CodegenError("it repeats values by broadcasting, which is not supported")
        result, size = Flow(widest.ids.reshape(shape)), widest.ids.size // self.batch
        if any((flow.rows != result.rows).any() for flow in flows):
            raise CodegenError(_MIXES_ROWS)
        operands = [self._each(result, a) if isinstance(a, np.ndarray) else None for a in arguments]
        if len(flows) == 1 and (layer := operators.elementwise(operator, given, operands, size)):
            return result.of(self._layer(layer, *parents))
        if operator not in operators.FORMULAS:
            raise CodegenError("it is only supported between one value and a constant")

        def formula(*vectors: Array) -> Array:
            left = iter(vectors)
            return operators.FORMULAS[operator](*(next(left) if a is None else a for a in operands))

        return result.of(self._signal(size, *parents, formula=formula))

    def _dense(self, given: Attributes, arguments: Arguments) -> Flow:
        """A @ B + C, with the signal on either side."""
        on_left = isinstance(arguments[0], Flow)
        flow, (matrix, *rest) = arguments[not on_left], _constants([arguments[on_left], *arguments[2:]])
        if not isinstance(flow, Flow) or matrix is None or matrix.ndim != 2:
            raise CodegenError("its weights must be one constant matrix")
        turn_a, turn_b = bool(given.get("transA")), bool(given.get("transB"))
        turn_flow, turn_matrix = (turn_a, turn_b) if on_left else (turn_b, turn_a)
        # On the right, the signal lies in columns: (W x)' = x' W'.
        if turn_flow == on_left and flow.ids.ndim > 1:
            flow = Flow(flow.ids.swapaxes(-1, -2), flow.cut_by)
        weights = (matrix if turn_matrix == on_left else matrix.T) * given.get("alpha", 1)
        parent, rows = self._rows(flow), (*flow.ids.shape[:-1], len(weights))

        def placed(signal: Signal) -> Flow:
            ids = self._laid_out(signal, rows).ids
            return Flow(ids if on_left or ids.ndim < 2 else ids.swapaxes(-1, -2))

        biases = np.zeros(len(weights))
        if rest and rest[0] is not None:
            biases = self._each(placed(Signal(0, len(weights), "")), rest[0]) * given.get("beta", 1)
        return placed(self._layer(Dense(weights, biases), parent))

    def _mean(self, flow: Flow, shape: Shape) -> Flow:
        if shape != (*flow.ids.shape[:-1], 1):
            raise CodegenError("it is only supported as a part of a layer norm")
        mean = self._signal(1, self._rows(flow), formula=lambda x: x.mean(axis=-1, keepdims=True))
        return self._laid_out(mean, shape)

    def _layer_norm(self, given: Attributes, flow: Flow, constants: list[Array | None]) -> Flow:
        parent = self._rows(flow)
        scale, offset = [*constants, None][:2]
        vectors = [np.zeros(parent.size) if c is None else c.ravel() for c in (scale, offset)]
        if math.prod(flow.ids.shape[given.get("axis", -1) :]) != parent.size:
            raise CodegenError(_MIXES_ROWS)
        return flow.of(self._layer(LayerNorm(vectors[0], vectors[1], given.get("epsilon", 1e-5)), parent))

    def _batch_norm(self, given: Attributes, flow: Flow, constants: list[Array | None]) -> Flow:
        parent = self._rows(flow)
        vectors = [c for c in constants if c is not None and c.shape == (parent.size,)]
        if given.get("training_mode") or flow.ids.ndim != 2 or len(vectors) != 4:
            raise CodegenError("it is only supported on [batch, values] in eval mode")
        scale, offset, mean, variance = vectors
        factor = scale / np.sqrt(variance + given.get("epsilon", 1e-5))
        return flow.of(self._layer(Rescale(factor, offset - mean * factor), parent))

    def _recurrent(
        self,
        operator: str,
        given: Attributes,
        arguments: Arguments,
        shapes: list[Shape],
        outputs: Sequence[str],
    ) -> list[Flow]:
        flow, padded = arguments[0], [*arguments, *[None] * 8]
        states = padded[5 : 7 if operator == "LSTM" else 6]
        layer = operators.recurrent(operator, given, _constants([*padded[1:5], padded[7]]))
        read = [state.ids.ravel() for state in states if isinstance(state, Flow)]
        if not isinstance(flow, Flow) or len(read) < len(states):
            raise CodegenError(
                "its state is no input of the graph, so it would forget at every step;"
                " export one step, with the state as extra inputs and outputs"
            )
        hidden = self._layer(layer, self._rows(flow))
        if flow.ids.shape[bool(given.get("layout"))] != 1:
            raise CodegenError("it takes a sequence; export one step of the policy")
        memory = [hidden, self._signal(hidden.size, hidden)][: len(states)]
        self.loops[hidden] = [
            Loop(ids, self._laid_out(signal, ids.shape).ids) for ids, signal in zip(read, memory, strict=True)
        ]
        named = [signal for signal, name in zip([hidden, *memory], outputs, strict=False) if name]
        return [self._laid_out(signal, shape) for signal, shape in zip(named, shapes, strict=True)]


def _constants(arguments: Arguments) -> list[Array | None]:
    if any(isinstance(argument, Flow) for argument in arguments):
        raise CodegenError("its weights or indices depend on an input, and must be constant")
    return [argument for argument in arguments if not isinstance(argument, Flow)]
