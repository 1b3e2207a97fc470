from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from codegen.cli.commands.source import load
from codegen.cli.progress import progress
from codegen.cli.reports import Row, print_json, print_table
from codegen.errors import CodegenError, at
from codegen.evaluation import margins
from codegen.evaluation.controllers import Library
from codegen.evaluation.episodes import run_episodes
from codegen.evaluation.report import report_html
from codegen.evaluation.results import THRESHOLDS, Evaluation
from codegen.firmware.flight import Flight, plan_flight
from codegen.firmware.meaning import explained
from codegen.lowering import lower
from codegen.model import Policy
from codegen.model.airframe import CRAZYFLIE
from codegen.outputs import replace_outputs, require_replaceable
from codegen.persist_code.rendering import comment
from codegen.targets import TARGETS
from trainer.environments import Environment, Quadrotor, Recipe
from trainer.environments.quadrotor import Aircraft, load_aircraft

# A policy_vehicle, as the simulator gives it.
_VEHICLE = "Position.LinearVelocity.OrientationQuaternion.AngularVelocity"
_USUAL_HZ = 100.0


class _Course(NamedTuple):
    """Where the policy runs. Each call of `episodes` starts the same ones."""

    episodes: Callable[[], Environment]
    rows: list[Row]
    flight: Flight | None = None
    stressed: Callable[[], Environment] | None = None


def run(given: Namespace) -> None:
    policy = load(given)
    thresholds = {name: bound for name in THRESHOLDS if (bound := getattr(given, name)) is not None}
    if not given.force:
        require_replaceable(given.report)
    with at(given.file):
        policy = explained(policy, given.observation, given.action, given.policy_hz)
        recipe = Recipe(given.env)
        course = (_flights if issubclass(recipe.kind, Quadrotor) else _episodes)(policy, recipe, given)
        evaluation = _evaluate(policy, course, given)
    shortfalls = list(evaluation.shortfalls(thresholds))
    page = report_html(given.report.name, f"{given.file.name} in {given.env}", evaluation, shortfalls)
    replace_outputs({given.report: page.encode(errors="replace")}, (), given.force)
    if given.json:
        _print_json(evaluation, given, passed=not shortfalls)
    else:
        _print(evaluation, given)
    if shortfalls:
        raise CodegenError(f"{given.file}: {'; '.join(shortfalls)}")


def _episodes(policy: Policy, recipe: Recipe, given: Namespace) -> _Course:
    for option in ("task", "noise", "delay", "airframe"):
        if getattr(given, option) is not None:
            raise CodegenError(f"--{option} is for the quadrotor, and this is {recipe.name}")
    count = given.episodes or (32 if recipe.kind is Environment else 1000)

    def episodes() -> Environment:
        environment = recipe.build(recipe.settings({"environments": count, "seed": given.seed}))
        environment.reset(np.ones(count, bool))
        return environment

    return _Course(episodes, [])


def _flights(policy: Policy, recipe: Recipe, given: Namespace) -> _Course:
    aircraft = load_aircraft(given.airframe) if given.airframe else Aircraft(policy.airframe or CRAZYFLIE)
    if aircraft.family:
        raise CodegenError("margins are of one aircraft; give a single airframe, not the family")
    frame, hz = aircraft.airframe, policy.control_hz or _USUAL_HZ
    flight, recipe = plan_flight(explained(policy, policy_hz=hz), frame), Recipe(recipe.source, aircraft)
    task, noise, delay = given.task or "hover", given.noise or 0.0, given.delay or 0.0

    def flights(count: int, **conditions: np.typing.ArrayLike) -> Environment:
        chosen = {"environments": count, "seed": given.seed, "observation": _VEHICLE, "action_history": -1}
        chosen |= {name: float(np.max(conditions[name])) for name in ("noise", "delay")}
        quadrotor = recipe.build(
            recipe.settings(chosen | {"randomisation": 0, "control_hz": hz, "task": task})
        )
        assert isinstance(quadrotor, Quadrotor)
        quadrotor.reset(np.ones(count, bool))
        quadrotor.impose(**conditions)
        return quadrotor

    unnamed = "; the checkpoint names none" * (not given.airframe and not policy.airframe)
    rows = [
        ("Airframe", f"{comment(frame.name)}, {frame.mass:.4g} kg{unnamed}"),
        ("Rate", f"{hz:g} Hz" + "; the checkpoint names none, so check it" * (not policy.control_hz)),
        ("Conditions", f"{task}, {noise:g} times the standard noise, {1000 * delay:g} ms of delay"),
    ]
    return _Course(
        lambda: flights(given.episodes or 1000, noise=noise, delay=delay),
        rows,
        flight,
        lambda: flights(margins.COUNT, **margins.conditions()),
    )


def _evaluate(policy: Policy, course: _Course, given: Namespace) -> Evaluation:
    with ExitStack() as stack:
        first = stack.enter_context(closing(course.episodes()))
        if course.flight is None:
            _require_fit(policy, first, given)
        start = stack.enter_context(progress(f"Running in {given.env}"))
        program = lower(policy, TARGETS[given.target], given.precision, given.tolerance).program
        library = Library(policy, program, course.flight)
        stepped = start(first.step_limit * (3 if course.stressed else 2))
        # The compiled code runs outside Python's lock, so a second core halves the wait.
        beside, stressed = stack.enter_context(ThreadPoolExecutor(1)), None
        if course.stressed:
            controller = library.compiled(margins.COUNT)
            stressed = beside.submit(run_episodes, course.stressed(), controller, stepped, to_the_end=True)
        compiled = run_episodes(first, library.compiled(first.count), stepped)
        second = stack.enter_context(closing(course.episodes()))
        reference = run_episodes(second, library.reference(second.count), stepped)
        found = dict(margins.margins(stressed.result())) if stressed else {}
    layer = ", in its flight layer" if course.flight else ""
    setting = [
        ("Code", f"{given.precision} for {given.target}{layer}, compiled for this machine"),
        ("SHA-256", policy.sha256),
        ("Episodes", f"{first.count:,} of up to {first.step_limit:,} steps, seed {given.seed}"),
        *course.rows,
    ]
    return Evaluation(setting, first.control_hz, compiled, reference, found)


def _require_fit(policy: Policy, environment: Environment, given: Namespace) -> None:
    inputs, outputs, hz = len(environment.observe()), len(environment.action_low), environment.control_hz
    if (inputs, outputs) != (policy.input_size, policy.output_size):
        raise CodegenError(
            f"the policy maps {policy.input_size} values to {policy.output_size},"
            f" but {given.env} gives {inputs} and takes {outputs}"
        )
    if hz and policy.control_hz and not np.isclose(hz, policy.control_hz, rtol=1e-3):
        raise CodegenError(
            f"the policy was trained at {policy.control_hz:g} Hz, but {given.env} runs at {hz:g}"
        )
    if environment.errors() is None and (given.min_success is not None or given.max_error is not None):
        raise CodegenError(f"{given.env} has no target, so no success or final error; use --min-return")


def _print(evaluation: Evaluation, given: Namespace) -> None:
    figures = [("", "compiled", "reference"), *evaluation.figures()]
    print_table(evaluation.setting)
    print()
    print_table((heading, f"{compiled:>18}{reference:>18}") for heading, compiled, reference in figures)
    if evaluation.margins:
        print(f"\nMargins, at which {margins.SURVIVING:.0%} of the flights still end near the target:")
        print_table(evaluation.margin_rows())
    print(f"\nWrote {given.report}")


def _print_json(evaluation: Evaluation, given: Namespace, passed: bool) -> None:
    print_json(
        passed=passed,
        environment=given.env,
        precision=given.precision,
        target=given.target,
        episodes=len(evaluation.compiled.returns),
        control_hz=evaluation.control_hz,
        compiled=evaluation.compiled.summary._asdict(),
        reference=evaluation.reference.summary._asdict(),
        margins={
            name: {"survived": each.survived, **asdict(each)} for name, each in evaluation.margins.items()
        },
        report=str(given.report),
    )
