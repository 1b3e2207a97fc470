"""Fresh episodes to judge a policy on, and the score of an actor without exploration."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codegen.model.closed_loop import Results, Score, play
from trainer.algorithms.deployed import Deployed
from trainer.arrays import Array, on_host
from trainer.environments import Environment, Quadrotor, Recipe
from trainer.episodes import action_scaler

# The order of a policy_vehicle, which the flight layer takes.
_VEHICLE = "Position.LinearVelocity.OrientationQuaternion.AngularVelocity"


def score(actor: Deployed, environment: Environment) -> Score:
    device, scaled = environment.device, action_scaler(environment)
    memory, never = actor.network.memory(environment.count), device.zeros(environment.count, dtype=bool)

    def act(observations: Array) -> tuple[Array, Array]:
        return scaled(actor.act(observations, memory)), never

    environment.reset_all()
    return Results._make(each if each is None else on_host(each) for each in play(environment, act)).score


@contextmanager
def started(recipe: Recipe, **chosen: Any) -> Iterator[Environment]:
    with closing(recipe.build(recipe.settings(chosen))) as environment:
        environment.reset_all()
        yield environment


@contextmanager
def trial_flights(
    recipe: Recipe, count: int, chosen: Mapping[str, Any], **conditions: ArrayLike
) -> Iterator[Environment]:
    """The nominal aircraft, seen whole, under the conditions that `Quadrotor.impose` takes."""
    most = {name: float(np.max(conditions[name])) for name in ("noise", "delay")}
    fixed = {"environments": count, "observation": _VEHICLE, "action_history": -1, "randomisation": 0}
    with started(recipe, **chosen, **most, **fixed) as quadrotor:
        assert isinstance(quadrotor, Quadrotor)
        quadrotor.impose(**conditions)
        yield quadrotor
