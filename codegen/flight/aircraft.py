"""From what a builder can measure to a whole airframe, and how far to trust it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from codegen.errors import CodegenError
from codegen.flight.dynamics import mixing
from codegen.model.airframe import CRAZYFLIE, GRAVITY, USUAL_LATENCY, Airframe, arm_length
from codegen.model.arrays import Floats

QUADRANTS = np.sign(CRAZYFLIE.rotor_positions)  # front right, back right, back left, front left
SPINS = {"counterclockwise": 1, "anticlockwise": 1, "clockwise": -1}
LEAST_THRUST_TO_WEIGHT = 1.2

# The Crazyflie's and the X500's ratios, which are alike although one is 65 times the heavier.
_INERTIA_SHARE = 0.38  # of the mass, as if it sat at the rotors
_YAW_INERTIA_SHARE = 0.92  # of the sum of the other two
_TORQUE_PER_ARM = 0.12


@dataclass(frozen=True)
class Uncertainty:
    """In training, each value is off by up to this share."""

    mass: float = 0.12
    thrust: float = 0.03  # of each rotor on its own
    arm_length: float = 0.05
    inertia: float = 0.15
    torque_constant: float = 0.2
    motor_time_constant: float = 0.2


@dataclass(frozen=True)
class Aircraft:
    """`family` draws a new airframe for each episode from RAPTOR's ranges, and keeps only the layout."""

    airframe: Airframe
    uncertainty: Uncertainty = field(default_factory=Uncertainty)
    assumed: tuple[str, ...] = ()
    family: bool = False

    def is_like(self, other: Aircraft) -> bool:
        alike = self.airframe.is_like(other.airframe)
        return alike and (self.uncertainty, self.family) == (other.uncertainty, other.family)


def hover_speeds(airframe: Airframe) -> Floats:
    """Of each rotor. One that cannot give its share reads 0 or 1."""
    speeds = np.linspace(0, 1, 1001)
    thrusts = np.polyval(airframe.thrust_curve[::-1], speeds)
    curve = np.maximum.accumulate(thrusts)
    result: Floats = np.interp(np.linalg.solve(mixing(airframe), [GRAVITY, 0, 0, 0]), curve, speeds)
    return result


def estimated(measured: dict[str, Any], uncertain: dict[str, float]) -> Aircraft:
    """Fills in what was not measured, and makes it twice as uncertain."""
    assumed: list[str] = []
    widened: dict[str, float] = {}

    def given(name: str, estimate: Any, saying: str) -> Any:
        if name not in measured:
            assumed.append(saying)
            if name in {known.name for known in fields(Uncertainty)}:
                widened[name] = 2 * getattr(Uncertainty, name)
        return measured.get(name, estimate)

    if "mass" not in measured:
        raise CodegenError("give mass")
    for choices in (("arm_length", "rotor_positions"), ("max_thrust", "hover_throttle", "thrust_curve")):
        if sum(name in measured for name in choices) != 1:
            raise CodegenError(f"give exactly one of {', '.join(choices[:-1])} and {choices[-1]}")
    mass = measured["mass"]
    square = QUADRANTS * measured.get("arm_length", 0) / np.sqrt(2)
    positions = np.array(given("rotor_positions", square, "rotors in a square X"))
    if (np.sign(positions) != QUADRANTS).any():
        raise CodegenError(
            "rotor_positions must go front right, back right, back left, front left, from the centre of mass,"
            " with x forward and y left"
        )
    arm = arm_length(positions)
    hovering = mass * GRAVITY / 4 / measured.get("hover_throttle", 1) ** 2
    quadratic = [0, 0, measured.get("max_thrust", hovering)]
    curve = given("thrust_curve", quadratic, "thrust that grows with the square of the command")
    spin = given("front_right_spins", "counterclockwise", "a front right rotor that spins counterclockwise")
    pitch, roll = _INERTIA_SHARE * mass * (positions**2).mean(0)
    inertia = [roll, pitch, _YAW_INERTIA_SHARE * (roll + pitch)]
    inertia = given("inertia", inertia, f"inertia {', '.join(f'{value:.3g}' for value in inertia)} kg m^2")
    torque = _TORQUE_PER_ARM * arm
    torque = given("torque_constant", torque, f"a yaw torque of {torque:.3g} N m for each newton of thrust")
    lag = 0.025 + 0.12 * arm
    lag = given("motor_time_constant", lag, f"a motor time constant of {lag:.3f} s")
    rise, fall = np.broadcast_to(lag, 2).tolist()
    directions = SPINS[spin] * CRAZYFLIE.rotor_directions
    latency = given("latency", USUAL_LATENCY, f"a latency of {USUAL_LATENCY:g} s")
    airframe = Airframe(
        measured["name"], mass, inertia, positions, directions, curve, torque, rise, fall, latency
    )
    if "hover_throttle" in measured and not LEAST_THRUST_TO_WEIGHT <= airframe.thrust_to_weight <= 25:
        raise CodegenError("hover_throttle must be from 0.2 to 0.91, where 1 is a rotor's full speed")
    require_plausible(airframe)
    return Aircraft(airframe, Uncertainty(**widened | uncertain), tuple(assumed))


def require_plausible(airframe: Airframe) -> None:
    """Catches wrong units, and aircraft that cannot hover."""
    mass, arm, ratio = airframe.mass, arm_length(airframe.rotor_positions), airframe.thrust_to_weight
    constant, linear, square = airframe.thrust_curve
    gyration = np.sqrt(airframe.inertia / mass) / arm
    lags = airframe.rise_time, airframe.fall_time
    faults = [
        (not 0.01 <= arm <= 2, f"arms of {arm:g} m are not a quadrotor's; give lengths in metres"),
        (mass > 20_000 * arm**3, f"{mass:g} kg on arms of {arm:g} m looks like grams; give kilograms"),
        (mass < 5 * arm**3, f"{mass:g} kg is too light for arms of {arm:g} m; give kilograms and metres"),
        (ratio > 25, f"it would lift {ratio:.0f} times its weight; give one rotor's thrust in newtons"),
        (
            ratio < LEAST_THRUST_TO_WEIGHT,
            f"it cannot hover under control: four rotors of {airframe.max_thrust:g} N lift {ratio:.2f} times"
            f" its {mass:g} kg, and {LEAST_THRUST_TO_WEIGHT} is needed. Are those newtons and kilograms?",
        ),
        (
            hover_speeds(airframe).max() > 0.95,
            "it cannot hover: the centre of mass leaves one rotor no margin",
        ),
        (4 * constant > 0.8 * mass * GRAVITY, "it cannot descend: its idle thrust nearly holds its weight"),
        (
            min(linear + 0.4 * square, linear + 2 * square) <= 0,
            "the thrust must grow with the command, from 0.2 to 1; thrust_curve starts with its constant",
        ),
        (
            not (0.1 <= gyration.min() <= gyration.max() <= 2),
            f"that inertia does not fit {mass:g} kg on arms of {arm:g} m; give it in kg m^2",
        ),
        (not 0.01 <= airframe.torque_constant / arm <= 2, "torque_constant must be N m for each N of thrust"),
        (not 0.01 <= min(lags) <= max(lags) <= 1, "motor time constants must be from 0.01 to 1, in seconds"),
    ]
    for found, message in faults:
        if found:
            raise CodegenError(message)


_RACER = {"name": "racer", "mass": 0.7, "arm_length": 0.112, "max_thrust": 12.0, "motor_time_constant": 0.035}
_X500 = {
    "name": "x500",
    "mass": 2.0,
    "arm_length": 0.25,
    "max_thrust": 15.9,
    "motor_time_constant": 0.054,
    "inertia": [0.0217, 0.0213, 0.0394],
}
PRESETS = {
    "crazyflie": Aircraft(CRAZYFLIE),
    "racer": estimated(_RACER, {}),
    "x500": estimated(_X500, {}),
    "family": Aircraft(replace(CRAZYFLIE, name="family"), family=True),
}
