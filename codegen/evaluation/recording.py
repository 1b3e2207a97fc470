"""Episodes under a controller, with the jitter and the traces that a report shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codegen.evaluation.controllers import Controller, Flags
from codegen.model.arrays import Floats
from codegen.model.closed_loop import Environment, Results, play

_TRACED = 6  # episodes
_LONGEST_TRACE = 10_000  # steps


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
    results: Results
    jitters: Floats  # the mean change of an action in a step, over the last second
    traces: Traces

    @property
    def summary(self) -> Summary:
        results, score = self.results, self.results.score
        return Summary(
            score.mean_return,
            float(results.returns.std()),
            score.success,
            score.final_error if np.isfinite(score.final_error or 0) else None,
            mean(self.jitters if results.errors is None else self.jitters[results.lasted]),
            float(results.terminated.mean()),
            float(results.refused.mean()),
        )


def mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def run_episodes(
    environment: Environment, controller: Controller, stepped: Callable[[], None], *, to_the_end: bool = False
) -> Episodes:
    recorder = _Recorder(environment, controller, stepped)
    results = play(environment, recorder.act, recorder.watch, to_the_end=to_the_end)
    inputs, actions, returns, errors = map(np.array, zip(*recorder.trace, strict=True))
    traces = Traces(inputs, actions, returns[..., 0], None if results.errors is None else errors[..., 0])
    changes = recorder.changes
    return Episodes(results, np.nansum(changes, 0) / np.isfinite(changes).sum(0).clip(min=1), traces)


class _Recorder:
    def __init__(self, environment: Environment, controller: Controller, stepped: Callable[[], None]) -> None:
        self._controller, self._stepped, self._steps = controller, stepped, 0
        last_second = max(1, min(round(environment.control_hz or 20), 1000))
        self.changes = np.full((last_second, environment.count), np.nan, np.float32)
        self.trace: list[list[Floats]] = []

    def act(self, observations: Floats) -> tuple[Floats, Flags]:
        self._inputs = observations.T.copy()
        self._actions, refusals = self._controller(self._inputs)
        return self._actions.T, refusals

    def watch(self, so_far: Results) -> None:
        running, returns, errors = so_far.running, so_far.returns, so_far.errors
        if self._steps:
            change = np.abs(self._actions - self._previous).mean(axis=1)
            np.copyto(self.changes[self._steps % len(self.changes)], change, where=running)
        self._previous: Floats = self._actions.copy()
        if self._steps < _LONGEST_TRACE:
            totals = (each[:, None] for each in (returns, returns if errors is None else errors))
            columns = self._inputs, self._actions, *totals
            shown, traced = running[:_TRACED, None], [each[:_TRACED] for each in columns]
            row = [np.where(shown, each, np.nan) for each in traced]
            self.trace.append(row)
        self._steps += 1
        self._stepped()
