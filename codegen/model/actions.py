"""What a quadrotor's four actions ask for: how each meaning is spelt, and its NumPy half.

The C half of each is templates/flight/actions/NAME.c.jinja. Arrays are [values, aircraft], and actions
run from -1 to 1.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.model.airframe import GRAVITY, ROTORS, Airframe
from codegen.model.arrays import Floats, clamped
from codegen.model.terms import Array

CORNERS = ("FR", "BR", "BL", "FL")  # front right, and so on


class Rotors:
    """An airframe's rotors, and the speeds from 0 to 1 that give the forces asked of them."""

    def __init__(self, airframe: Airframe, xp: Any = np) -> None:
        self.airframe = airframe
        self.idle, self.linear, self.square = airframe.thrust_curve.tolist()
        self.full = self.linear + self.square  # forces here are counted from the idle one
        effects = airframe.rotor_effects
        if np.linalg.matrix_rank(effects, rtol=1e-6) < ROTORS or self.linear + 2 * self.square <= 0:
            raise CodegenError(
                f"the airframe {quoted(airframe.name)} cannot be steered: its rotors must control all three"
                " axes, and their thrust must rise up to full speed"
            )
        self.mixer: Floats = np.linalg.inv(effects)  # each rotor's newtons for the thrust and each moment
        self._mixer = xp.array(self.mixer, dtype=np.float32)
        self._inertia = xp.array(airframe.inertia[:, None], dtype=np.float32)

    @property
    def hover_speed(self) -> float:
        return float(self.speeds(np.array(self.airframe.mass * GRAVITY / ROTORS - self.idle)))

    def speeds(self, forces: Array) -> Any:
        forces = clamped(forces, 0, self.full)
        root = np.sqrt(4 * self.square * forces + self.linear**2)
        if self.square > 0.25 * self.linear:
            return (root - self.linear) / (2 * self.square)
        return 2 * forces / (self.linear + root)  # the same, where the square may be 0

    def mixed(self, thrust: Array, moments: Array) -> Any:
        """Where the rotors cannot give it all, roll and pitch come first, then thrust, then yaw."""
        mixer, full = self._mixer, self.full
        forces = mixer[:, :1] * thrust + mixer[:, 1:3] @ moments[:2] - self.idle
        lowest, highest = forces.min(0), forces.max(0)
        shift = clamped(-lowest, 0, full - highest)
        forces += np.where(highest - lowest > full, (full - highest - lowest) / 2, shift)
        forces = clamped(forces, 0, full)
        one, other = -forces / mixer[:, 3:], (full - forces) / mixer[:, 3:]
        least, most = np.minimum(one, other).max(0), np.maximum(one, other).min(0)
        yaw = clamped(moments[2], least, most)
        return self.speeds(forces + mixer[:, 3:] * yaw)

    def following(self, lift: Array, turning: Array) -> Any:
        """The speeds for an acceleration along the body's z, and angular ones about its axes."""
        return self.mixed(self.airframe.mass * lift, self._inertia * turning)


@dataclass(frozen=True)
class Action(ABC):
    name: ClassVar[str]
    spelling: ClassVar[str]
    commands_rates: ClassVar[bool] = False  # for the firmware's own rate loop, in place of the motors

    @property
    def needs_airframe(self) -> bool:
        """To be turned into what the flight layer gives out."""
        return not self.commands_rates

    @property
    def numbers(self) -> list[float]:
        values = (getattr(self, each.name) for each in fields(self) if each.name != "order")
        return [value for value in values if value is not None]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{number:.9g}' for number in self.numbers)})".removesuffix("()")

    @property
    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def rotor_speeds(self, actions: Array, rotors: Rotors, rates: Array, bandwidth: Any) -> Any:
        """The last two are for a rate loop: the body's rates, and the loop's gain in rad/s."""

    @abstractmethod
    def hovering(self, rotors: Rotors, speeds: Floats) -> Floats:
        """The action that holds the aircraft still, which these rotor speeds do."""

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise CodegenError(f"in {quoted(str(self))}, {rule}")


@dataclass(frozen=True)
class EachRotor(Action):
    order: tuple[int, ...] = field(default=(0, 1, 2, 3), kw_only=True)  # the rotor of each action

    @property
    def sources(self) -> list[int]:
        """The action of each rotor."""
        return [self.order.index(rotor) for rotor in range(ROTORS)]

    @property
    def is_reordered(self) -> bool:
        return self.order != (0, 1, 2, 3)

    def __str__(self) -> str:
        order = f"[{','.join(CORNERS[rotor] for rotor in self.order)}]" if self.is_reordered else ""
        return super().__str__() + order

    def _by_rotor(self, actions: Array) -> Array:
        return np.stack([actions[source] for source in self.sources]) if self.is_reordered else actions


@dataclass(frozen=True)
class RotorSpeeds(EachRotor):
    name, spelling = "rotor_speeds", "rotor_speeds(SHARE_OF_HOVER)"
    share: float | None = None  # actions span this much of the hovering speed, either side of it

    def __post_init__(self) -> None:
        self._require(self.share is None or 0 < self.share <= 1, "the share must be from 0 to 1")

    @property
    def needs_airframe(self) -> bool:
        return self.share is not None

    @property
    def description(self) -> str:
        return f"rotor speeds within {100 * self.share:g}% of hover" if self.share else "rotor speeds"

    def line(self, rotors: Rotors | None) -> tuple[float, float]:
        """The speed at an action of 0, and what a unit adds."""
        return (rotors.hover_speed, self.share * rotors.hover_speed) if rotors and self.share else (0.5, 0.5)

    def rotor_speeds(self, actions: Array, rotors: Rotors, rates: Array, bandwidth: Any) -> Any:
        middle, slope = self.line(rotors)
        speeds = slope * self._by_rotor(actions) + middle
        return np.minimum(speeds, 1) if self.share else speeds

    def hovering(self, rotors: Rotors, speeds: Floats) -> Floats:
        middle, slope = self.line(rotors)
        return (speeds[list(self.order)] - middle) / slope


@dataclass(frozen=True)
class RotorThrusts(EachRotor):
    name, spelling = "rotor_thrusts", "rotor_thrusts(NEWTONS)"
    newtons: float | None = None  # at an action of 1; otherwise all that a rotor has

    def __post_init__(self) -> None:
        self._require(self.newtons is None or self.newtons > 0, "the thrust must be positive")

    @property
    def description(self) -> str:
        return f"each rotor's thrust, from 0 to {f'{self.newtons:g} N' if self.newtons else 'its most'}"

    def half(self, rotors: Rotors) -> float:
        return (self.newtons or rotors.airframe.max_thrust) / 2

    def rotor_speeds(self, actions: Array, rotors: Rotors, rates: Array, bandwidth: Any) -> Any:
        return rotors.speeds(self.half(rotors) * (self._by_rotor(actions) + 1) - rotors.idle)

    def hovering(self, rotors: Rotors, speeds: Floats) -> Floats:
        thrusts: Floats = np.polyval(rotors.airframe.thrust_curve[::-1], speeds[list(self.order)])
        return thrusts / self.half(rotors) - 1


@dataclass(frozen=True)
class _Collective(Action):
    thrust_to_weight: float  # at an action of 1

    def __post_init__(self) -> None:
        self._require(1 < self.thrust_to_weight <= 100, "the thrust must be 1 to 100 times the weight")
        self._require(all(0 < number <= 1000 for number in self.numbers), "the others must be from 0 to 1000")

    @property
    def half_lift(self) -> float:
        return self.thrust_to_weight * GRAVITY / 2

    def hovering(self, rotors: Rotors, speeds: Floats) -> Floats:
        return np.array([2 / self.thrust_to_weight - 1, 0, 0, 0])


@dataclass(frozen=True)
class ThrustMoments(_Collective):
    """The defaults are those of Isaac Lab's quadcopter."""

    name, spelling = "thrust_moments", "thrust_moments(THRUST_TO_WEIGHT, NEWTON_METRES)"
    thrust_to_weight: float = 1.9
    moment: float = 0.01

    @property
    def description(self) -> str:
        return (
            f"thrust of up to {self.thrust_to_weight:g} times the weight,"
            f" then moments of up to {self.moment:g} N m about x, y and z"
        )

    def mixer(self, rotors: Rotors) -> Floats:
        """Each rotor's newtons for a unit of each action."""
        return rotors.mixer * np.array([self.half_lift * rotors.airframe.mass, *[self.moment] * 3])

    def rotor_speeds(self, actions: Array, rotors: Rotors, rates: Array, bandwidth: Any) -> Any:
        return rotors.mixed(
            self.half_lift * rotors.airframe.mass * (actions[0] + 1), self.moment * actions[1:]
        )


@dataclass(frozen=True)
class ThrustRates(_Collective):
    name, spelling = "thrust_rates", "thrust_rates(THRUST_TO_WEIGHT, X, Y, Z)"
    commands_rates = True
    BANDWIDTHS: ClassVar = (8.0, 30.0)  # rad/s: the rate loops that a policy must put up with

    thrust_to_weight: float = 2
    x: float = 6
    y: float = 6
    z: float = 3

    @property
    def description(self) -> str:
        return (
            f"thrust of up to {self.thrust_to_weight:g} times the weight,"
            f" then rates of up to {self.x:g}, {self.y:g} and {self.z:g} rad/s about x, y and z"
        )

    def command(self, actions: Array) -> Array:
        """The thrust in m/s^2, and the three rates."""
        thrust, x, y, z = actions
        return np.stack([self.half_lift * (thrust + 1), self.x * x, self.y * y, self.z * z])

    def asking_for(self, command: Array) -> Array:
        thrust, x, y, z = command
        return np.stack([thrust / self.half_lift - 1, x / self.x, y / self.y, z / self.z])

    def rotor_speeds(self, actions: Array, rotors: Rotors, rates: Array, bandwidth: Any) -> Any:
        """Through a proportional rate loop, which stands in for the firmware's."""
        command = self.command(actions)
        return rotors.following(command[0], bandwidth * (command[1:] - rates))


ACTIONS: dict[str, type[Action]] = {
    kind.name: kind for kind in (RotorSpeeds, RotorThrusts, ThrustMoments, ThrustRates)
}

_NUMBER = r" *\d{1,6}\.?\d{0,17}(?:e-?\d{1,2})? *"
_ACTION = re.compile(rf"(\w+)(?:\(({_NUMBER}(?:,{_NUMBER})*)\))?(?: *\[([A-Z, ]+)\])?", re.ASCII)


def action_named(text: str) -> Action:
    match = _ACTION.fullmatch(text)
    if match is not None and (kind := ACTIONS.get(match[1])):
        numbers = [float(number) for number in match[2].split(",")] if match[2] else []
        corners = [corner.strip() for corner in (match[3] or "").split(",")]
        if len(numbers) in (0, kind.spelling.count(",") + 1):
            if not match[3]:
                return kind(*numbers)
            if issubclass(kind, EachRotor) and sorted(corners) == sorted(CORNERS):
                return kind(*numbers, order=tuple(map(CORNERS.index, corners)))
    raise CodegenError(
        f"the flight layer does not know the action {quoted(text)}; it takes"
        f" {', '.join(kind.spelling for kind in ACTIONS.values())}. The numbers may be left out, and"
        " the first two may end in the rotors' order, such as [FR,BL,FL,BR]"
    )
