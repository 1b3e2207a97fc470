"""What each operator means as a layer, given its constants."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.onnx.file import Array
from codegen.model import GRU, LSTM, Activate, Activation, Clip, Layer, Rescale
from codegen.model.activations import erf

Attributes = Mapping[str, Any]

ACTIVATIONS = {
    "Relu": Activation.RELU,
    "Tanh": Activation.TANH,
    "Sigmoid": Activation.SIGMOID,
    "Elu": Activation.ELU,
    "LeakyRelu": Activation.LEAKY_RELU,
    "Softsign": Activation.SOFTSIGN,
    "Gelu": Activation.GELU_ERF,
    "Swish": Activation.SILU,
}

# What exporters write SiLU, GELU, softsign, layer norm and the L2 norm with.
FORMULAS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Abs": np.abs,
    "Erf": erf,
    # Also for a Gaussian's spread, which only meets noise of zero.
    "Exp": np.exp,
    "Log": np.log,
    "Softplus": lambda x: np.logaddexp(x, 0),
}
# Along the last axis; also only as parts of a formula.
SUMMARIES: dict[str, Callable[[Array], Array]] = {
    "ReduceL2": lambda x: np.linalg.norm(x, axis=-1),
    "ReduceLogSumExp": lambda x: np.logaddexp.reduce(x, axis=-1),
}
COMBINATIONS = {"Add": "sum", "Sub": "difference", "Mul": "product"}

ELEMENTWISE = (*ACTIVATIONS, *FORMULAS, "Neg", "Clip", "Min", "Max")


def elementwise(
    operator: str, given: Attributes, operands: Sequence[Array | None], size: int
) -> Layer | None:
    """`operands` holds a vector for each constant, and None for the signal or for an omitted input."""
    zeros, ones, endless = np.zeros(size), np.ones(size), np.full(size, np.inf)
    match operator, operands:
        case "Gelu", _ if given.get("approximate") == b"tanh":
            return Activate(size, Activation.GELU_TANH)
        case "Swish", _ if given.get("alpha", 1) != 1:
            raise CodegenError("only an alpha of 1, which is SiLU, is supported")
        case _ if operator in ACTIVATIONS:
            return Activate(size, ACTIVATIONS[operator], given.get("alpha"))
        case "Neg", _:
            return Rescale(-ones, zeros)
        case "Add", [None, np.ndarray() as offset] | [np.ndarray() as offset, None]:
            return Rescale(ones, offset)
        case "Mul", [None, np.ndarray() as scale] | [np.ndarray() as scale, None]:
            return Rescale(scale, zeros)
        case "Sub", [None, np.ndarray() as mean]:
            return Rescale(ones, -mean)
        case "Sub", [np.ndarray() as offset, None]:
            return Rescale(-ones, offset)
        case "Div", [None, np.ndarray() as spread]:
            if not spread.all():
                raise CodegenError(f"it divides value {np.argmin(spread != 0)} by zero")
            return Rescale(1 / spread, zeros)
        case "Max", [None, np.ndarray() as low] | [np.ndarray() as low, None]:
            return Clip(low, endless)
        case "Min", [None, np.ndarray() as high] | [np.ndarray() as high, None]:
            return Clip(-endless, high)
        case "Clip", [None, *bounds]:
            least, most = [*bounds, None, None][:2]
            return Clip(
                ones * given.get("min", -np.inf) if least is None else least,
                ones * given.get("max", np.inf) if most is None else most,
            )
    return None


def recurrent(operator: str, given: Attributes, constants: Sequence[Array | None]) -> Layer:
    """`constants` are W, R, B, sequence_lens and, for an LSTM, P."""
    is_lstm = operator == "LSTM"
    usual = {
        "direction": b"forward",
        "activations": [b"Sigmoid", b"Tanh", b"Tanh"][: 2 + is_lstm],
        "input_forget": 0,
        "clip": None,
    }
    for name, value in usual.items():
        if given.get(name, value) != value:
            raise CodegenError(f"its attribute {name} is not the default, which alone is supported")
    if not is_lstm and not given.get("linear_before_reset"):
        raise CodegenError("only linear_before_reset=1 is supported, which is PyTorch's GRU")
    driven, recalled, biases, lengths, peepholes = [*constants, None, None, None][:5]
    if (peepholes is not None and peepholes.any()) or (lengths is not None and (lengths != 1).any()):
        raise CodegenError("peepholes and sequence lengths are not supported")
    assert driven is not None and recalled is not None
    size = recalled.shape[-1]
    # ONNX orders the gates as input, output, forget, candidate; and as update, reset, candidate.
    blocks = np.array([0, 2, 3, 1] if is_lstm else [1, 0, 2])
    order, start = (blocks[:, None] * size + np.arange(size)).ravel(), np.zeros(size)
    biases = np.zeros((1, 2 * len(order))) if biases is None else biases
    if (driven.shape[:-1], recalled.shape[:-1], biases.shape) != ((1, len(order)),) * 2 + (
        (1, 2 * len(order)),
    ):
        raise CodegenError("the shapes of its weights and biases do not agree")
    parameters = driven[0, order], biases[0, order], recalled[0, order], biases[0, len(order) + order]
    return LSTM(*parameters, start, start) if is_lstm else GRU(*parameters, start)
