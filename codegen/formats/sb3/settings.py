"""The zip's `data`: JSON, where each object is a pickle beside a readable copy of its attributes."""

import base64
import json
import re
from typing import Any

import numpy as np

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
_FLATTENING = [f"stable_baselines3.common.torch_layers.{kind}Extractor" for kind in ("Flatten", "Combined")]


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
        if (kind := self._kind("action_space")) != "Box":
            raise CodegenError(f"its actions are {quoted(kind)}; only a Box or one Discrete is supported")
        box = self._unpickled("action_space")
        with at("action_space"):
            low, high = pickles.array(box.field("low")), pickles.array(box.field("high"))
            low = checked(low.ravel(), "low", (None,), bounds=True)
            return low.astype(np.float64), checked(high.ravel(), "high", low.shape, bounds=True).astype(
                np.float64
            )

    def discrete_actions(self) -> int | None:
        if self._kind("action_space") != "Discrete":
            return None
        space = self._unpickled("action_space")
        if pickles.array(space.state.get("start", 0) if isinstance(space.state, dict) else 0).any():
            raise CodegenError("its discrete actions do not start at 0, which Stable-Baselines3 ignores")
        return int(pickles.array(space.field("n")).sum())

    def observation_sizes(self) -> dict[str, int]:
        """By key of a Dict, in the order in which the network joins them. A Box has the key ''."""
        space = self._unpickled("observation_space")
        with at("observation_space"), pickles.damage_refused():
            parts = space.field("spaces") if space.name == "Dict" else {"": space}
            boxes = pickles.mapping(parts)
            if other := [box.name for box in boxes.values() if box.name != "Box"]:
                raise CodegenError(
                    f"it holds {quoted(other[0])}; only a Box, or a Dict of them, is supported"
                )
            lows = {str(key): pickles.array(box.field("low")) for key, box in boxes.items()}
        for low in lows.values():
            if low.ndim == 3 and (low.dtype == np.uint8 or "Cnn" in str(self.data.get("policy_class"))):
                raise CodegenError(f"its observations are images, {list(low.shape)}; {self.to_onnx()}")
        extractor = _class_name(self.options.get("features_extractor_class", _FLATTENING[0]))
        if extractor not in _FLATTENING:
            raise CodegenError(f"it has the custom feature extractor {quoted(extractor)}; {self.to_onnx()}")
        return {key: low.size for key, low in lows.items()}

    def policy_class(self) -> str:
        """A class for Dict observations acts as its library's plain one."""
        try:
            name = self._unpickled("policy_class").name
        except CodegenError as error:
            raise CodegenError(
                f"{error}; only the library's own MLP and LSTM policies are read, so {self.to_onnx()}"
            ) from None
        if name != "MultiInputPolicy":
            return name.replace("MultiInput", "")
        module = str(self.data["policy_class"].get("__module__"))
        return "TD3Policy" if ".td3." in module else "DQNPolicy" if ".dqn." in module else "SACPolicy"

    def to_onnx(self) -> str:
        """The remedy for what is not read. `predict` fits actions to their box outside the network."""
        remedy = "export model.policy, called with deterministic=True, to ONNX"
        if self._kind("action_space") != "Box":
            return remedy
        low, high = self.action_box()
        clip = f"`action_clip='{_listed(np.column_stack([low, high]))}'`"
        if not np.isfinite(np.concatenate([low, high])).all():
            return f"{remedy}, and give that with {clip}"
        scale = f"`action_scale='{_listed((high - low) / 2)}'` `action_offset='{_listed((high + low) / 2)}'`"
        squashes = "gae_lambda" not in self.data or self.options.get("squash_output")
        return f"{remedy}, and give that with {scale if squashes else clip}"

    def number(self, name: str, default: float) -> float:
        try:
            return float(self.options.get(name, default))
        except ValueError, TypeError, OverflowError:
            raise CodegenError(f"{name} is not a number") from None

    def activation(self, default: Activation) -> Activation:
        if "activation_fn" not in self.options:
            return default
        name = _class_name(self.options["activation_fn"])
        module, _, short = name.rpartition(".")
        if not module.startswith("torch.nn.modules.") or short not in _ACTIVATIONS:
            raise CodegenError(f"unknown activation {quoted(name)}; known ones are {', '.join(_ACTIVATIONS)}")
        return _ACTIVATIONS[short]

    def _kind(self, key: str) -> str:
        with at(key), pickles.damage_refused():
            return _class_name(self.data[key][":type:"]).rpartition(".")[2]

    def _unpickled(self, key: str) -> pickles.StandIn:
        with at(key), pickles.damage_refused():
            value = pickles.load(base64.b64decode(self.data[key][":serialized:"]))
            if not isinstance(value, pickles.StandIn):
                raise TypeError("it holds no object")
            return value


def _listed(values: Floats) -> str:
    return " ".join(f"{value:.9g}" for value in values.ravel())


def _class_name(text: object) -> str:
    match = re.fullmatch(r"<class '(.*)'>", str(text))
    return match[1] if match else str(text)
