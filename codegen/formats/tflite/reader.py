"""Traces the operators of a TFLite model."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import tflite

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats.source import Source, exported
from codegen.formats.tracing.ports import Ports
from codegen.formats.tracing.tape import Outcome, Tensor, constant, known, padded
from codegen.formats.tracing.tracer import FUNCTIONS, Tracer
from codegen.formats.tracing.windows import Attributes
from codegen.model import L2Norm, Policy


def _names(enumeration: type) -> dict[int, str]:
    return {
        number: name
        for name, number in vars(enumeration).items()
        if isinstance(number, int) and name.isupper()
    }


_OPERATORS, _FUSED, _TYPE_NAMES = map(
    _names, (tflite.BuiltinOperator, tflite.ActivationFunctionType, tflite.TensorType)
)
_TYPES = {"FLOAT32": "<f4", "FLOAT16": "<f2", "FLOAT64": "<f8", "INT32": "<i4", "INT64": "<i8"}
_ACTIVATIONS = {
    "NONE": "none",
    "RELU": "relu",
    "TANH": "tanh",
    "LOGISTIC": "sigmoid",
    "ELU": "elu",
    "HARD_SWISH": "hardswish",
}
_CLIPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_METHODS: dict[str, Callable[..., Tensor]] = {
    "ADD": Tracer.add,
    "SUB": Tracer.subtract,
    "MUL": Tracer.multiply,
    "DIV": Tracer.divide,
    "NEG": Tracer.negate,
    "ABS": Tracer.absolute,
    "PRELU": Tracer.leaky_relu,
    "SQUARE": lambda tracer, x: tracer.power(x, 2),
    "SQUARED_DIFFERENCE": lambda tracer, a, b: tracer.power(tracer.subtract(a, b), 2),
    "MAXIMUM": Tracer.maximum,
    "MINIMUM": Tracer.minimum,
}
_REDUCTIONS = {"MEAN": "mean", "REDUCE_MAX": "max", "SUM": "sum"}
_NEED_NO_SHAPES = (*_METHODS, *_REDUCTIONS, *_ACTIVATIONS, *_CLIPS, "FULLY_CONNECTED", "RESHAPE", "SHAPE")
_MASKS = ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
_OPTIONS = {number: name for name, number in vars(tflite.BuiltinOptions).items() if name.endswith("Options")}
_DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError)


def read_model(content: bytes, output: str | None) -> Source:
    try:
        with np.errstate(all="ignore"):  # a layer refuses whatever is not finite, by name
            return exported(_Model(content).policy(output))
    except _DAMAGE as error:
        raise CodegenError(
            f"this TFLite model is cut short or damaged; copy it again ({quoted(str(error))})"
        ) from None


class _Model:
    def __init__(self, content: bytes) -> None:
        self._model = tflite.Model.GetRootAs(content)
        self._graph = graph = self._model.Subgraphs(0)
        limits.require(graph.TensorsLength() + graph.OperatorsLength(), limits.FILE_ENTRIES, "entries")
        self._count = 0
        for index in range(graph.TensorsLength()):
            if _TYPE_NAMES.get(graph.Tensors(index).Type()) in ("INT4", "INT8", "UINT8", "INT16"):
                raise CodegenError(
                    "it is already quantised; give the float model, converted without optimizations,"
                    " and choose a `precision` here"
                )
        self._tracer = Tracer()
        self._values: dict[int, Outcome] = {}
        for index in _indices(graph, "Inputs"):
            if len(shape := self._shape(index)) > 1 and shape[0] != 1:
                raise CodegenError(f"it takes a batch of {shape[0]}; convert it for a batch of 1")
            self._values[index] = self._tracer.input(shape)

    def policy(self, output: str | None) -> Policy:
        for index in range(self._graph.OperatorsLength()):
            operator = self._graph.Operators(index)
            code = self._model.OperatorCodes(operator.OpcodeIndex())
            name = _OPERATORS.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "unknown")
            outputs = _indices(operator, "Outputs")
            try:
                inputs = _indices(operator, "Inputs")
                arguments = [None if each < 0 else self._value(each) for each in inputs]
                with self._tracer.at(f"operator {index} ({name})"):
                    if name not in _NEED_NO_SHAPES and not all(map(self._is_as_stated, inputs)):
                        raise CodegenError("its sizes are left open; convert the model with batch_size=1")
                    results = self._run(name, operator, arguments, [self._shape(each) for each in outputs])
                self._values.update(zip(outputs, results, strict=True))
            except CodegenError as refusal:
                self._values.update(dict.fromkeys(outputs, refusal))
        observed = {name: known(x) for name, x in self._named("Inputs").items()}
        ports = Ports(self._tracer, observed, self._named("Outputs"), output)
        if ports.feedback:  # the converter shuffles inputs and outputs, so their order pairs nothing
            raise CodegenError("it has a recurrent state, which is not read from TFLite; export it to ONNX")
        return ports.policy()

    def _named(self, side: str) -> dict[str, Outcome]:
        indices = _indices(self._graph, side)
        names = [(self._graph.Tensors(index).Name() or b"").decode(errors="replace") for index in indices]
        labels = names if len(set(names)) == len(names) else [f"{side} {index}" for index in indices]
        return {
            label: self._values.get(index, np.zeros(1)) for label, index in zip(labels, indices, strict=True)
        }

    def _is_as_stated(self, index: int) -> bool:
        """The file states a size that follows from an open batch as 1."""
        return index < 0 or known(self._values[index]).shape == self._shape(index)

    def _shape(self, index: int) -> tuple[int, ...]:
        shape = tuple(_indices(self._graph.Tensors(index), "Shape"))
        if len(shape) > 8 or min(shape, default=0) < 0:
            raise ValueError("a tensor has no valid shape")
        return shape

    def _value(self, index: int) -> Tensor:
        if not 0 <= index < self._graph.TensorsLength():
            raise IndexError("a tensor is missing")
        if index not in self._values:
            tensor = self._graph.Tensors(index)
            kind, buffer = _TYPE_NAMES.get(tensor.Type()), self._model.Buffers(tensor.Buffer())
            if kind not in _TYPES or tensor.IsVariable() or tensor.Sparsity() or not buffer.DataLength():
                raise CodegenError(
                    f"tensor {index} is not a plain constant; state and sparse weights are not read"
                )
            self._values[index] = np.frombuffer(buffer.DataAsNumpy(), _TYPES[kind]).reshape(
                self._shape(index)
            )
        value = known(self._values[index])
        self._count += value.size
        limits.require(self._count, limits.FILE_VALUES, "values in one file")
        return value

    def _run(
        self, name: str, operator: Any, arguments: list[Any], shapes: list[tuple[int, ...]]
    ) -> list[Tensor]:
        limits.require(sum(map(math.prod, shapes)), limits.PARAMETERS, "values in one tensor")
        options = _Options(operator)
        if name == "SPLIT":
            results = np.split(arguments[1], len(shapes), constant(arguments[0]).item())
        elif name in ("SPLIT_V", "UNPACK"):
            axis = options.get("Axis") if name == "UNPACK" else constant(arguments[2]).item()
            ends = len(shapes) if name == "UNPACK" else np.cumsum([shape[axis] for shape in shapes])[:-1]
            results = np.split(arguments[0], ends, axis)
        else:
            result = self._single(name, options, arguments, shapes[0])
            results = [self._activate(_FUSED[options.get("FusedActivationFunction", 0)], result)]
        if name in _NEED_NO_SHAPES:
            return results
        return [result.reshape(shape) for result, shape in zip(results, shapes, strict=True)]

    def _single(self, name: str, options: _Options, arguments: list[Any], shape: tuple[int, ...]) -> Tensor:
        x: Tensor = arguments[0]
        others: list[Any] = [*arguments[1:], None, None]
        tracer, (second, third) = self._tracer, others[:2]
        if name.lower() in FUNCTIONS:
            return tracer.function(name.lower(), x)
        if name in _METHODS:
            return _METHODS[name](tracer, *arguments)
        if name in _REDUCTIONS:
            return tracer.reduce(
                _REDUCTIONS[name], x, constant(second).ravel().tolist(), options.get("KeepDims", False)
            )
        if name in _ACTIVATIONS or name in _CLIPS:
            return self._activate(name, x)
        match name:
            case "FULLY_CONNECTED" if not options.get("WeightsFormat", 0):
                rows = x if options.get("KeepNumDims", False) else x.reshape(-1, second.shape[1])
                return tracer.dense(rows, second, third)
            case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
                is_given = name == "RESHAPE" and second is not None
                return x.reshape(tuple(map(int, constant(second))) if is_given else shape)
            case "DEQUANTIZE":  # of float16 weights
                return constant(x).astype(np.float32)
            case "SHAPE":
                return np.array(x.shape)
            case "REDUCE_PROD" if x.ndim == 1:  # of a shape
                return np.array(constant(x).prod())
            case "GATHER" if not options.get("BatchDims"):
                limits.require(
                    x.size * second.size // x.shape[options.get("Axis")], limits.PARAMETERS, "values"
                )
                return np.asarray(np.take(x, constant(second), options.get("Axis")))
            case "PAD":
                return padded(x, constant(second).tolist())
            case "CONCATENATION":
                return np.concatenate(arguments, options.get("Axis"))
            case "PACK":
                return np.stack(arguments, options.get("Axis"))
            case "TRANSPOSE":
                return x.transpose(tuple(map(int, constant(second))))
            case "SLICE":
                return np.asarray(
                    x[tuple(map(slice, constant(second), constant(second) + shape, strict=True))]
                )
            case "STRIDED_SLICE":
                return _strided_slice(options, x, *map(constant, arguments[1:]))
            case "LEAKY_RELU":
                return tracer.leaky_relu(x, options.get("Alpha"))
            case "GELU":
                return tracer.activate("gelu_tanh" if options.get("Approximate", False) else "gelu", x)
            case "SOFTMAX":
                return tracer.softmax(tracer.multiply(x, options.get("Beta")), -1)
            case "L2_NORMALIZATION":
                return tracer.along(-1, L2Norm(x.shape[-1], 1e-6), x)
            case "ARG_MAX":
                return tracer.argmax(x, constant(second).item())
            case "CONV_2D" | "DEPTHWISE_CONV_2D" | "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                return np.moveaxis(self._slide(name, options, arguments, shape), 1, -1)
        raise CodegenError("this operator, or this use of it, is not supported")

    def _slide(self, name: str, options: _Options, arguments: list[Any], shape: tuple[int, ...]) -> Tensor:
        """With channels first. Padding is what the result's shape needs, and none for a valid window."""
        x, result = np.moveaxis(arguments[0], -1, 1), (shape[0], shape[3], *shape[1:3])
        given: Attributes = {"auto_pad": b"SAME_UPPER", "strides": [options.get(f"Stride{a}") for a in "HW"]}
        if name.endswith("POOL_2D"):
            given["kernel_shape"] = [options.get("FilterHeight"), options.get("FilterWidth")]
            return self._tracer.pool("max" if name == "MAX_POOL_2D" else "mean", x, result, given)
        given["dilations"] = [options.get(f"Dilation{axis}Factor") for axis in "HW"]
        weights = np.moveaxis(arguments[1], -1, 1)
        if name == "DEPTHWISE_CONV_2D":
            weights, given["group"] = weights.swapaxes(0, 1), x.shape[1]
        return self._tracer.convolve(x, result, given, weights, *arguments[2:])

    def _activate(self, name: str, x: Tensor) -> Tensor:
        return (
            self._tracer.clip(x, *_CLIPS[name])
            if name in _CLIPS
            else self._tracer.activate(_ACTIVATIONS[name], x)
        )


class _Options:
    """An operator's table of options, whichever kind it is."""

    def __init__(self, operator: Any) -> None:
        self._table = None
        if (stored := operator.BuiltinOptions()) and (kind := _OPTIONS.get(operator.BuiltinOptionsType())):
            self._table = getattr(tflite, kind)()
            self._table.Init(stored.Bytes, stored.Pos)

    def get(self, name: str, default: Any = None) -> Any:
        return (
            default
            if default is not None and not hasattr(self._table, name)
            else getattr(self._table, name)()
        )


def _indices(table: Any, name: str) -> list[int]:
    count = getattr(table, f"{name}Length")()
    limits.require(count, limits.LAYERS, f"{name.lower()} of one entry")
    return [getattr(table, name)(index) for index in range(count)]


def _strided_slice(options: _Options, x: Tensor, starts: Tensor, ends: Tensor, steps: Tensor) -> Tensor:
    if options.get("Offset", False):
        raise CodegenError("a slice by offset is not supported")
    index: list[Any] = []
    for axis, (start, end, step) in enumerate(zip(starts, ends, steps, strict=True)):
        is_set = {mask: options.get(f"{mask}Mask") >> axis & 1 for mask in _MASKS}
        span = slice(None if is_set["Begin"] else start, None if is_set["End"] else end, step)
        special = {"Ellipsis": ..., "NewAxis": None, "ShrinkAxis": start}
        index.append(next((meaning for mask, meaning in special.items() if is_set[mask]), span))
    return np.asarray(x[tuple(index)])
