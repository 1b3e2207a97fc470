"""Set pieces for a quadrotor: wind, load, a fast path, steps, take-off and a take-over, in any simulator."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from codegen.evaluation.controllers import Controller
from codegen.model.arrays import Floats
from codegen.model.terms import STANDARD_NOISE

SECONDS = 8
MOVE_AT = 2  # seconds; a target that moves to a goal does so then
LAP = 5.5  # seconds, of an eight of 2 m by 1 m
SETTLED = 0.1  # metres, and radians
MOST_JITTER = 0.03
_VEHICLE = {"position": 3, "velocity": 3, "quaternion": 4, "rates": 3}
_PAIRS = np.array([0, 1, 3, 4, 13, 14, 6, 9, 7, 8])  # of a controller's inputs, which a yaw mixes
_NOISE = np.concatenate([[STANDARD_NOISE[name]] * size for name, size in _VEHICLE.items()])


@dataclass(frozen=True)
class Trial:
    """Whatever has a direction points along `heading`. A figure within `goal` is a good one."""

    name: str
    measure: Literal["offset", "path", "time"]
    goal: float
    wind: float = 0  # m/s
    mass: float = 1  # these two are factors
    thrust: float = 1
    centre_of_mass: float = 0  # in arms
    step: float = 0  # m
    turn: float = 0  # rad
    height: float = 0  # of the target over a floor, on which the flight starts with stopped rotors
    speed: float = 0  # m/s, at the start
    heading: float = 0
    climb: float = 0  # of that speed, in radians

    @property
    def way(self) -> Floats:
        return np.array([np.cos(self.heading), np.sin(self.heading), 0])

    @property
    def first_velocity(self) -> Floats:
        thrown: Floats = self.speed * (np.cos(self.climb) * self.way + [0, 0, np.sin(self.climb)])
        return thrown + self.targets(np.zeros(1))[0, 3:6]

    def targets(self, times: Floats) -> Floats:
        """At each time: the position, the velocity, the acceleration and the yaw."""
        result, moved = np.zeros((len(times), 10)), times >= MOVE_AT
        result[moved, :3], result[moved, 9] = self.step * self.way, self.turn
        result[:, 2] = self.height
        if self.measure == "path":
            across, rate = np.cross([0, 0, 1], self.way), 2 * np.pi / LAP
            for reach, frequency in ((self.way, rate), (across / 2, 2 * rate)):
                for order in range(3):
                    wave = frequency**order * np.sin(frequency * times + order * np.pi / 2)
                    result[:, 3 * order : 3 * order + 3] += np.outer(wave, reach)
        return result

    def flights(self, count: int, first_heading: float = 0) -> list[Trial]:
        """In `count` directions. A take-over has three times as many, from straight down to straight up."""
        climbs = np.linspace(-np.pi / 2, np.pi / 2, 3 * count) if self.speed else np.zeros(count)
        spacing = np.pi * (3 - np.sqrt(5))  # the golden angle, which never repeats a direction
        return [
            replace(self, heading=first_heading + spacing * i, climb=climb, turn=self.turn * (-1) ** i)
            for i, climb in enumerate(climbs)
        ]

    def shown(self, figure: float) -> str:
        if self.measure == "time":
            return f"{figure:.2f} s" if np.isfinite(figure) else "does not settle"
        return f"{figure:.3f} m" if np.isfinite(figure) else "lost"


TRIALS = (
    Trial("wind of 5 m/s", "offset", 0.015, wind=5),
    Trial("20% heavier", "offset", 0.015, mass=1.2),
    Trial("15% less thrust", "offset", 0.015, thrust=0.85),
    Trial("centre of mass 7% of an arm off", "offset", 0.015, centre_of_mass=0.07),
    Trial(f"an eight of 2 m in {LAP} s", "path", 0.025),
    Trial("a step of 2 m", "time", 2, step=2),
    Trial("a quarter turn", "time", 0.7, turn=np.pi / 2),
    Trial("take-off to 1 m", "time", 1.5, height=1),
    Trial("taking over at 8 m/s", "time", SECONDS - 1, speed=8),
)


class Simulator(Protocol):
    """One aircraft for each flight, at the origin and facing along x."""

    def vehicles(self) -> Floats:
        """[flights, 13], each as a policy_vehicle."""

    def step(self, actions: Floats) -> None: ...


class Flown(NamedTuple):
    """Arrays are [steps, flights, ...]. A flight's are NaN once the controller has given up."""

    flights: Sequence[Trial]
    times: Floats
    positions: Floats
    targets: Floats
    angles: Floats  # from level at the target's yaw
    actions: Floats

    @property
    def distances(self) -> Floats:
        result: Floats = np.linalg.norm(self.positions - self.targets, axis=2)
        return result

    @property
    def jitters(self) -> Floats:
        """The mean change of an action in a step, over the last second."""
        result: Floats = np.abs(np.diff(self.actions[self.times >= SECONDS - 1], axis=0)).mean((0, 2))
        return result

    def part(self, which: slice) -> Flown:
        return Flown(self.flights[which], self.times, *(array[:, which] for array in self[2:]))

    def figures(self) -> Floats:
        """Of each flight. That of a lost one is infinite."""
        each = zip(self.flights, self.distances.T, self.angles.T, strict=True)
        return np.nan_to_num([self._figure(*flight) for flight in each], nan=np.inf, posinf=np.inf)

    def worst(self) -> dict[str, float]:
        """Of each trial's flights."""
        figures, names = self.figures(), np.array([flight.name for flight in self.flights])
        return {str(name): float(figures[names == name].max()) for name in dict.fromkeys(names)}

    def _figure(self, trial: Trial, distances: Floats, angles: Floats) -> float:
        if trial.measure == "offset":
            return float(distances[self.times >= SECONDS - 1].mean())
        if trial.measure == "path":
            return float(np.sqrt((distances[self.times >= SECONDS - LAP] ** 2).mean()))
        last = self.times[~((distances < SETTLED) & (angles < SETTLED))].max(initial=0)
        return float(last - (MOVE_AT if trial.step or trial.turn else 0)) if last < SECONDS - 0.5 else np.inf


@np.errstate(all="ignore")  # a lost flight may overflow
def fly(
    flights: Sequence[Trial],
    simulator: Simulator,
    controller: Controller,
    hz: float,
    latency: float,
    seed: int,
    stepped: Callable[[], None] = lambda: None,
) -> Flown:
    """With the standard noise. The controller sees the aircraft `latency` late."""
    times, rng = np.arange(round(SECONDS * hz)) / hz, np.random.default_rng(seed)
    targets = np.stack([flight.targets(times) for flight in flights], axis=1)
    steps, share = divmod(latency * hz, 1)
    late = deque([simulator.vehicles()] * int(steps + 2), maxlen=int(steps + 2))
    vehicles, actions, refusals = [], [], []
    half_yaws = targets[..., 9] / 2
    halves = np.exp(-1j * half_yaws)
    for target, half_turn in zip(targets, halves, strict=True):
        late.append(now := simulator.vehicles())
        sensed = share * late[0] + (1 - share) * late[1] + _NOISE * rng.standard_normal(now.shape)
        action, refused = controller(_seen_from(target, half_turn, sensed))
        vehicles.append(now)
        actions.append(action.copy())  # a controller may use its arrays again
        refusals.append(refused.copy())
        simulator.step(action)
        stepped()
    track, lost = np.concatenate([vehicles, actions], axis=2, dtype=float), np.logical_or.accumulate(refusals)
    track[lost] = np.nan
    w, z = track[..., 6], track[..., 9]
    facing = w * halves.real - z * halves.imag
    half_cosines: Floats = np.abs(facing).clip(max=1)
    angles: Floats = 2 * np.arccos(half_cosines)
    return Flown(flights, times, track[..., :3], targets[..., :3], angles, track[..., len(_NOISE) :])


def _seen_from(targets: Floats, half_turns: NDArray[Any], vehicles: Floats) -> Floats:
    """A controller's inputs: each vehicle in its target's yaw frame, and then the target's acceleration."""
    seen: NDArray[Any] = np.concatenate([vehicles, targets[:, 6:9]], axis=1)
    seen[:, :6] -= targets[:, :6]
    # Each pair turns as a complex number does; the quaternion's w and z, and x and y, by half the yaw.
    pairs = seen.take(_PAIRS, axis=1).view(complex).T
    pairs *= half_turns
    pairs[:3] *= half_turns
    seen[:, _PAIRS] = pairs.T.view(float)
    return seen
