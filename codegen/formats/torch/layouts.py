"""Where each training library keeps its actor in a checkpoint, and what its player does around it."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.activations import Part, Slot
from codegen.formats.source import Undecided
from codegen.formats.torch.archive import TO_ONNX
from codegen.formats.torch.weights import Weights
from codegen.model import Argmax, Clip, Dense, Layer, Rescale
from codegen.model.arrays import Floats

UNKNOWN_NORMALISER = "bare weights do not show whether the observations were normalised"


class Actor(NamedTuple):
    parts: list[Part]
    lost_normaliser: str | None = None


def rsl_rl(weights: Weights, output: str | None) -> Actor | None:
    """Up to version 3, one module holds the actor and the critic. A distilled student is the actor."""
    root = weights.find(r"((?:model_state_dict\.)?)(?:log_)?std")
    if root is None and not weights.find(r"(model_state_dict\.)actor_obs_normalizer\._mean"):
        return None
    root = "model_state_dict." if root is None else root
    role = "student" if weights.modules(f"{root}student") else "actor"
    if f"{root}{role}.0.weight" not in weights.left:
        return None
    normaliser = _empirical(weights, f"{root}{role}_obs_normalizer.") or _empirical(
        weights, "obs_norm_state_dict."
    )
    body = [*weights.recurrent(f"{root}memory_{role[0]}.rnn"), *weights.stack(f"{root}{role}")]
    if not weights.find(rf"({re.escape(root)})(?:log_)?std"):
        body = _means(body)
    weights.require_used(root, r"(log_)?std$|critic|teacher|memory_[ct]\.")
    lost = None if root or normaliser else UNKNOWN_NORMALISER
    return Actor([*normaliser, *body], lost)


def rsl_rl_4(weights: Weights, output: str | None) -> Actor | None:
    if not (root := weights.find(r"((?:actor|student)_state_dict\.)mlp\.0\.weight")):
        return None
    normaliser = _empirical(weights, f"{root}obs_normalizer.")
    body = [*weights.recurrent(f"{root}rnn.rnn"), *weights.stack(f"{root}mlp")]
    spread = r"(?:distribution\.)?(?:log_)?std(?:_param)?$"
    if not weights.find(f"({re.escape(root)}){spread}"):
        if output not in ("all", "means"):
            raise Undecided(
                "it does not say what its last layer gives. Give `output='all'` for the actions themselves,"
                " or `output='means'` for a Gaussian's means followed by its spreads",
                [{"output": "all"}, {"output": "means"}],
            )
        body = _means(body) if output == "means" else body
    weights.require_used(root, spread)
    return Actor([*normaliser, *body])


def rl_games(weights: Weights, output: str | None) -> Actor | None:
    root = weights.find(r"(.*)a2c_network\.(?:mu|logits)\.weight")
    if root is None:
        return None
    net = f"{root}a2c_network."
    statistics = weights.find(rf"((?:{re.escape(root)})?running_mean_std\.)running_mean")
    normaliser = _running(weights, statistics) if statistics else []
    mlp = weights.stack(f"{net}actor_mlp")
    rnn = [
        part for name in ("rnn", "a_rnn", "layer_norm", "a_layer_norm") for part in weights.stack(net + name)
    ]
    if weights.modules(f"{net}mu"):
        head = weights.stack(f"{net}mu")
        head.append(_limit(_size(head), 1))
    else:
        head = weights.stack(f"{net}logits")
        head.append(Argmax(_size(head)))
    weights.require_used(net, r"sigma|value|critic|c_rnn|c_layer_norm")
    weights.require_used(f"{root}running_mean_std.")
    orders = [[*normaliser, *mlp, *rnn, *head], *([[*normaliser, *rnn, *mlp, *head]] if rnn and mlp else [])]
    if len(fitting := list(filter(chains, orders))) != 1:
        raise CodegenError(f"the sizes of its layers do not show how they are joined; {TO_ONNX}")
    return Actor(fitting[0], None if root or normaliser else UNKNOWN_NORMALISER)


def sample_factory(weights: Weights, output: str | None) -> Actor | None:
    root = weights.find(r"(.*)action_parameterization\.distribution_linear\.weight")
    if root is None:
        return None
    statistics = weights.find(r"(.*obs_normalizer\.running_mean_std\.running_mean_std\.\w+\.)running_mean")
    parts: list[Part] = [*(_running(weights, statistics) if statistics else [])]
    for name in ("encoder", "actor_encoder", "core", "actor_core", "decoder", "actor_decoder"):
        modules = weights.modules(root + name)
        if len({module.rpartition(".")[0] for module in modules}) > 1:
            raise CodegenError(f"its {name} has several parts, and nothing says how they join; {TO_ONNX}")
        parts += weights.stack(root + name)
    parts += weights.stack(f"{root}action_parameterization")
    if f"{root}action_parameterization.learned_stddev" not in weights.left and output != "all":
        parts = _means(parts)
    weights.require_used(root, r"critic|returns_normalizer|action_parameterization\.learned_stddev")
    return Actor(parts)


def skrl(weights: Weights, output: str | None) -> Actor | None:
    marks = r"(\w+_preprocessor\.running_variance|policy\.log_std_parameter|policy\.\w+_container\..*)"
    modules = [name for name in weights.modules("policy") if not re.match(r"policy\.(value|log_std)", name)]
    if not modules or not weights.find(marks):
        return None
    parts: list[Part] = []
    # Since version 2 the policy's is the observation preprocessor, and the other is the critic's.
    for name in ("observation_preprocessor.", "state_preprocessor."):
        if not parts and f"{name}running_mean" in weights.left:
            mean = weights.vector(f"{name}running_mean")
            spread = np.sqrt(weights.vector(f"{name}running_variance", len(mean))) + 1e-8
            parts += [_standardizing(mean, spread), _limit(len(mean), 5)]
    parts += weights.run(modules)
    weights.require_used("policy.", r"value|log_std")
    return Actor(parts)


def cleanrl_ppo(weights: Weights, output: str | None) -> Actor | None:
    root = weights.find(r"(.*)actor_logstd")
    if root is None or not weights.modules(f"{root}actor_mean"):
        return None
    parts = weights.stack(f"{root}actor_mean")
    weights.require_used(root, r"actor_logstd|critic")
    return Actor(parts, "CleanRL keeps its normaliser in the environment, and does not save it")


def cleanrl_off_policy(weights: Weights, output: str | None) -> Actor | None:
    """DDPG, TD3 and SAC. The actor is saved alone, or first in a tuple."""
    root = weights.find(r"(.*)action_scale")
    head = weights.find(rf"({re.escape(root or '')}fc_(?:mu|mean))\.weight")
    if root is None or head is None:
        return None
    parts = weights.run([f"{root}fc1", f"{root}fc2", head])
    scale, offset = (weights.vector(f"{root}action_{name}") for name in ("scale", "bias"))
    weights.require_used(root, r"fc_logstd")
    return Actor([*parts, Rescale(scale, offset)])


def phoenix(weights: Weights, output: str | None) -> Actor | None:
    if "obs_oms.mean" not in weights.left or not weights.modules("pi.net"):
        return None
    mean = weights.vector("obs_oms.mean")
    parts = [_standardizing(mean, weights.vector("obs_oms.std", len(mean)) + 1e-5), *weights.stack("pi.net")]
    weights.require_used("pi.", r"log_std")
    return Actor(parts)


def omnidrones(weights: Weights, output: str | None) -> Actor | None:
    """Its encoder starts with a layer norm, in place of a normaliser."""
    if not (root := weights.find(r"(actor_params\.module\.)act_dist\.fc_mean\.weight")):
        return None
    parts = [*weights.stack(f"{root}encoder"), *weights.stack(f"{root}act_dist.fc_mean")]
    weights.require_used(root, r"act_dist\.log_std")
    return Actor(parts)


LAYOUTS: dict[str, Callable[[Weights, str | None], Actor | None]] = {
    "rsl_rl": rsl_rl,
    "rsl_rl 4 or later": rsl_rl_4,
    "rl_games": rl_games,
    "Sample Factory": sample_factory,
    "skrl": skrl,
    "CleanRL's PPO": cleanrl_ppo,
    "CleanRL": cleanrl_off_policy,
    "Phoenix": phoenix,
    "OmniDrones": omnidrones,
}


def chains(parts: Sequence[Part]) -> bool:
    layers = [part for part in parts if not isinstance(part, Slot)]
    return all(first.output_size == second.input_size for first, second in pairwise(layers))


def _size(parts: Sequence[Part]) -> int:
    return [part for part in parts if not isinstance(part, Slot)][-1].output_size


def _means(parts: list[Part]) -> list[Part]:
    """The first half of the last layer, whose second half gives the spreads."""
    match parts:
        case [*before, Dense() as last, Slot()] if last.output_size % 2 == 0:
            half = last.output_size // 2
            return [*before, Dense(last.weights[:half], last.biases[:half]), Slot()]
    raise CodegenError(f"its last layer does not give means and as many spreads; {TO_ONNX}")


def _limit(size: int, bound: float) -> Clip:
    return Clip(np.full(size, -bound), np.full(size, bound))


def _standardizing(mean: Floats, spread: Floats) -> Rescale:
    return Rescale(1 / spread, -mean / spread)


def _empirical(weights: Weights, prefix: str) -> list[Layer]:
    """rsl_rl's normaliser."""
    if f"{prefix}_mean" not in weights.left:
        return []
    mean = weights.vector(f"{prefix}_mean")
    spread = weights.vector(f"{prefix}_std", len(mean)) + 1e-2
    for name in ("_var", "count"):
        weights.left.pop(prefix + name, None)
    return [_standardizing(mean, spread)]


def _running(weights: Weights, prefix: str) -> list[Layer]:
    """The normaliser of rl_games, which Sample Factory shares."""
    mean = weights.vector(f"{prefix}running_mean")
    spread = np.sqrt(weights.vector(f"{prefix}running_var", len(mean)) + 1e-5)
    weights.left.pop(f"{prefix}count", None)
    return [_standardizing(mean, spread), _limit(len(mean), 5)]
