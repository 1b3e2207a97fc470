"""What each operator does to one observation's traced tensors."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from codegen.errors import CodegenError
from codegen.formats.tracing.tape import KEEP_STATE, ShapeError, Tensor, constant, is_traced
from codegen.formats.tracing.tracer import FUNCTIONS, Tracer
from codegen.formats.tracing.windows import Attributes, Shape
from codegen.model import L2Norm

RECURRENT = ("GRU", "LSTM")
# These only move values, so ONNX's evaluator runs them. Each lists the inputs whose values it moves.
MOVES = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"), slice(1)),
    **dict.fromkeys(("Expand", "Tile", "Pad", "Slice", "Split"), slice(1)),
    **dict.fromkeys(("Gather", "GatherND", "GatherElements"), slice(1)),
    **dict.fromkeys(("ScatterND", "ScatterElements"), slice(0, 3, 2)),
    "Concat": slice(None),
    "Where": slice(1, 3),
}

_ACTIVATIONS = {
    **{name: name.lower() for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Mish", "HardSwish")},
    "Swish": "silu",
    "Selu": "selu",
}
_FUNCTIONS = {name.capitalize(): name for name in FUNCTIONS}
_METHODS: dict[str, Callable[..., Tensor]] = {
    "Add": Tracer.add,
    "Sub": Tracer.subtract,
    "Mul": Tracer.multiply,
    "Div": Tracer.divide,
    "Pow": Tracer.power,
    "Neg": Tracer.negate,
    "Abs": Tracer.absolute,
    "PRelu": Tracer.leaky_relu,
    "MatMul": Tracer.matmul,
}
_FOLDS = {"Max": Tracer.maximum, "Min": Tracer.minimum, "Sum": Tracer.add}
_REDUCTIONS = {
    "ReduceMean": "mean",
    "ReduceMax": "max",
    "ReduceSum": "sum",
    "ReduceL2": "length",
    "ReduceLogSumExp": "logsumexp",
}
_POOLS = {"MaxPool": "max", "GlobalMaxPool": "max", "AveragePool": "mean", "GlobalAveragePool": "mean"}
# Attributes of which one value alone is supported.
_USUAL: dict[str, Attributes] = {
    "Swish": {"alpha": 1},
    "Selu": {"alpha": np.float32(1.6732632423543772), "gamma": np.float32(1.0507009873554805)},
    "ArgMax": {"select_last_index": 0},
    "LpNormalization": {"p": 2},
    "BatchNormalization": {"training_mode": 0},
    **{name: {"reduction": b"none"} for name in ("ScatterND", "ScatterElements")},
    "GRU": {"direction": b"forward", "clip": None, "activations": [b"Sigmoid", b"Tanh"]},
    "LSTM": {
        "direction": b"forward",
        "clip": None,
        "activations": [b"Sigmoid", b"Tanh", b"Tanh"],
        "input_forget": 0,
    },
}

BROADCASTING = (*_METHODS.keys() - {"MatMul"}, *_FOLDS)
SUPPORTED = (
    *(*MOVES, *RECURRENT, *_ACTIVATIONS, *_FUNCTIONS, *_METHODS, *_FOLDS, *_REDUCTIONS, *_POOLS),
    *("Gemm", "Conv", "Clip", "Elu", "LeakyRelu", "Gelu", "HardSigmoid", "Cast", "CastLike"),
    *("Softmax", "LogSoftmax", "ArgMax", "LpNormalization", "LayerNormalization", "RMSNormalization"),
    *("BatchNormalization", "InstanceNormalization"),
)


def check_attributes(operator: str, given: Attributes) -> None:
    for name, value in _USUAL.get(operator, {}).items():
        if given.get(name, value) != value:
            raise CodegenError(f"its attribute {name} is not the default, which alone is supported")


def result(
    tracer: Tracer, operator: str, given: Attributes, arguments: Sequence[Any], shape: Shape
) -> Tensor:
    """`shape` is that of the result."""
    operands: list[Any] = [*arguments, None, None]
    x, second, third = operands[:3]
    if operator in _ACTIVATIONS:
        return tracer.activate(_ACTIVATIONS[operator], x)
    if operator in _FUNCTIONS:
        return tracer.function(_FUNCTIONS[operator], x)
    if operator in _METHODS:
        return _METHODS[operator](tracer, *arguments)
    if operator in _FOLDS:
        folded: Tensor = reduce(partial(_FOLDS[operator], tracer), arguments)
        return folded
    if operator in _POOLS:
        return tracer.pool(_POOLS[operator], x, shape, given)
    if operator in _REDUCTIONS:
        axes = given.get("axes", [] if second is None else constant(second).tolist())
        if not axes and given.get("noop_with_empty_axes"):
            raise CodegenError("it has no axes")
        return tracer.reduce(_REDUCTIONS[operator], x, axes, given.get("keepdims", 1))
    axis, epsilon = given.get("axis", -1), given.get("epsilon", 1e-5)
    match operator:
        case "Gemm":
            return _gemm(tracer, given, x, second, third)
        case "Conv":
            return tracer.convolve(x, shape, given, second, third)
        case "Clip":
            return tracer.clip(x, given.get("min", second), given.get("max", third))
        case "Elu":
            return tracer.elu(x, given.get("alpha", 1))
        case "LeakyRelu":
            return tracer.leaky_relu(x, given.get("alpha", 0.01))
        case "Gelu":
            return tracer.activate("gelu_tanh" if given.get("approximate") == b"tanh" else "gelu", x)
        case "HardSigmoid":
            return tracer.clip(
                tracer.add(tracer.multiply(x, given.get("alpha", 0.2)), given.get("beta", 0.5)), 0, 1
            )
        case "Softmax":
            return tracer.softmax(x, axis)
        case "LogSoftmax":
            return tracer.log_softmax(x, axis)
        case "ArgMax":
            return tracer.argmax(x, given.get("axis", 0), given.get("keepdims", 1))
        case "LpNormalization":
            return tracer.along(axis, L2Norm(x.shape[axis]), x)
        case "LayerNormalization":
            return tracer.layer_norm(x, axis, epsilon, second, third)
        case "RMSNormalization":
            return tracer.rms_norm(x, axis, epsilon, second)
        case "InstanceNormalization":
            return tracer.by_channel(tracer.layer_norm(x, 2, epsilon), second, third)
        case "BatchNormalization":
            return tracer.batch_norm(x, epsilon, *arguments[1:])
    if given.get("to", TensorProto.FLOAT) not in (
        TensorProto.FLOAT,
        TensorProto.DOUBLE,
    ) and not tracer.is_index(x):
        raise CodegenError("only a cast to float32 or float64 is supported")
    return np.asarray(x)


def recurrent(tracer: Tracer, operator: str, given: Attributes, arguments: Sequence[Any]) -> list[Tensor]:
    """The output, then each next state."""
    operands: list[Any] = [*arguments, *[None] * 5]
    x, driven, recalled, biases, lengths, *states, peepholes = operands[:8]
    is_lstm, size = operator == "LSTM", recalled.shape[-1]
    if not is_lstm and not given.get("linear_before_reset"):
        raise CodegenError("only linear_before_reset=1 is supported, which is PyTorch's GRU")
    if (peepholes is not None and peepholes.any()) or (lengths is not None and (lengths != 1).any()):
        raise CodegenError("peepholes and sequence lengths are not supported")
    if x.size != x.shape[-1]:
        raise CodegenError(f"it takes a sequence; {KEEP_STATE}")
    states = [np.zeros(size) if state is None else state for state in states[: 1 + is_lstm]]
    # ONNX orders the gates as input, output, forget, candidate; and as update, reset, candidate.
    order = (np.array([0, 2, 3, 1] if is_lstm else [1, 0, 2])[:, None] * size + np.arange(size)).ravel()
    biases = np.zeros((1, 2 * len(order))) if biases is None else biases
    if {driven.shape[:-1], recalled.shape[:-1]} != {(1, len(order))} or biases.shape != (1, 2 * len(order)):
        raise ShapeError("the shapes of its weights and biases do not agree")
    parameters = driven[0, order], biases[0, order], recalled[0, order], biases[0, len(order) + order]
    following = tracer.cell(x, states, *parameters)
    return [following[0][None], *following]


def _gemm(tracer: Tracer, given: Attributes, a: Tensor, b: Tensor, added: Tensor | None) -> Tensor:
    a, b = a.T if given.get("transA") else a, b.T if given.get("transB") else b
    alpha, beta = given.get("alpha", 1), given.get("beta", 1)
    if added is not None and added.shape == b.shape[1:] and not (is_traced(b) or is_traced(added)):
        return tracer.dense(a, alpha * b.T, beta * added)
    product = tracer.multiply(tracer.matmul(a, b), alpha)
    return product if added is None else tracer.add(product, tracer.multiply(added, beta))
