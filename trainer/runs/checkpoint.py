"""From a learner to a policy that holds everything between raw observations and actions in real units."""

import json

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Dense, Example, Layer, Policy, Sequential, Standardize
from codegen.model.algebra import as_rescale, fold_forward
from codegen.model.containers import cast
from codegen.model.policy import UNFINISHED
from codegen.model.training import Score
from trainer.algorithms.learner import Learner
from trainer.arrays import Array, on_host
from trainer.environments import Environment
from trainer.episodes import Episodes, action_ends

_EXAMPLE_STEPS, _EXAMPLE_BATCH = 16, 2


def example_observations(environment: Environment) -> Array:
    """What some of the environments show under random actions: [steps, inputs, batch]."""
    episodes, seen = Episodes(environment, stagger=False), []
    shape = (_EXAMPLE_STEPS, len(environment.action_low), environment.count)
    for actions in environment.device.put(np.random.default_rng(0).uniform(-1, 1, shape)):
        seen.append(environment.observe()[:, :_EXAMPLE_BATCH].astype(np.float32))
        episodes.step(actions)
        episodes.restart()
    observations = np.stack(seen)
    if not np.isfinite(observations).all():
        raise CodegenError(f"under random actions, {environment.name} gave an observation that is not finite")
    return observations


def policy_of(learner: Learner, observations: Array, score: Score | None = None) -> Policy:
    """The example's actions come from the trainer's own network, so export proves that nothing was lost."""
    environment, settings, actor = learner.environment, learner.settings, learner.deployed()
    clip, rescale = action_ends(environment)
    memory = actor.network.memory(observations.shape[2])
    actions = on_host(np.stack([actor.act(step, memory) for step in observations])).swapaxes(1, 2)
    actions = rescale.run(clip.run(actions)).astype(np.float32)

    about = {"name": environment.name}
    if environment.observation_string:  # these are the conventions that RLtools calls l2f
        about = {"name": "l2f", "observation": environment.observation_string}
    name = f"{environment.name}, {settings.algorithm}, seed {settings.seed}"
    layers = actor.layers()
    return Policy(
        _without_normaliser(layers) if settings.network == "raptor" else layers,
        Example(on_host(observations).swapaxes(1, 2), actions),
        action_clip=clip if np.isfinite(np.hstack([clip.low, clip.high])).any() else None,
        action_scale=None if rescale.is_identity else rescale,
        name=name if learner.finished else f"{UNFINISHED} at step {learner.steps}: {name}",
        meta=json.dumps({"environment": about}),
        control_hz=environment.control_hz,
        action_meaning=environment.action_meaning,
        airframe=environment.airframe,
        error_limits=environment.error_limits,
        score=score,
        conditions=environment.conditions,
    )


def _without_normaliser(layers: Layer) -> Layer:
    """PX4 has three layers compiled in, so the first takes the normaliser's place too."""
    match layers:
        case Sequential(layers=(Standardize() as scaling, Dense() as first, *others)):
            return cast(Sequential([fold_forward(as_rescale(scaling), first), *others]), np.float32)
    return layers
