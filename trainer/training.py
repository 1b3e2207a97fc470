"""A whole run: set up, iterate, save, evaluate."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import codegen
from codegen.errors import CodegenError
from codegen.model import Policy
from trainer.checkpoint import example_observations, policy_of
from trainer.environments import Environment, Recipe
from trainer.environments.quadrotor import Aircraft, load_aircraft
from trainer.environments.quadrotor.aircraft_files import aircraft_toml
from trainer.evaluation import Score, score
from trainer.fine_tuning import fine_tuning_presets
from trainer.folder import Metrics, RunFolder
from trainer.learner import Learner
from trainer.models import new_learner
from trainer.settings import Settings, read_settings

SAVE_SECONDS = 2.0
_EVALUATION_SEED = 2**63  # no run has it, and all are compared on the same episodes

Source = str | PathLike[str]


@dataclass(frozen=True)
class Result:
    policy: Policy
    score: Score
    settings: Settings
    metrics: Metrics


def train(
    environment: str | Callable[..., object],
    out: Source | None = None,
    *,
    airframe: Aircraft | Source | None = None,
    init: Policy | Source | None = None,
    resume: bool = False,
    force: bool = False,
    report: Callable[[Settings, dict[str, float]], None] = lambda settings, metrics: None,
    **chosen: Any,
) -> Result:
    """Trains a policy, and keeps the run in the folder `out` if one is given. `chosen` are settings.

    `environment` is a built-in name, a Gymnasium id, `module:factory`, or such a factory itself.
    """
    folder = None if out is None else RunFolder(Path(out))
    aircraft = airframe if airframe is None or isinstance(airframe, Aircraft) else load_aircraft(airframe)
    policy = init if init is None or isinstance(init, Policy) else codegen.load(init)
    if resume:
        if folder is None or not folder.state.exists():
            raise CodegenError(f"there is no run to resume in {out}")
        stored, policy = folder.stored_inputs()
        aircraft, chosen = aircraft or stored, read_settings(folder.settings) | chosen
    elif folder and not force:
        folder.require_free()
    recipe = Recipe(environment, aircraft)
    settings = recipe.settings(_with_presets(chosen, recipe, policy))
    names = recipe.applicable(settings.algorithm)
    identity: dict[str, object] = {"environment": recipe.name, **{n: getattr(settings, n) for n in names}}
    identity["airframe"] = aircraft and aircraft_toml(aircraft)

    # A second BLAS thread costs more than it gains on matrices this small.
    with threadpool_limits(1, "blas"), ExitStack() as stack:
        learner = new_learner(stack.enter_context(closing(recipe.build(settings))), policy)
        spare = stack.enter_context(closing(_fresh(recipe, learner.environment)))
        observations = example_observations(spare)
        metrics: Metrics = folder.restore(learner, identity) if folder and resume else []
        if folder and not resume:
            folder.begin(settings.toml(names), aircraft, policy, force=force)

        def save() -> Policy:
            latest = policy_of(learner, observations)
            if folder:
                folder.save(learner, latest, metrics, identity)
            return latest

        trained = _iterate(learner, metrics, save, report, folder)
        return Result(trained, score(learner, spare), settings, metrics)


def _with_presets(chosen: Mapping[str, Any], recipe: Recipe, init: Policy | None) -> dict[str, Any]:
    if init is None:
        return dict(chosen)
    return fine_tuning_presets(init, recipe.applicable(chosen.get("algorithm", "ppo"))) | dict(chosen)


def _fresh(recipe: Recipe, trained_on: Environment) -> Environment:
    settings = replace(trained_on.settings, environments=trained_on.evaluation_episodes)
    object.__setattr__(settings, "seed", _EVALUATION_SEED)
    return recipe.build(settings)


def _iterate(
    learner: Learner,
    metrics: Metrics,
    save: Callable[[], Policy],
    report: Callable[[Settings, dict[str, float]], None],
    folder: RunFolder | None,
) -> Policy:
    seconds = metrics[-1]["seconds"] if metrics else 0.0
    due = 0.0
    while not learner.finished:
        began = time.perf_counter()
        if began >= due:
            good_steps = learner.steps
            save()
            due = began + max(SAVE_SECONDS, 20 * (time.perf_counter() - began))
        row = learner.iterate()
        if cause := _divergence(learner, row):
            kept = f"; {folder.checkpoint} is from step {good_steps:,}" if folder else ""
            raise CodegenError(f"training diverged by step {learner.steps:,}: {cause}{kept}")
        seconds += time.perf_counter() - began
        metrics.append(row | {"seconds": round(seconds, 3)})
        report(learner.settings, metrics[-1])
    return save()


def _divergence(learner: Learner, row: dict[str, float]) -> str:
    if not math.isfinite(row["reward"]):
        return "a reward was not a finite number; check the environment, or lower the learning rate"
    if not all(network.is_finite() for network in learner.networks):
        return "a weight is no longer finite; lower the learning rate, or check the observations"
    if float(abs(learner.actor.parameters).max()) > 1e4:
        return "the actor's weights have exploded; lower the learning rate"
    return ""
