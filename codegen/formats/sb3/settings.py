"""The zip's `data`: JSON, where each object is a pickle beside a readable copy of its attributes."""

import base64
import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.errors import CodegenError, at, quoted
from codegen.formats import pickles
from codegen.model import Activation
from codegen.model.arrays import Floats, checked

_ACTIVATIONS = {
    "Identity": Activation.IDENTITY,
    "ReLU": Activation.RELU,
    "Tanh": Activation.TANH,
    "Sigmoid": Activation.SIGMOID,
    "ELU": Activation.ELU,
    "LeakyReLU": Activation.LEAKY_RELU,
    "SiLU": Activation.SILU,
    "GELU": Activation.GELU_ERF,
    "Softsign": Activation.SOFTSIGN,
}
_FLATTEN = "stable_baselines3.common.torch_layers.FlattenExtractor"
_TO_ONNX = "export the model to ONNX instead"


class Settings:
    def __init__(self, content: bytes) -> None:
        try:
            self.data: dict[str, Any] = dict(json.loads(content))
            # The readable copy names the classes, so this pickle, which may hold any optimiser, stays shut.
            self.options: dict[str, Any] = dict(self.data["policy_kwargs"])
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise CodegenError(
                f"its 'data' is damaged; save the model again ({quoted(str(error))})"
            ) from None

    def action_box(self) -> tuple[Floats, Floats]:
        low, high = self._box("action_space", "actions")
        with at("action_space"):
            low = checked(low.ravel(), "low", (None,), bounds=True)
            return low.astype(np.float64), checked(high.ravel(), "high", low.shape, bounds=True).astype(
                np.float64
            )

    def observation_size(self) -> int:
        low, _ = self._box("observation_space", "observations")
        extractor = _class_name(self.options.get("features_extractor_class", _FLATTEN))
        if low.ndim == 3 and (low.dtype == np.uint8 or "Cnn" in str(self.data.get("policy_class"))):
            raise CodegenError(f"its observations are images, {list(low.shape)}; only vectors are supported")
        if extractor != _FLATTEN:
            raise CodegenError(f"it has the custom feature extractor {quoted(extractor)}; {_TO_ONNX}")
        return low.size

    def policy_class(self) -> str:
        try:
            return str(self._unpickled("policy_class").name)
        except CodegenError as error:
            raise CodegenError(
                f"{error}; only the library's own MLP and LSTM policies are read, so {_TO_ONNX}"
            ) from None

    def activation(self, default: Activation) -> Activation:
        if "activation_fn" not in self.options:
            return default
        name = _class_name(self.options["activation_fn"])
        module, _, short = name.rpartition(".")
        if not module.startswith("torch.nn.modules.") or short not in _ACTIVATIONS:
            raise CodegenError(f"unknown activation {quoted(name)}; known ones are {', '.join(_ACTIVATIONS)}")
        return _ACTIVATIONS[short]

    def _box(self, key: str, what: str) -> tuple[NDArray[Any], NDArray[Any]]:
        with at(key), pickles.damage_refused():
            kind = _class_name(self.data[key][":type:"]).rpartition(".")[2]
        if kind != "Box":
            raise CodegenError(
                f"its {what} are {quoted(kind)}; only continuous ones, in a Box, are supported"
            )
        box = self._unpickled(key)
        with at(key):
            return pickles.array(box.field("low")), pickles.array(box.field("high"))

    def _unpickled(self, key: str) -> pickles.StandIn:
        with at(key), pickles.damage_refused():
            value = pickles.load(base64.b64decode(self.data[key][":serialized:"]))
            if not isinstance(value, pickles.StandIn):
                raise TypeError("it holds no object")
            return value


def _class_name(text: object) -> str:
    match = re.fullmatch(r"<class '(.*)'>", str(text))
    return match[1] if match else str(text)
