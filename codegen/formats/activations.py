"""Bare weights do not name their activations. The user does, or recorded actions single them out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from codegen.errors import CodegenError, at, quoted
from codegen.formats.source import Undecided
from codegen.model import Activate, Activation, Argmax, Dense, Layer, Rescale, Softmax

# As PyTorch names them, so gelu is the exact one.
_NAMES = {
    "none": Activation.IDENTITY,
    "tanh": Activation.TANH,
    "relu": Activation.RELU,
    "elu": Activation.ELU,
    "leaky_relu": Activation.LEAKY_RELU,
    "silu": Activation.SILU,
    "selu": Activation.ELU,
    "gelu": Activation.GELU_ERF,
    "gelu_tanh": Activation.GELU_TANH,
    "sigmoid": Activation.SIGMOID,
    "softsign": Activation.SOFTSIGN,
    "fast_tanh": Activation.FAST_TANH,
}
_OVER_ALL = {"softmax": Softmax, "argmax": Argmax}
_SYNONYMS = {"identity": "none", "linear": "none", "swish": "silu", "lrelu": "leaky_relu", "gelu_erf": "gelu"}
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_OFTEN_MIXED, _MIXES_TRIED = list(_NAMES)[:6], 512


@dataclass(frozen=True)
class Slot:
    """The place of a dense layer's activation."""


Part = Layer | Slot


def activation_layers(name: str, size: int) -> list[Layer]:
    """`leaky_relu(0.2)` and `elu(0.5)` state their alpha."""
    match = re.fullmatch(r"(\w+)(?:\(([0-9]*\.?[0-9]+)\))?", name.strip().lower())
    plain = _SYNONYMS.get(match[1], match[1]) if match else ""
    if match and not match[2] and plain in _OVER_ALL:
        return [_OVER_ALL[plain](size)]
    if not match or plain not in _NAMES or (match[2] and plain not in ("elu", "leaky_relu")):
        known = ", ".join([*_NAMES, *_OVER_ALL])
        raise CodegenError(f"unknown activation {quoted(name)}; known ones are {known}")
    if plain == "selu":
        return [
            Activate(size, Activation.ELU, _SELU_ALPHA),
            Rescale(np.full(size, _SELU_SCALE), np.zeros(size)),
        ]
    return [] if plain == "none" else [Activate(size, _NAMES[plain], float(match[2]) if match[2] else None)]


def activated(parts: Sequence[Part], activations: str | None) -> list[Layer]:
    """The layers, with each slot filled."""
    slots = sum(isinstance(part, Slot) for part in parts)
    names = activations.split(",") if activations else []
    if len(names) != slots:
        sizes = ", ".join(
            f"{part.input_size} to {part.output_size}" for part in parts if isinstance(part, Dense)
        )
        if activations is not None:
            raise CodegenError(
                f"`activations` names {len(names)}, but there are {slots} dense layers: {sizes}"
            )
        raise _question(slots, sizes)
    layers: list[Layer] = []
    for part in parts:
        with at("`activations`"):
            layers += (
                activation_layers(names.pop(0), layers[-1].output_size) if isinstance(part, Slot) else [part]
            )
    return layers


def _question(slots: int, sizes: str) -> Undecided:
    alike = [
        ",".join([*[hidden] * (slots - 1), last])
        for hidden in _NAMES
        for last in ("none", "tanh", "sigmoid", "argmax", hidden)
    ]
    mixed = islice(product(*[_OFTEN_MIXED] * (slots - 1), ("none", "tanh")), _MIXES_TRIED)
    return Undecided(
        f"its weights do not name their activations. Give one for each dense layer ({sizes}), in the form"
        f" `activations='{','.join([*['tanh'] * (slots - 1), 'none'])}'`, or an `example` that holds actions",
        [{"activations": names} for names in dict.fromkeys(alike)],
        [{"activations": ",".join(names)} for names in mixed],
    )
