"""What a run starts from, and whether a request to resume means the same."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import codegen
from codegen.errors import CodegenError
from codegen.model import Policy
from codegen.model.terms import same_observation
from trainer.environments import Environment, Quadrotor, Recipe
from trainer.environments.quadrotor import Aircraft, load_aircraft
from trainer.environments.quadrotor.sensors import MOST_TERMS
from trainer.settings import checked

# The settings that can be spelt in several ways. Only the environment knows what they come to.
_OBSERVED = ("observation", "action_history")

Source = str | PathLike[str]


class Inputs(NamedTuple):
    recipe: Recipe
    chosen: dict[str, Any]
    init: Policy | None

    @classmethod
    def read(
        cls,
        environment: str | Callable[..., object],
        airframe: Aircraft | Source | None,
        init: Policy | Source | None,
        chosen: dict[str, Any],
    ) -> Inputs:
        aircraft = airframe if airframe is None or isinstance(airframe, Aircraft) else load_aircraft(airframe)
        policy = init if init is None or isinstance(init, Policy) else _first_policy(init)
        return cls(Recipe(environment, aircraft), chosen, policy)


def _first_policy(path: Source) -> Policy:
    try:
        return codegen.load(path)
    except CodegenError as error:
        if "`" not in str(error):  # it names no keyword
            raise
        raise CodegenError(
            f"{error}. `codegen convert` takes that option; fine-tune what it writes"
        ) from None


def changes(run: Inputs, asked: Inputs) -> Iterator[str]:
    """Each thing that is asked for, and differs from the run's. What is not asked for stays."""
    chosen = {name: checked(name, value) for name, value in asked.chosen.items()}
    differing = {name: value for name, value in chosen.items() if run.chosen.get(name, value) != value}
    for name, value in differing.items():
        if not _means_the_same(run, name, differing):
            yield f"{name} was {run.chosen[name]}, not {value}"
    if aircraft := asked.recipe.aircraft:
        flown = _built(run, {})
        assert isinstance(flown, Quadrotor)
        if not flown.aircraft.is_like(aircraft):
            yield f"airframe was another, {flown.aircraft.airframe.name}"
    # A copy has no file, so its hash is that of its layers.
    if asked.init and replace(asked.init).sha256 != (run.init and replace(run.init).sha256):
        yield "first policy was another"


def _means_the_same(run: Inputs, name: str, differing: Mapping[str, Any]) -> bool:
    was, asked = run.chosen[name], differing[name]
    if name in _OBSERVED:
        other = _built(run, {each: differing[each] for each in _OBSERVED if each in differing})
        return same_observation(_built(run, {}).observation_string, other.observation_string, MOST_TERMS)
    if name == "step_limit":
        return {was, asked} == {0, _built(run, {}).step_limit}
    return name == "activation" and was.upper() == asked.upper()


def _built(run: Inputs, changed: Mapping[str, Any]) -> Environment:
    settings = replace(run.recipe.settings(run.chosen), environments=1, **changed)
    with closing(run.recipe.build(settings)) as environment:
        return environment
