"""The layers that each kind of policy acts with."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.sb3.settings import Settings
from codegen.formats.torch.weights import Weights, in_running_order
from codegen.model import Activate, Activation, Argmax, Clip, Layer, Rescale

ON_POLICY = ("ActorCriticPolicy", "RecurrentActorCriticPolicy")

# What deterministic actions do not depend on.
_UNUSED = (
    r"log_std|(value_net|mlp_extractor\.value_net|lstm_critic|critic)\."
    r"|actor\.log_std|(actor|critic|q_net)_target\.|actor\.latent_pi\.\d+\.steps"
)


def actor_layers(kind: str, settings: Settings, weights: Weights) -> list[Layer]:
    activation = settings.activation(Activation.TANH if kind in ON_POLICY else Activation.RELU)
    clips_mean = (
        kind != "TD3Policy" and "actor.mu.0.weight" in weights.left
    )  # for state-dependent exploration
    if kind in ON_POLICY:
        layers = [
            *weights.recurrent("lstm_actor"),
            *_stack(weights, "mlp_extractor.shared_net", activation),  # until version 1.8
            *_stack(weights, "mlp_extractor.policy_net", activation),
            weights.dense("action_net"),
        ]
    elif kind in ("TD3Policy", "DQNPolicy"):
        layers = [*_stack(weights, "actor.mu" if kind == "TD3Policy" else "q_net.q_net", activation)][:-1]
    else:
        layers = [
            *_latent(settings, weights, activation),
            weights.dense("actor.mu.0" if clips_mean else "actor.mu"),
        ]
    weights.require_used(unless=_UNUSED)
    if not layers:
        raise CodegenError("the network has no weights")
    return [*layers, *_to_action_space(kind, settings, layers[-1].output_size, clips_mean)]


def _to_action_space(kind: str, settings: Settings, size: int, clips_mean: bool) -> list[Layer]:
    if (choices := settings.discrete_actions()) is not None:
        if size != choices:
            raise CodegenError(f"the network does not score the action space's {choices} choices")
        return [Argmax(size)]
    low, high = settings.action_box()
    if size != len(low):
        raise CodegenError(f"the network does not give the action space's {len(low)} values")
    if kind in ON_POLICY and not settings.options.get("squash_output"):
        return [Clip(low, high)]
    if not np.isfinite(np.concatenate([low, high])).all():
        raise CodegenError("squashed actions need an action space with finite bounds")
    to_box = Rescale((high - low) / 2, (high + low) / 2)
    # Up to version 2.1, squash_output without state-dependent exploration rescaled but never squashed.
    if kind in ON_POLICY and not settings.data.get("use_sde"):
        return [to_box]
    squash: list[Layer] = [Activate(size, Activation.TANH)]
    if clips_mean:
        bound = np.tanh(np.full(size, settings.number("clip_mean", 2)))
        squash.append(Clip(-bound, bound))
    return [*squash, to_box]


def _latent(settings: Settings, weights: Weights, activation: Activation) -> list[Layer]:
    """The body of SAC, TQC or CrossQ, which has a batch norm before each dense layer."""
    layers: list[Layer] = []
    modules = {name.rpartition(".")[0] for name in weights.left if name.startswith("actor.latent_pi.")}
    for module in in_running_order(list(modules)):
        if f"{module}.ra_mean" in weights.left:
            epsilon = settings.number("batch_norm_eps", 1e-3)
            layers.append(weights.batch_norm(module, "ra_mean ra_var scale bias", epsilon))
        else:
            layers += [dense := weights.dense(module), Activate(dense.output_size, activation)]
    return layers


def _stack(weights: Weights, prefix: str, activation: Activation) -> Iterator[Layer]:
    """A Sequential in which linear layers and activations alternate."""
    for index in count(0, 2):
        if f"{prefix}.{index}.weight" not in weights.left:
            return
        yield (dense := weights.dense(f"{prefix}.{index}"))
        yield Activate(dense.output_size, activation)
