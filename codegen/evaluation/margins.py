"""How much delay, noise and mass error a quadrotor's policy survives."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from codegen.evaluation.recording import Episodes, mean
from codegen.model.arrays import Floats

FLIGHTS = 40  # at each level
SURVIVING = 0.9

# Each condition alone, from none to the most that is tried.
_LEVELS = {
    "delay": (0, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.04, 0.06),  # seconds
    "noise": (0, 1, 2, 3, 5, 7, 10),  # multiples of the standard noise
    "heavier": (0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5),  # shares of the mass
    "lighter": (0, 0.1, 0.2, 0.3, 0.5),
}
_TRIALS = [("", 0.0), *((name, level) for name, levels in _LEVELS.items() for level in levels[1:])]
COUNT = FLIGHTS * len(_TRIALS)


@dataclass(frozen=True)
class Margin:
    levels: list[float]
    survival: list[float]  # the share of flights that end near the target, at each level
    jitter: list[float | None]

    @property
    def survived(self) -> float | None:
        """The last level before too many flights are lost. None if they are even without the condition."""
        passed = list(
            takewhile(lambda pair: pair[1] >= SURVIVING, zip(self.levels, self.survival, strict=True))
        )
        return passed[-1][0] if passed else None


def conditions() -> dict[str, Floats]:
    """For each flight: its delay, its noise and the factor on its mass."""

    def levels(wanted: str) -> Floats:
        return np.repeat([level * (name == wanted) for name, level in _TRIALS], FLIGHTS)

    return {
        "delay": levels("delay"),
        "noise": levels("noise"),
        "mass": 1 + levels("heavier") - levels("lighter"),
    }


def margins(episodes: Episodes) -> Iterator[tuple[str, Margin]]:
    survived = episodes.results.succeeded.reshape(-1, FLIGHTS)
    jitters = episodes.jitters.reshape(-1, FLIGHTS)
    for name, levels in _LEVELS.items():
        trials = [index for index, (kind, _) in enumerate(_TRIALS) if kind in ("", name)]
        jitter = [mean(jitters[trial][survived[trial]]) for trial in trials]
        yield name, Margin(list(levels), survived[trials].mean(axis=1).tolist(), jitter)
