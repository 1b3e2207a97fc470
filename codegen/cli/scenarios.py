"""Joins the trainer's environments to an evaluation, since neither package imports the other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Annotated, Any, Literal

from typer import Option

from codegen.cli.options import Meaning
from codegen.cli.parsing import number
from codegen.errors import CodegenError
from codegen.evaluation import margins
from codegen.evaluation.controllers import seen_by, taken_from
from codegen.evaluation.scenario import Scenario
from codegen.flight.layer import plan_flight
from codegen.model import Policy, raptor
from codegen.model.airframe import CRAZYFLIE, ROTORS
from codegen.model.closed_loop import require_fit
from codegen.model.interface import action_string, drives_rotors, explained, observation_string
from codegen.model.training import Conditions
from codegen.persist_code.rendering import comment
from trainer.environments import Environment, Quadrotor, Recipe
from trainer.environments.quadrotor import Aircraft
from trainer.environments.quadrotor.advice import disturbances
from trainer.environments.quadrotor.presets import BPTT_LIMITS
from trainer.runs.evaluation import started, trial_flights

_FOREIGN = Conditions("hover", noise=1, delay=0, randomisation=0)  # for a checkpoint that names none
_EPISODES, _GYMNASIUM_EPISODES = 1000, 32
_MOST_EPISODES = 100_000

_flying = partial(Option, rich_help_panel="The quadrotor's flights; by default as in its training")


@dataclass(frozen=True)
class Trial:
    env: Annotated[str, Option(help="quadrotor, pendulum, a Gymnasium id, or module:factory.")]
    episodes: Annotated[
        int | None,
        Option(
            parser=number(1, _MOST_EPISODES, whole=True),
            metavar="N",
            help="How many to run.",
            show_default=f"{_EPISODES}; in Gymnasium {_GYMNASIUM_EPISODES}",
        ),
    ] = None
    seed: Annotated[
        int, Option(parser=number(0, 2**32, whole=True), metavar="N", help="Of the episodes.")
    ] = 0
    task: Annotated[Literal["hover", "track"] | None, _flying(help="A fixed or a moving target.")] = None
    noise: Annotated[
        float | None, _flying(parser=number(0, 10), metavar="X", help="Times the standard sensor noise.")
    ] = None
    delay: Annotated[
        float | None, _flying(parser=number(0, 0.2), metavar="SECONDS", help="Of the actions.")
    ] = None
    randomisation: Annotated[
        float | None, _flying(parser=number(0, 10), metavar="X", help="Times the airframe's uncertainties.")
    ] = None

    @property
    def conditions(self) -> dict[str, Any]:
        """Those that were given."""
        values = {each.name: getattr(self, each.name) for each in fields(Conditions)}
        return {name: value for name, value in values.items() if value is not None}


def scenario_for(policy: Policy, given: Trial, meaning: Meaning, needs_target: bool) -> Scenario:
    recipe = Recipe(given.env)
    kind = recipe.kind
    has_meaning = issubclass(kind, Quadrotor) and kind.inherits("observe", "advance", "step")
    if has_meaning and kind.errors is Quadrotor.errors:
        return _flights(policy, recipe, given, meaning)
    for option in [*given.conditions, *(["airframe"] if meaning.airframe else [])]:
        raise CodegenError(f"--{option} is for the quadrotor in its flight layer, and this is {recipe.name}")
    return _episodes(policy, recipe, given, needs_target)


def _episodes(policy: Policy, recipe: Recipe, given: Trial, needs_target: bool) -> Scenario:
    count = given.episodes or (_GYMNASIUM_EPISODES if recipe.kind is Environment else _EPISODES)
    facts = {"observation": observation_string(policy), "control_hz": policy.control_hz}
    facts["action"] = action_string(policy) if drives_rotors(policy) else None
    known = {name: fact for name, fact in facts.items() if fact and issubclass(recipe.kind, Quadrotor)}

    @contextmanager
    def episodes() -> Iterator[Environment]:
        with started(recipe, environments=count, seed=given.seed, **known) as environment:
            require_fit(policy, environment)
            if environment.errors() is None and needs_target:
                raise CodegenError(
                    f"{recipe.name} has no target, so no success or final error; use --min-return"
                )
            yield environment

    return Scenario(episodes, [])


def _flights(policy: Policy, recipe: Recipe, given: Trial, meaning: Meaning) -> Scenario:
    if policy.output_size != ROTORS:
        raise CodegenError(f"a quadrotor takes {ROTORS} actions, but the policy gives {policy.output_size}")
    named = meaning.load_airframe() or policy.airframe
    frame, hz = named or CRAZYFLIE, policy.control_hz or float(raptor.HZ)
    conditions = replace(policy.conditions or _FOREIGN, **given.conditions)
    imposed = {name: value for name, value in given.conditions.items() if name in ("noise", "delay")}
    flight = plan_flight(explained(policy, policy_hz=hz), frame)
    recipe = replace(recipe, aircraft=Aircraft(frame))
    chosen = {
        "seed": given.seed,
        "control_hz": hz,
        "observation": seen_by(flight),
        "action": taken_from(flight),
    }
    nominal = chosen | {"task": given.task or "hover", "randomisation": 0}
    airframe, rate = f"{comment(frame.name)}, {frame.mass:.4g} kg", f"{hz:g} Hz"
    setting = [
        ("Airframe", airframe if named else f"{airframe}; the checkpoint names none"),
        ("Rate", rate if policy.control_hz else f"{rate}; the checkpoint names none, so check it"),
    ]
    if policy.conditions:
        setting.append(("Trained", str(policy.conditions)))
        if policy.error_limits == BPTT_LIMITS:
            setting.append(("And with", disturbances(policy.conditions.randomisation)))
    described = str(conditions).replace("up to ", "") if "delay" in imposed else str(conditions)
    setting.append(("Conditions", "as under Trained" if described == str(policy.conditions) else described))
    return Scenario(
        lambda: trial_flights(recipe, given.episodes or _EPISODES, chosen | asdict(conditions), **imposed),
        setting,
        flight,
        lambda: trial_flights(recipe, margins.COUNT, nominal, **margins.conditions()),
        imposed.get("delay", min(frame.latency, conditions.delay)),
        given.seed,
    )
