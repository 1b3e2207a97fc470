"""One episode in each of many environments, and what came of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from codegen.evaluation.controllers import Controller, Flags
from codegen.model.arrays import Floats

NEAR = 0.2  # of the target, in the task's own unit
TRACED = 6  # episodes
_LONGEST_TRACE = 10_000  # steps


class Environment(Protocol):
    """The trainer's. Its arrays are [features, environments]."""

    count: int
    step_limit: int
    control_hz: float | None

    def reset(self, which: Any) -> None: ...
    def observe(self) -> Any: ...
    def step(self, actions: Any) -> tuple[Any, Any, Any]: ...
    def errors(self) -> Any: ...


class Traces(NamedTuple):
    """Of the first few episodes: [steps, episodes, ...], with NaN after an episode's end."""

    inputs: Floats
    actions: Floats
    returns: Floats
    errors: Floats | None


class Summary(NamedTuple):
    """Without a target, success and the final error mean nothing."""

    mean_return: float
    return_spread: float
    success: float | None
    final_error: float | None  # the median; None if half of the episodes were lost
    jitter: float | None
    terminated: float
    refused: float


@dataclass(frozen=True)
class Episodes:
    returns: Floats
    terminated: Flags
    refused: Flags  # the header gave a bad status
    final_errors: Floats | None
    jitters: Floats  # the mean change of an action in a step, over the last second
    traces: Traces

    @property
    def summary(self) -> Summary:
        errors, lasted = self.final_errors, ~self.terminated & ~self.refused
        median = np.inf if errors is None else np.median(np.where(lasted, errors, np.inf))
        return Summary(
            float(self.returns.mean()),
            float(self.returns.std()),
            None if errors is None else float((lasted & (errors < NEAR)).mean()),
            float(median) if median < np.inf else None,
            mean(self.jitters if errors is None else self.jitters[lasted]),
            float(self.terminated.mean()),
            float(self.refused.mean()),
        )


def mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


@np.errstate(all="ignore")  # a lost flight may overflow
def run_episodes(
    environment: Environment, controller: Controller, stepped: Callable[[], None], *, to_the_end: bool = False
) -> Episodes:
    """Starts from where the environment stands. With `to_the_end`, only a bad status ends an episode."""
    count, window = environment.count, max(1, min(round(environment.control_hz or 20), 1000))
    running, (terminated, refused) = np.ones(count, bool), np.zeros((2, count), bool)
    returns, changes = np.zeros(count), np.full((window, count), np.nan, np.float32)
    final_errors = None if environment.errors() is None else np.zeros(count)
    previous, trace = None, []
    for step in range(environment.step_limit):
        inputs = environment.observe().T.copy()
        actions, refusals = controller(inputs)
        refused |= running & refusals
        running &= ~refusals
        rewards, ended, timed_out = environment.step(actions.T)
        np.add(returns, rewards, out=returns, where=running)
        if previous is not None:
            np.copyto(changes[step % window], np.abs(actions - previous).mean(axis=1), where=running)
        previous, errors = actions.copy(), environment.errors()
        if final_errors is not None:
            np.copyto(final_errors, errors, where=running)
        if step < _LONGEST_TRACE:
            columns = inputs, actions, returns[:, None], (returns if errors is None else errors)[:, None]
            trace.append([np.where(running[:TRACED, None], each[:TRACED], np.nan) for each in columns])
        if not to_the_end:
            terminated |= running & ended
            over = ended if timed_out is None else ended | timed_out
            running &= ~over
            if over.any():
                environment.reset(over)  # some environments must not be stepped past their end
        stepped()
        if not running.any():
            break
    inputs, actions, totals, distances = map(np.array, zip(*trace, strict=True))
    traces = Traces(inputs, actions, totals[..., 0], None if final_errors is None else distances[..., 0])
    jitters = np.nansum(changes, axis=0) / np.isfinite(changes).sum(axis=0).clip(min=1)
    return Episodes(returns, terminated, refused, final_errors, jitters, traces)
