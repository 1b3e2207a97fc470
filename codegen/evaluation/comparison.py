"""The trials in the built-in simulator, for the policy and for a geometric controller."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from codegen.evaluation.controllers import Library, taken_from
from codegen.evaluation.geometric import TUNINGS, geometric
from codegen.evaluation.margins import Margin
from codegen.evaluation.recording import mean
from codegen.evaluation.simulator import BuiltIn
from codegen.evaluation.trials import SECONDS, TRIALS, Flown, Trial, fly
from codegen.flight.layer import Flight
from codegen.model.actions import RotorSpeeds, action_named
from codegen.model.closed_loop import NEAR

DIRECTIONS, MARGIN_DIRECTIONS = 2, 10
_FLIGHTS = [flight for trial in TRIALS for flight in trial.flights(DIRECTIONS)]
_LEVELS = {"wind": (0, 2.5, 5, 7.5, 10, 15, 20), "centre_of_mass": (0, 0.05, 0.1, 0.15, 0.2, 0.3)}
_MARGIN_FLIGHTS = [
    flight
    for name, levels in _LEVELS.items()
    for level in levels
    for flight in Trial(name, "offset", NEAR, **{name: level}).flights(MARGIN_DIRECTIONS)
]
_HOPELESS = 100  # times a trial's goal: what a lost flight counts as, when tunings are ranked


@dataclass(frozen=True)
class Comparison:
    latency: float
    policy: Flown
    geometric: Flown
    margins: dict[str, Margin]  # the policy's

    def figures(self) -> Iterator[tuple[Trial, float, float]]:
        """Each trial, with the worst of the policy's flights and of the geometric controller's."""
        ours, theirs = self.policy.worst(), self.geometric.worst()
        return ((trial, ours[trial.name], theirs[trial.name]) for trial in TRIALS)

    def rows(self) -> Iterator[tuple[str, str, str, str]]:
        for trial, *figures in self.figures():
            ours, theirs, goal = map(trial.shown, (*figures, trial.goal))
            yield trial.name[0].upper() + trial.name[1:], ours, theirs, goal


def comparison_steps(flight: Flight) -> int:
    return 2 * round(SECONDS * flight.hz)


def compare(
    library: Library, flight: Flight, latency: float, seed: int, stepped: Callable[[], None]
) -> Comparison:
    airframe, hz, count = flight.airframe, flight.hz, len(_FLIGHTS)
    assert airframe is not None
    flights = _FLIGHTS + _MARGIN_FLIGHTS
    simulator = BuiltIn(airframe, action_named(taken_from(flight)), hz, flights)
    flown = fly(flights, simulator, library.compiled(len(flights)), hz, latency, seed, stepped)

    flights = _FLIGHTS * len(TUNINGS)
    controller = geometric(airframe, hz, latency, np.repeat(TUNINGS, count, axis=0))
    tuned = fly(
        flights, BuiltIn(airframe, RotorSpeeds(), hz, flights), controller, hz, latency, seed, stepped
    )
    shares = tuned.figures().reshape(-1, count) / [each.goal for each in _FLIGHTS]
    best = count * int(np.log(shares.clip(0.1, _HOPELESS)).sum(1).argmin())
    margins = dict(_margins(flown.part(slice(count, None))))
    return Comparison(latency, flown.part(slice(count)), tuned.part(slice(best, best + count)), margins)


def _margins(flown: Flown) -> Iterator[tuple[str, Margin]]:
    held = (flown.figures() < NEAR).reshape(-1, MARGIN_DIRECTIONS)
    jitters = flown.jitters.reshape(held.shape)
    rows = iter(zip(held, jitters, strict=True))
    for name, levels in _LEVELS.items():
        mine = [next(rows) for _ in levels]
        survival = [float(near.mean()) for near, _ in mine]
        yield name, Margin(list(levels), survival, [mean(jitter[near]) for near, jitter in mine])
