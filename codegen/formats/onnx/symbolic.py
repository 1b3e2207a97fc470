"""What a node does to the signals that reach it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats import windows
from codegen.formats.onnx import operators
from codegen.formats.onnx.evaluator import Operation
from codegen.formats.onnx.file import CUTS, MOVES, RECURRENT, Array, described
from codegen.formats.onnx.operators import Attributes
from codegen.formats.onnx.signals import Flow, Signal
from codegen.model import (
    Argmax,
    Combine,
    Convolution,
    Dense,
    L2Norm,
    Layer,
    LayerNorm,
    MultiAgent,
    Pool,
    Rescale,
    Select,
    Softmax,
    Window,
)

Arguments = Sequence[Array | Flow | None]
Shape = tuple[int, ...]

REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", *operators.SUMMARIES)
ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "ArgMax", "LpNormalization", "LayerNormalization")

_MIXES_ROWS = "it does not treat each observation of the batch alike and alone"


class Loop(NamedTuple):
    """A recurrent node's state: the ids that it reads from inputs, and those of their next values."""

    reads: Array
    writes: Array


class SymbolicInterpreter:
    """Signal 0 is the observation, in which its inputs lie end to end."""

    def __init__(self, shapes: dict[str, Shape], batch: int) -> None:
        self.batch = batch
        limits.require(self.batch, limits.BATCH, "rows in a batch")
        self.signals: list[Signal] = []
        self.loops: dict[Signal, list[Loop]] = {}
        self._gathered: dict[bytes, Signal] = {}
        self._origin = "the observation"
        if unlike := [name for name, shape in shapes.items() if batch > 1 and batch not in shape[:2]]:
            raise CodegenError(f"the input {quoted(unlike[0])} has another batch size than the first")
        sizes = [math.prod(shape) // batch for shape in shapes.values()]
        limits.require(sum(sizes), limits.WIDTH, "units in one layer")
        whole = self._laid_out(self._signal(sum(sizes)), (batch, sum(sizes))).ids
        spans = zip(shapes.items(), np.split(whole, np.cumsum(sizes), axis=1), strict=False)
        self.observations = {name: Flow(ids.reshape(shape)) for (name, shape), ids in spans}

    def cell_state(self, name: str, shape: Shape) -> Flow:
        self._origin = f"the input {quoted(name)}"
        return self._laid_out(self._signal(math.prod(shape) // self.batch), shape)

    def other_input(self, name: str, shape: Shape) -> Flow:
        """Where its batch lies is unknown, and only matters to a recurrent node."""
        self._origin = f"the input {quoted(name)}"
        signal = self._signal(math.prod(shape))
        return Flow(signal.ids(np.array(0), np.arange(signal.size)).reshape(shape))

    def of(
        self, operation: Operation, given: Attributes, arguments: Arguments, shapes: list[Shape]
    ) -> Sequence[Flow | Array]:
        operator, self._origin = operation.node.op_type, described(operation.node)
        if operator in (*MOVES, *CUTS):
            return self._moved(operation, arguments)
        if operator in RECURRENT:
            return self._recurrent(operator, given, arguments, shapes, operation.node.output)
        if operator in operators.ELEMENTWISE:
            return [self._elementwise(operator, given, arguments, shapes[0])]
        if (
            operator == "Gemm"
            and isinstance(arguments[-1], Flow)
            and (len(arguments), given.get("beta", 1)) == (3, 1)
        ):
            return [
                self._elementwise("Add", {}, [self._dense(given, arguments[:2]), arguments[2]], shapes[0])
            ]
        if operator in ("Gemm", "MatMul"):
            return [self._dense(given, arguments)]
        flow, constants = arguments[0], _constants(arguments[1:] if operator != "CastLike" else [])
        assert isinstance(flow, Flow)
        if len(shapes) > 1:
            raise CodegenError("only its first output is supported; export the model in eval mode")
        if operator in REDUCTIONS:
            return [self._reduced(operator, given, flow, constants, shapes[0])]
        is_last = given.get("axis", 1) in (-1, flow.ids.ndim - 1)
        if operator.endswith("Softmax") and operation.opset < 13 and not is_last:
            raise CodegenError(
                "before opset 13 it joins axes, which is not supported; export with a later one"
            )
        if operator in ALONG_AN_AXIS:
            return [self._along_an_axis(operator, given, flow, constants, shapes[0])]
        match operator:
            case "Conv" if (weights := constants[0]) is not None:
                layer = windows.convolution(given, flow.ids.shape, shapes[0], weights, [*constants, None][1])
                return [self._on_images(layer, flow, shapes[0])]
            case _ if operator in windows.POOLS:
                return [
                    self._on_images(windows.pool(operator, given, flow.ids.shape, shapes[0]), flow, shapes[0])
                ]
            case "Pad":
                return [self._padded(operation, given, flow, constants)]
            case "BatchNormalization":
                return [self._batch_norm(given, flow, constants)]
        is_index = all(isinstance(self.signals[number].layer, Argmax) for number in np.unique(flow.numbers))
        if given.get("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE) and not is_index:
            raise CodegenError("only a cast to float32 or float64 is supported")
        return [flow]

    def whole(self, flow: Flow) -> Signal:
        """The signal that holds each row's values in the tensor's order."""
        return self._gather(self._each(flow, flow.without_rows))

    def _gather(self, ids: Array) -> Signal:
        """A span of each signal that the values come from, joined, and reordered only if need be."""
        if not ids.size:
            raise CodegenError("it has no values")
        limits.require(len(ids), limits.WIDTH, "units in one layer")
        if (key := ids.tobytes()) not in self._gathered:
            vector, spans, indices = Flow(ids), list[Signal](), np.zeros(len(ids), np.int64)
            for number in dict.fromkeys(vector.numbers.tolist()):
                places = vector.places[is_here := vector.numbers == number]
                indices[is_here] = places - places.min() + sum(span.size for span in spans)
                spans.append(self._picked([self.signals[number]], range(places.min(), places.max() + 1)))
            self._gathered[key] = self._picked(spans, indices.tolist())
        return self._gathered[key]

    def _picked(self, parents: list[Signal], indices: Sequence[int]) -> Signal:
        select = Select(sum(parent.size for parent in parents), indices)
        is_all = len(parents) == 1 and select.is_span and select.output_size == select.size
        return parents[0] if is_all else self._layer(select, *parents)

    def _stored_order(self, flow: Flow) -> Array:
        """Of each row's values. Working in it spares a transposed or shuffled tensor from being moved."""
        vector = Flow(self._each(flow, flow.without_rows))
        _, firsts, groups = np.unique(vector.numbers, return_index=True, return_inverse=True)
        return np.lexsort((vector.places, firsts[groups]))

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
        if layer.input_size != (size := sum(parent.size for parent in parents)):
            raise CodegenError(
                f"it takes {layer.input_size} values at a time, but each observation gives {size}"
            )
        return self._signal(layer.output_size, *parents, layer=layer)

    def _laid_out(self, signal: Signal, shape: Shape) -> Flow:
        if math.prod(shape) != self.batch * signal.size:
            raise CodegenError(_MIXES_ROWS)
        return Flow(signal.ids(np.arange(self.batch)[:, None], np.arange(signal.size)).reshape(shape))

    def _each(self, flow: Flow, values: Array) -> Array:
        """The vector that a constant, broadcast over a tensor, gives each observation."""
        if (vector := flow.by_row(_spread(values, flow.ids.shape), self.batch)) is None:
            raise CodegenError(_MIXES_ROWS)
        return vector

    def _rows(self, flow: Flow, size: int) -> tuple[Signal, int]:
        """For a node that takes `size` values at a time, from the end: the signal, and how many times."""
        if not size or flow.ids.size % (self.batch * size):
            raise CodegenError(_MIXES_ROWS)
        if (flow.rows.reshape(self.batch, -1) != np.arange(self.batch)[:, None]).any():
            raise CodegenError(_MIXES_ROWS)
        return self.whole(flow), flow.ids.size // (self.batch * size)

    def _repeated(self, layer: Layer, flow: Flow, shape: Shape) -> Flow:
        parent, times = self._rows(flow, layer.input_size)
        return self._laid_out(self._layer(MultiAgent(layer, times) if times > 1 else layer, parent), shape)

    def _moved(self, operation: Operation, arguments: Arguments) -> list[Flow]:
        operator = operation.node.op_type
        flows = [a for a in (arguments if operator == "Concat" else arguments[:1]) if isinstance(a, Flow)]
        if operator == "Concat" and len(flows) < len(arguments):
            raise CodegenError(
                "it joins values with constants, and only joins of computed values are supported"
            )
        constants = _constants(arguments[len(flows) :])
        return [Flow(ids) for ids in operation.run([*(flow.ids for flow in flows), *constants])]

    def _padded(
        self, operation: Operation, given: Attributes, flow: Flow, constants: list[Array | None]
    ) -> Flow:
        filling = [*constants, None, None][1]
        if given.get("value") or (filling is not None and filling.any()):
            raise CodegenError("of constants, only zeros are supported as padding")
        parent, _ = self._rows(flow, 1)
        (places,) = operation.run(
            [1.0 + np.arange(flow.ids.size).reshape(flow.ids.shape) % parent.size, *constants]
        )
        if places.size % self.batch:
            raise CodegenError(_MIXES_ROWS)
        limits.require(places.size // self.batch, limits.WIDTH, "units in one layer")
        return self._laid_out(
            self._picked([parent], (places.reshape(self.batch, -1)[0] - 1).tolist()), places.shape
        )

    def _elementwise(
        self, operator: str, given: Attributes, arguments: Arguments, shape: Shape
    ) -> Flow | Array:
        if operator == "Mul" and any(isinstance(a, np.ndarray) and not a.any() for a in arguments):
            return np.zeros(shape)
        flows = [Flow(_spread(a.ids, shape, "a value")) for a in arguments if isinstance(a, Flow)]
        widest = flows[int(np.argmax([np.unique(flow.ids).size for flow in flows]))]
        if any((flow.rows != widest.rows).any() for flow in flows):
            raise CodegenError(_MIXES_ROWS)
        order = self._stored_order(widest)
        parents, size = [self._gather(self._each(f, f.without_rows)[order]) for f in flows], len(order)
        operands = [self._each(widest, a)[order] if isinstance(a, np.ndarray) else None for a in arguments]
        if len(flows) == 1 and (layer := operators.elementwise(operator, given, operands, size)):
            return widest.of(self._layer(layer, *parents), np.argsort(order))
        if operator not in operators.FORMULAS:
            raise CodegenError("it is only supported between one value and a constant")

        def formula(*vectors: Array) -> Array:
            left = iter(vectors)
            return operators.FORMULAS[operator](*(next(left) if a is None else a for a in operands))

        layer = (
            Combine(size, operators.COMBINATIONS[operator]) if operator in operators.COMBINATIONS else None
        )
        return widest.of(self._signal(size, *parents, layer=layer, formula=formula), np.argsort(order))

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
            flow = Flow(flow.ids.swapaxes(-1, -2))
        weights = (matrix if turn_matrix == on_left else matrix.T) * given.get("alpha", 1)
        (parent, times), rows = self._rows(flow, weights.shape[1]), (*flow.ids.shape[:-1], len(weights))

        def placed(signal: Signal) -> Flow:
            ids = self._laid_out(signal, rows).ids
            return Flow(ids if on_left or ids.ndim < 2 else ids.swapaxes(-1, -2))

        biases = np.zeros(times * len(weights))
        if rest and rest[0] is not None:
            biases = self._each(placed(Signal(0, len(biases), "")), rest[0]) * given.get("beta", 1)
        if times == 1:
            order = self._stored_order(flow)
            parent = self._gather(self._each(flow, flow.without_rows)[order])
            return placed(self._layer(Dense(weights[:, order], biases), parent))
        shared = Convolution(Dense(weights, np.zeros(len(weights))), Window((1, times, weights.shape[1])))
        return placed(self._layer(Rescale(np.ones(len(biases)), biases), self._layer(shared, parent)))

    def _on_images(self, layer: Layer, flow: Flow, shape: Shape) -> Flow:
        result = self._repeated(layer, Flow(np.moveaxis(flow.ids, 1, -1)), (shape[0], *shape[2:], shape[1]))
        return Flow(np.moveaxis(result.ids, -1, 1))

    def _reduced(
        self, operator: str, given: Attributes, flow: Flow, constants: list[Array | None], shape: Shape
    ) -> Flow:
        """Pooling over one window."""
        stated = given.get("axes", constants[0] if constants and constants[0] is not None else ())
        axes = sorted({int(axis) % flow.ids.ndim for axis in stated}) or list(range(flow.ids.ndim))
        last = Flow(np.moveaxis(flow.ids, axes, range(-len(axes), 0)))
        count = math.prod(flow.ids.shape[axis] for axis in axes)
        parent, kept = self._rows(last, count)
        if operator in operators.SUMMARIES:
            summary = operators.SUMMARIES[operator]
            formula = self._signal(kept, parent, formula=lambda x: summary(x.reshape(-1, kept, count)))
            return self._laid_out(formula, shape)
        window, ids = Window((kept, count, 1), (1, count)), self._each(last, last.without_rows)
        if (np.diff(ids) < 0).any():  # then the values that are kept apart lie side by side, as channels
            parent = self._gather(ids.reshape(kept, count).T.ravel())
            window = Window((1, count, kept), (1, count))
        result = self._layer(Pool("max" if operator == "ReduceMax" else "mean", window), parent)
        if operator == "ReduceSum":
            result = self._layer(Rescale(np.full(kept, count), np.zeros(kept)), result)
        return self._laid_out(result, shape)

    def _along_an_axis(
        self, operator: str, given: Attributes, flow: Flow, constants: list[Array | None], shape: Shape
    ) -> Flow:
        axis = given.get("axis", 0 if operator == "ArgMax" else -1)
        if operator == "LayerNormalization":
            scale, offset = [*constants, None][:2]
            size = math.prod(flow.ids.shape[axis:])
            vectors = [np.zeros(size) if c is None else c.ravel() for c in (scale, offset)]
            return self._repeated(LayerNorm(vectors[0], vectors[1], given.get("epsilon", 1e-5)), flow, shape)
        last = Flow(np.moveaxis(flow.ids, axis, -1))
        size = last.ids.shape[-1]
        if given.get("select_last_index") or given.get("p", 2) != 2:
            raise CodegenError("its attributes are not the default, which alone is supported")
        if operator == "ArgMax":
            return self._repeated(Argmax(size), last, shape)
        if operator == "LogSoftmax":
            total = operators.SUMMARIES["ReduceLogSumExp"]
            logs = self._signal(size, self.whole(last), formula=lambda x: x - total(x)[:, None])
            return Flow(np.moveaxis(self._laid_out(logs, last.ids.shape).ids, -1, axis))
        layer = Softmax(size) if operator == "Softmax" else L2Norm(size)
        return Flow(np.moveaxis(self._repeated(layer, last, last.ids.shape).ids, -1, axis))

    def _batch_norm(self, given: Attributes, flow: Flow, constants: list[Array | None]) -> Flow:
        shape = flow.ids.shape
        vectors = [
            c.reshape(-1, *[1] * (len(shape) - 2))
            for c in constants
            if c is not None and c.shape == shape[1:2]
        ]
        if given.get("training_mode") or len(vectors) != 4:
            raise CodegenError("it is only supported in eval mode")
        scale, offset, mean, variance = vectors
        factor, order = scale / np.sqrt(variance + given.get("epsilon", 1e-5)), self._stored_order(flow)
        layer = Rescale(self._each(flow, factor)[order], self._each(flow, offset - mean * factor)[order])
        return flow.of(
            self._layer(layer, self._gather(self._each(flow, flow.without_rows)[order])), np.argsort(order)
        )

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
        parent, times = self._rows(flow, layer.input_size)
        if times > 1 or flow.ids.shape[bool(given.get("layout"))] != 1:
            raise CodegenError("it takes a sequence; export one step of the policy")
        hidden = self._layer(layer, parent)
        memory = [hidden, self._signal(hidden.size)][: len(states)]
        self.loops[hidden] = [
            Loop(ids, self._laid_out(signal, ids.shape).ids) for ids, signal in zip(read, memory, strict=True)
        ]
        named = [signal for signal, name in zip([hidden, *memory], outputs, strict=False) if name]
        return [self._laid_out(signal, shape) for signal, shape in zip(named, shapes, strict=True)]


def _spread(values: Array, shape: Shape, what: str = "a constant") -> Array:
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise CodegenError(f"{what} of {list(values.shape)} does not fit {list(shape)}") from None


def _constants(arguments: Arguments) -> list[Array | None]:
    if any(isinstance(argument, Flow) for argument in arguments):
        raise CodegenError("its weights or indices depend on an input, and must be constant")
    return [argument for argument in arguments if not isinstance(argument, Flow)]
