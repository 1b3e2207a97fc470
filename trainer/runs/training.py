"""A whole run: set up, iterate, save, evaluate."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import codegen
from codegen.errors import CodegenError
from codegen.model import Policy
from codegen.model.training import Score
from trainer.algorithms.learner import Learner
from trainer.arrays import Array
from trainer.environments.quadrotor import Aircraft
from trainer.models import new_learner
from trainer.runs.checkpoint import example_observations, policy_of
from trainer.runs.evaluation import fresh, score
from trainer.runs.fine_tuning import fine_tuning_settings
from trainer.runs.folder import Metrics, RunFolder
from trainer.runs.inputs import Inputs, Source
from trainer.runs.snapshots import restore, snapshot
from trainer.settings import Settings

SAVE_SECONDS = 2.0
WORK_PER_SAVE = 20  # in its own durations, should a save be slow

Report = Callable[[Settings, dict[str, float]], None]


@dataclass(frozen=True)
class Result:
    policy: Policy
    score: Score
    settings: Settings = field(repr=False)
    metrics: Metrics = field(repr=False)
    episode_steps: int = field(repr=False)  # the most, in the episodes of the score


def train(
    environment: str | Callable[..., object],
    out: Source | None = None,
    *,
    airframe: Aircraft | Source | None = None,
    init: Policy | Source | None = None,
    resume: bool = False,
    force: bool = False,
    report: Report = lambda settings, metrics: None,
    **chosen: Any,
) -> Result:
    """Trains a policy, and keeps the run in the folder `out` if one is given. `chosen` are settings.

    `environment` is a built-in name, a Gymnasium id, `module:factory`, or such a factory itself.
    """
    folder = None if out is None else RunFolder(Path(out))
    inputs = Inputs.read(environment, airframe, init, chosen)
    if resume:
        if folder is None or not folder.state.exists():
            where = f" in {out}" if out else ""
            raise CodegenError(f"there is no run to resume{where}; give its folder as `out`")
        inputs = folder.reopen(inputs)
    elif folder:
        folder.require_free(force=force)
    recipe, chosen, policy = inputs
    if policy is not None:
        chosen = fine_tuning_settings(policy, recipe, chosen)
    settings = recipe.settings(chosen, recurrent=bool(policy and policy.recurrent))

    # A second BLAS thread costs more than it gains on matrices this small.
    with threadpool_limits(1, "blas"), ExitStack() as stack:
        learner = new_learner(stack.enter_context(closing(recipe.build(settings))), policy)
        if not resume:
            learner.environment.require_exportable()
        spare = stack.enter_context(closing(fresh(recipe, learner.environment)))
        observations = example_observations(spare)
        metrics: Metrics = folder.restore(learner) if folder and resume else []
        if folder and not resume:
            folder.begin(recipe, settings, policy, force=force)
            if not force:  # after a forced start, the folder may hold the only copy of `init`
                stack.callback(folder.clear_unless_saved)
        _iterate(learner, metrics, observations, folder, report)
        found = score(learner.deployed(), recipe, spare)
        trained = policy_of(learner, observations, found)
        if folder:
            folder.save(learner, trained, metrics)
        return Result(trained, found, settings, metrics, spare.step_limit)


def _iterate(
    learner: Learner, metrics: Metrics, observations: Array, folder: RunFolder | None, report: Report
) -> None:
    seconds, due = metrics[-1]["seconds"] if metrics else 0.0, 0.0
    while not learner.finished:
        began = time.perf_counter()
        if folder and began >= due:
            folder.save(learner, policy_of(learner, observations), metrics)
            due = began + max(SAVE_SECONDS, WORK_PER_SAVE * (time.perf_counter() - began))
        good = {name: array.copy() for name, array in snapshot(learner.actor).items()}, learner.steps
        row = learner.iterate()
        if cause := _divergence(learner, row):
            restore(learner.actor, good[0], learner.environment.device)
            learner.steps = good[1]
            kept = ""
            if folder:
                codegen.save(policy_of(learner, observations), folder.checkpoint)
                kept = f"; {folder.checkpoint} is the last good policy, from step {learner.steps:,}"
            raise CodegenError(f"training diverged by step {row['steps']:,}: {cause}{kept}")
        seconds += time.perf_counter() - began
        metrics.append(row | {"seconds": round(seconds, 3)})
        report(learner.settings, metrics[-1])


def _divergence(learner: Learner, row: dict[str, float]) -> str:
    if not math.isfinite(row["reward"]):
        return "a reward was not a finite number; check the environment, or lower the learning rate"
    if not all(network.is_finite() for network in learner.networks):
        return "a weight is no longer finite; lower the learning rate, or check the observations"
    if float(abs(learner.actor.parameters).max()) > 1e4:
        return "the actor's weights have exploded; lower the learning rate"
    return ""
