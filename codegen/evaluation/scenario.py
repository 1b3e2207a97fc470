"""Runs the compiled header and the reference over the same episodes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.evaluation import margins
from codegen.evaluation.comparison import compare, comparison_steps
from codegen.evaluation.controllers import Library
from codegen.evaluation.recording import run_episodes
from codegen.evaluation.results import Evaluation
from codegen.flight.layer import Flight
from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.closed_loop import Environment

Start = Callable[[], AbstractContextManager[Environment]]


class Scenario(NamedTuple):
    """Where a policy runs. Each call of `episodes` starts the same ones."""

    episodes: Start
    setting: list[tuple[str, str]]  # what the report says of it
    flight: Flight | None = None
    stressed: Start | None = None  # flights under `margins.conditions()`
    latency: float = 0  # in the trials
    seed: int = 0


def evaluate(
    policy: Policy, program: Program, scenario: Scenario, progress: Callable[[int], Callable[[], None]]
) -> Evaluation:
    """`progress` is told the number of steps, and gives what to call after each."""
    with ExitStack() as stack:
        first = stack.enter_context(scenario.episodes())
        library = Library(policy, program, scenario.flight)
        # The trials have nothing to give for values of the firmware's own.
        flight = scenario.flight if scenario.flight and not scenario.flight.user_size else None
        steps = first.step_limit * (3 if scenario.stressed else 2)
        stepped = progress(steps + (comparison_steps(flight) if flight else 0))
        stressed = None
        if scenario.stressed:
            # The compiled code runs outside Python's lock, so a second core halves the wait.
            flights, controller = stack.enter_context(scenario.stressed()), library.compiled(margins.COUNT)
            beside = stack.enter_context(ThreadPoolExecutor(1))
            stressed = beside.submit(run_episodes, flights, controller, stepped, to_the_end=True)
        compiled = run_episodes(first, library.compiled(first.count), stepped)
        reference = run_episodes(
            stack.enter_context(scenario.episodes()), library.reference(first.count), stepped
        )
        if not np.isfinite(np.hstack([compiled.results.returns, reference.results.returns])).all():
            raise CodegenError(f"{first.name} gave a reward that is not a finite number")
        comparison = compare(library, flight, scenario.latency, scenario.seed, stepped) if flight else None
        found = dict(margins.margins(stressed.result())) if stressed else {}
        found |= comparison.margins if comparison else {}
    setting = [*scenario.setting, ("Episodes", f"{first.count:,} of up to {first.step_limit:,} steps")]
    commands_rates = bool(scenario.flight and scenario.flight.action.commands_rates)
    return Evaluation(setting, first.control_hz, compiled, reference, found, comparison, commands_rates)
