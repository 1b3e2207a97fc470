"""From a finished policy back to an actor that can be trained."""

from typing import Any

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Activation, Dense, Layer, MultiAgent, Policy, Rescale, Sequential
from codegen.model.algebra import clip_after, fold_backward
from codegen.model.closed_loop import require_fit
from codegen.model.containers import in_series
from codegen.model.interface import action_string, drives_rotors, observation_string
from trainer.algorithms.head import Head
from trainer.environments import Environment, Recipe
from trainer.environments.quadrotor.presets import BPTT_LIMITS
from trainer.episodes import action_ends

_GENTLE = {"actor_rate": 0.03, "initial_std": 0.25, "final_std": 0.08, "critic_warmup": 40}
_GENTLE_BPTT = {"actor_rate": 0.25}


def fine_tuning_settings(policy: Policy, recipe: Recipe, chosen: dict[str, Any]) -> dict[str, Any]:
    """Gentle steps, after any new critic has caught up, on the observation that the policy knows."""
    facts: dict[str, Any] = {"observation": observation_string(policy), "control_hz": policy.control_hz}
    facts["action"] = action_string(policy) if drives_rotors(policy) else None
    facts = {name: value for name, value in facts.items() if value and name in recipe.applicable("ppo")}
    if "observation" in recipe.applicable("ppo") and not (facts | chosen).get("observation"):
        raise CodegenError("the policy does not say what it observes; give `observation`")
    # PPO's exploration would blunt a policy that learned through the dynamics.
    usual = recipe.settings(facts | chosen).algorithm if policy.error_limits == BPTT_LIMITS else "ppo"
    algorithm = chosen.get("algorithm", usual)
    gentle = _GENTLE_BPTT if algorithm == "bptt" else _GENTLE
    gentle = {name: value for name, value in gentle.items() if name in recipe.applicable(algorithm)}
    return {"algorithm": algorithm} | gentle | facts | chosen


def trainable(policy: Policy, environment: Environment, head: Head) -> Layer:
    """An actor with the policy's actions, once the trainer's own clip and scale follow it."""
    require_fit(policy, environment)
    if policy.observation_clip is not None:
        raise CodegenError("the policy clips its observations, which the trainer cannot learn through")
    *leaves, (last, agents) = in_series(policy.actor)
    if any(count != agents for _, count in leaves):
        raise CodegenError("only part of the policy is shared between agents, which the trainer cannot learn")
    layers = head.detached([*(leaf for leaf, _ in leaves), last])

    clip, wanted = action_ends(environment)
    own = policy.action_scale or Rescale(np.ones(policy.output_size), np.zeros(policy.output_size))
    change = Rescale(own.scale / wanted.scale, (own.offset - wanted.offset) / wanted.scale)
    if policy.action_clip is not None:
        bounds = clip_after(policy.action_clip, change)
        if not np.allclose([bounds.low, bounds.high], [clip.low, clip.high], atol=1e-5):
            raise CodegenError("the policy clips its actions to other bounds than the environment's")
    if not np.allclose([change.scale - 1, change.offset], 0, atol=1e-6):
        if not (isinstance(last, Dense) and last.activation is Activation.IDENTITY and agents == 1):
            raise CodegenError("the policy's actions span another range than the environment's")
        layers[-1] = fold_backward(last, change)
    return Sequential(layers) if agents == 1 else MultiAgent(Sequential(layers), agents)
