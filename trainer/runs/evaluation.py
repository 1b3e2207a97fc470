"""Fresh episodes to judge a policy on, and the score of an actor without exploration."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codegen.model.closed_loop import Results, play
from codegen.model.training import Score
from trainer.algorithms.deployed import Deployed
from trainer.arrays import Array, on_host
from trainer.environments import Environment, Quadrotor, Recipe
from trainer.episodes import action_ends, action_scaler

_EVALUATION_SEED = 2**63 - 1  # all runs are compared on the same episodes


def fresh(recipe: Recipe, trained_on: Environment, **changes: Any) -> Environment:
    count = trained_on.evaluation_episodes
    return recipe.build(replace(trained_on.settings, environments=count, seed=_EVALUATION_SEED, **changes))


def score(actor: Deployed, recipe: Recipe, environment: Environment) -> Score:
    results = _flown(actor, environment)
    found = replace(results.score, error_unit=environment.error_unit)
    if environment.conditions and environment.conditions.task != "hover":
        with closing(fresh(recipe, environment, task="hover")) as still:
            found = replace(found, still_success=_flown(actor, still).score.success)
    return replace(found, learned=_clearly_more(results.returns, _idle(environment).returns))


def _flown(actor: Deployed, environment: Environment) -> Results:
    scaled, memory = action_scaler(environment), actor.network.memory(environment.count)
    return _played(environment, lambda observations: scaled(actor.act(observations, memory)))


def _idle(environment: Environment) -> Results:
    """Under the action that a new policy starts from."""
    resting = environment.resting_action
    action = action_ends(environment)[1].offset if resting is None else resting
    actions = environment.device.put(np.repeat(action[:, None], environment.count, 1))
    return _played(environment, lambda observations: actions)


def _played(environment: Environment, act: Callable[[Array], Array]) -> Results:
    never = environment.device.zeros(environment.count, dtype=bool)
    environment.reset_all()
    results = play(environment, lambda observations: (act(observations), never))
    return Results._make(each if each is None else on_host(each) for each in results)


def _clearly_more(returns: Array, others: Array) -> bool:
    """By twice the standard error of the difference."""
    spread = np.sqrt((returns.var() + others.var()) / len(returns))
    return bool(returns.mean() - others.mean() > 2 * spread)


@contextmanager
def started(recipe: Recipe, **chosen: Any) -> Iterator[Environment]:
    with closing(recipe.build(recipe.settings(chosen))) as environment:
        environment.reset_all()
        yield environment


@contextmanager
def trial_flights(
    recipe: Recipe, count: int, chosen: Mapping[str, Any], **conditions: ArrayLike
) -> Iterator[Environment]:
    """Flights with errors unclipped. `conditions` are imposed, in place of what the episodes would draw."""
    settings = {**chosen, "environments": count, "clip_errors": False, "action_history": -1}
    for name in conditions.keys() & {"noise", "delay"}:
        settings[name] = float(np.asarray(conditions[name]).max())
    with started(recipe, **settings) as quadrotor:
        assert isinstance(quadrotor, Quadrotor)
        quadrotor.impose(**conditions)
        yield quadrotor
