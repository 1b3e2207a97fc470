"""Traces the operators of a TFLite model."""

import math
import struct
from typing import Any

import numpy as np
import tflite

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.fusion import fused_policy
from codegen.formats.source import Source, Undecided, exported
from codegen.formats.tracing import Tensor, Tracer, constant
from codegen.formats.windows import Attributes
from codegen.model import Activate, Activation, Argmax, L2Norm, Policy, Softmax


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
_ACTIVATIONS = {"NONE": "none", "RELU": "relu", "TANH": "tanh", "LOGISTIC": "sigmoid", "ELU": "elu"}
_CLIPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ARITHMETIC = {"ADD": "sum", "SUB": "difference", "MUL": "product", "DIV": "quotient"}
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
        inputs = _indices(graph, "Inputs")
        self._tracer = Tracer([self._shape(index) for index in inputs])
        self._values: dict[int, Tensor | CodegenError] = dict(zip(inputs, self._tracer.inputs, strict=True))
        for index in inputs:
            if len(shape := self._shape(index)) > 1 and shape[0] != 1:
                raise CodegenError(f"it takes a batch of {shape[0]}; convert it for a batch of 1")

    def policy(self, output: str | None) -> Policy:
        for index in range(self._graph.OperatorsLength()):
            operator = self._graph.Operators(index)
            code = self._model.OperatorCodes(operator.OpcodeIndex())
            name = _OPERATORS.get(max(code.BuiltinCode(), code.DeprecatedBuiltinCode()), "unknown")
            outputs = _indices(operator, "Outputs")
            try:
                arguments = [None if each < 0 else self._value(each) for each in _indices(operator, "Inputs")]
                with at(f"operator {index} ({name})"):
                    results = self._run(name, operator, arguments, [self._shape(each) for each in outputs])
                self._values.update(zip(outputs, results, strict=True))
            except CodegenError as refusal:  # it only counts if the action depends on it
                self._values.update(dict.fromkeys(outputs, refusal))
        return fused_policy([self._tracer.graph(self._value(self._action(output)))])

    def _action(self, wanted: str | None) -> int:
        tensors = _indices(self._graph, "Outputs")
        named = {(self._graph.Tensors(each).Name() or b"").decode(errors="replace"): each for each in tensors}
        if wanted is None and len(tensors) == 1:
            return tensors[0]
        if wanted in named:
            return named[wanted]
        listed = ", ".join(f"{quoted(name)} {list(self._shape(each))}" for name, each in named.items())
        answers = [{"output": name} for name in named if wanted is None]
        raise Undecided(f"choose the action with `output=NAME`, from {listed}", answers)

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
        if isinstance(value := self._values[index], CodegenError):
            raise value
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
        return [result.reshape(shape) for result, shape in zip(results, shapes, strict=True)]

    def _single(self, name: str, options: _Options, arguments: list[Any], shape: tuple[int, ...]) -> Tensor:
        padded: list[Any] = [*arguments, None, None]
        tracer, (x, second, third) = self._tracer, padded[:3]
        if name in _ARITHMETIC:
            return tracer.arithmetic(_ARITHMETIC[name], x, second)
        if name in _ACTIVATIONS or name in _CLIPS:
            return self._activate(name, x)
        match name:
            case "FULLY_CONNECTED" if not options.get("WeightsFormat", 0):
                return tracer.dense(x.reshape(-1, second.shape[1]), second, third)
            case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS":
                return np.asarray(x)
            case "DEQUANTIZE":  # of float16 weights
                return constant(x).astype(np.float32)
            case "SHAPE":
                return np.array(x.shape)
            case "CONCATENATION":
                return np.concatenate(arguments, options.get("Axis"))
            case "PACK":
                return np.stack(arguments, options.get("Axis"))
            case "TRANSPOSE":
                return np.transpose(x, constant(second))
            case "SLICE":
                return np.asarray(
                    x[tuple(map(slice, constant(second), constant(second) + shape, strict=True))]
                )
            case "STRIDED_SLICE":
                return _strided_slice(options, x, *map(constant, arguments[1:]))
            case "NEG":
                return tracer.arithmetic("product", x, -1)
            case "MAXIMUM":
                return tracer.clip(x, second, None)
            case "MINIMUM":
                return tracer.clip(x, None, second)
            case "LEAKY_RELU":
                return tracer.each(lambda: Activate(x.size, Activation.LEAKY_RELU, options.get("Alpha")), x)
            case "GELU":
                return tracer.activate(x, "gelu_tanh" if options.get("Approximate", False) else "gelu")
            case "SOFTMAX":
                return tracer.by_row(
                    Softmax(x.shape[-1]), tracer.arithmetic("product", x, options.get("Beta"))
                )
            case "L2_NORMALIZATION":
                return tracer.by_row(L2Norm(x.shape[-1], 1e-6), x)
            case "ARG_MAX" if math.prod(shape) == 1:
                return tracer.apply(Argmax(x.size), x)
            case "MEAN" | "REDUCE_MAX":
                return tracer.reduce(
                    "mean" if name == "MEAN" else "max", x, constant(second).ravel().tolist(), False
                )
            case "CONV_2D" | "MAX_POOL_2D" | "AVERAGE_POOL_2D":
                return np.moveaxis(self._slide(name, options, arguments, shape), 1, -1)
        raise CodegenError("this operator, or this use of it, is not supported")

    def _slide(self, name: str, options: _Options, arguments: list[Any], shape: tuple[int, ...]) -> Tensor:
        """With channels first. Padding is what the result's shape needs, and none for a valid window."""
        x, result = np.moveaxis(arguments[0], -1, 1), (1, shape[3], *shape[1:3])
        given: Attributes = {"auto_pad": b"SAME_UPPER", "strides": [options.get(f"Stride{a}") for a in "HW"]}
        if name != "CONV_2D":
            given["kernel_shape"] = [options.get("FilterHeight"), options.get("FilterWidth")]
            return self._tracer.pool(x, result, given, "MaxPool" if name == "MAX_POOL_2D" else "AveragePool")
        given["dilations"] = [options.get(f"Dilation{axis}Factor") for axis in "HW"]
        return self._tracer.convolve(
            x, result, given, np.moveaxis(arguments[1], -1, 1), [*arguments, None][2]
        )

    def _activate(self, name: str, x: Tensor) -> Tensor:
        return (
            self._tracer.clip(x, *_CLIPS[name])
            if name in _CLIPS
            else self._tracer.activate(x, _ACTIVATIONS[name])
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
        index.append(
            ...
            if is_set["Ellipsis"]
            else None
            if is_set["NewAxis"]
            else start
            if is_set["ShrinkAxis"]
            else span
        )
    return np.asarray(x[tuple(index)])
