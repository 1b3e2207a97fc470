"""Joins the trainer's environments to an evaluation, since neither package imports the other."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from codegen.cli.loading import given_airframe
from codegen.errors import CodegenError
from codegen.evaluation import margins
from codegen.evaluation.course import Course
from codegen.flight.layer import plan_flight
from codegen.flight.meaning import explained
from codegen.model import Policy
from codegen.model.airframe import CRAZYFLIE, ROTORS
from codegen.model.closed_loop import require_fit
from codegen.persist_code.rendering import comment
from trainer.environments import Environment, Quadrotor, Recipe
from trainer.environments.quadrotor import Aircraft
from trainer.runs.evaluation import started, trial_flights

_USUAL_HZ = 100.0
_EPISODES, _GYMNASIUM_EPISODES = 1000, 32


def course_for(policy: Policy, given: Namespace) -> Course:
    recipe = Recipe(given.env)
    return (_flights if issubclass(recipe.kind, Quadrotor) else _episodes)(policy, recipe, given)


def _episodes(policy: Policy, recipe: Recipe, given: Namespace) -> Course:
    for option in ("task", "noise", "delay", "airframe"):
        if getattr(given, option) is not None:
            raise CodegenError(f"--{option} is for the quadrotor, and this is {recipe.name}")
    count = given.episodes or (_GYMNASIUM_EPISODES if recipe.kind is Environment else _EPISODES)

    @contextmanager
    def episodes() -> Iterator[Environment]:
        with started(recipe, environments=count, seed=given.seed) as environment:
            require_fit(policy, environment)
            if environment.errors() is None and (given.min_success, given.max_error) != (None, None):
                raise CodegenError(
                    f"{recipe.name} has no target, so no success or final error; use --min-return"
                )
            yield environment

    return Course(episodes, [])


def _flights(policy: Policy, recipe: Recipe, given: Namespace) -> Course:
    if policy.output_size != ROTORS:
        raise CodegenError(f"a quadrotor takes {ROTORS} actions, but the policy gives {policy.output_size}")
    named = given_airframe(given) or policy.airframe
    frame, hz = named or CRAZYFLIE, policy.control_hz or _USUAL_HZ
    task, noise, delay = given.task or "hover", given.noise or 0.0, given.delay or 0.0
    recipe, chosen = (
        replace(recipe, aircraft=Aircraft(frame)),
        {"seed": given.seed, "control_hz": hz, "task": task},
    )
    return Course(
        lambda: trial_flights(recipe, given.episodes or _EPISODES, chosen, noise=noise, delay=delay),
        [
            (
                "Airframe",
                f"{comment(frame.name)}, {frame.mass:.4g} kg" + "; the checkpoint names none" * (not named),
            ),
            ("Rate", f"{hz:g} Hz" + "; the checkpoint names none, so check it" * (not policy.control_hz)),
            ("Conditions", f"{task}, {noise:g} times the standard noise, {1000 * delay:g} ms of delay"),
        ],
        plan_flight(explained(policy, policy_hz=hz), frame),
        lambda: trial_flights(recipe, margins.COUNT, chosen, **margins.conditions()),
    )
