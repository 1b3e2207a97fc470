"""The layers that each kind of policy acts with."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.sb3.settings import Settings
from codegen.formats.sb3.state_dict import StateDict
from codegen.model import LSTM, Activate, Activation, Clip, Dense, Layer, Rescale
from codegen.model.arrays import Floats

ON_POLICY = ("ActorCriticPolicy", "RecurrentActorCriticPolicy")

# What deterministic actions do not depend on.
_UNUSED = (
    *("log_std", "value_net.", "mlp_extractor.value_net.", "lstm_critic.", "critic."),
    *("actor.log_std", "actor_target.", "critic_target."),
)


def actor_layers(kind: str, settings: Settings, tensors: StateDict, low: Floats, high: Floats) -> list[Layer]:
    weights = _Weights({name: tensor for name, tensor in tensors.items() if not name.startswith(_UNUSED)})
    squash: list[Layer] = [Activate(len(low), Activation.TANH)]
    if kind in ON_POLICY:
        activation = settings.activation(Activation.TANH)
        layers = [
            *weights.lstm("lstm_actor"),
            *weights.stack("mlp_extractor.shared_net", activation),  # until version 1.8
            *weights.stack("mlp_extractor.policy_net", activation),
            weights.dense("action_net"),
        ]
        if not settings.options.get("squash_output"):
            squash = []
    elif kind == "TD3Policy":
        layers = [*weights.stack("actor.mu", settings.activation(Activation.RELU))][:-1]
    else:
        layers = [*weights.stack("actor.latent_pi", settings.activation(Activation.RELU))]
        clips_mean = "actor.mu.0.weight" in weights.left  # with state-dependent exploration
        layers.append(weights.dense("actor.mu.0" if clips_mean else "actor.mu"))
        if clips_mean:
            bound = np.tanh(np.full(len(low), _clip_mean(settings)))
            squash.append(Clip(-bound, bound))
    if weights.left:
        raise CodegenError(f"{quoted(min(weights.left))} is unknown, and may change the actions")
    if not layers or layers[-1].output_size != len(low):
        raise CodegenError(f"the network does not give the action space's {len(low)} values")
    if not squash:
        return [*layers, Clip(low, high)]
    if not np.isfinite([low, high]).all():
        raise CodegenError("squashed actions need an action space with finite bounds")
    return [*layers, *squash, Rescale((high - low) / 2, (high + low) / 2)]


def _clip_mean(settings: Settings) -> float:
    try:
        return float(settings.options.get("clip_mean", 2))
    except ValueError, TypeError, OverflowError:
        raise CodegenError("clip_mean is not a number") from None


class _Weights:
    """Hands out each tensor once, so that none can be overlooked."""

    def __init__(self, tensors: StateDict) -> None:
        self.left = tensors
        self._values = 0

    def take(self, name: str) -> Floats:
        if name not in self.left:
            raise CodegenError(f"{quoted(name)} is missing")
        tensor = self.left.pop(name)()
        self._values += tensor.size
        limits.require(self._values, limits.PARAMETERS, "parameters")
        return tensor

    def dense(self, prefix: str) -> Dense:
        weights, biases = self.take(f"{prefix}.weight"), self.take(f"{prefix}.bias")
        with at(prefix):
            return Dense(weights, biases)

    def stack(self, prefix: str, activation: Activation) -> Iterator[Layer]:
        """A Sequential in which linear layers and activations alternate."""
        for index in count(0, 2):
            if f"{prefix}.{index}.weight" not in self.left:
                return
            yield (dense := self.dense(f"{prefix}.{index}"))
            yield Activate(dense.output_size, activation)

    def lstm(self, prefix: str) -> Iterator[Layer]:
        for index in count():
            if f"{prefix}.weight_ih_l{index}" not in self.left:
                return
            if f"{prefix}.weight_hr_l{index}" in self.left:
                raise CodegenError("its LSTM has a projection (proj_size), which is not supported")
            driven, recalled = (self.take(f"{prefix}.weight_{side}_l{index}") for side in ("ih", "hh"))
            names = (f"{prefix}.bias_{side}_l{index}" for side in ("ih", "hh"))
            biases = [self.take(name) if name in self.left else np.zeros(driven.shape[:1]) for name in names]
            start = np.zeros(recalled.shape[1:])
            with at(prefix):
                layer = LSTM(driven, biases[0], recalled, biases[1], start, start)
            yield layer
