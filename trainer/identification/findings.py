"""From a fit to the values of an airframe file, each with where it came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.errors import CodegenError
from codegen.flight.aircraft import Aircraft, Uncertainty, estimated
from codegen.model.airframe import GRAVITY, Airframe
from trainer.arrays import Array
from trainer.identification.evidence import MANOEUVRES, Axis, yaw_feedback
from trainer.identification.fit import Fit
from trainer.identification.flight import Flight

_SHORTEST_LAG = 0.01  # that an airframe file takes
_MODEL_ERROR = 0.1  # what the model leaves out, such as a sagging battery, does not show in a standard error
_SURE_SIGN = 0.25  # a standard error, as a share
_SURE_FEEDBACK = 0.4  # a correlation
_INERTIA_FACTOR = 4  # no quadrotor is further than this from the estimate


@dataclass(frozen=True)
class Finding:
    key: str
    value: Any
    origin: str


def rough_airframe(mass: float, arm_length: float) -> Airframe:
    """What the mass and the arms alone suggest. It refuses wrong units."""
    return estimated({"name": "", "mass": mass, "arm_length": arm_length, "hover_throttle": 0.5}, {}).airframe


def aircraft_of(findings: list[Finding], uncertainty: list[Finding]) -> Aircraft:
    measured, shares = ({each.key: each.value for each in group} for group in (findings, uncertainty))
    return estimated({"name": "identified"} | measured, shares)


def findings_of(fit: Fit, axes: list[Axis], mass: float, arm_length: float) -> list[Finding]:
    rough, model, yaw = rough_airframe(mass, arm_length), fit.model, axes[3]
    inertia = _inertia(fit, axes, rough)
    curve = model.curve * mass / 4
    low, high = np.quantile(fit.speeds[fit.used], [0.01, 0.99])
    hover = np.interp(GRAVITY, np.polyval(model.curve[::-1], speeds := np.linspace(0.1, 1, 901)), speeds)
    thrust = (
        f"N of one rotor, c0 + c1 r + c2 r^2 at command r. Measured from r = {low:.2f} to {high:.2f};"
        f" it hovers at {hover:.3f}. Extrapolated beyond, to a full thrust of {curve.sum():.3g} N."
    )
    lags = "s, rising and falling. Measured."
    if model.lags.min() < _SHORTEST_LAG:
        lags += f" Raised from {model.lags.min():.4f} to the shortest that training takes."
    spread = float(fit.error(lambda each: np.array(each.delay))) * abs(model.delay)
    delay = (
        f"s. Measured from the motors' command to the gyro, with a standard error of {spread:.4f}. Add"
        " the delay of your position estimate, if it has one."
    )
    about = " ".join(f"{axis.name.capitalize()}: {_origin(axis)}." for axis in axes[1:3])
    torque = rough.torque_constant if yaw.doubt else abs(model.gains[2]) * inertia[2] / mass
    ratio = "" if yaw.doubt else " as a ratio to the yaw inertia, which is all that flight depends on"
    return [
        Finding("mass", mass, "kg. Given."),
        Finding("arm_length", arm_length, "m. Given. The rotors are assumed to stand in a square X."),
        Finding("thrust_curve", _rounded(curve), thrust),
        Finding("motor_time_constant", _rounded(model.lags.clip(_SHORTEST_LAG)), lags),
        Finding("latency", round(max(float(model.delay), 0.0), 4), delay),
        Finding("inertia", _rounded(inertia), f"kg m^2. {about} Yaw: assumed from those two."),
        Finding("torque_constant", _rounded(torque), f"N m of yaw for each N: {_origin(yaw)}{ratio}."),
    ]


def uncertainty_of(fit: Fit, axes: list[Axis]) -> list[Finding]:
    usual, gains = Uncertainty(), fit.error(lambda model: model.gains)

    def share(key: str, error: float, about: list[Axis]) -> Finding:
        if any(axis.doubt for axis in about):
            return Finding(key, round(max(2 * getattr(usual, key), _MODEL_ERROR), 2), "Partly assumed.")
        value = round(min(_MODEL_ERROR + 2 * float(error), 0.8), 2)
        return Finding(key, value, f"{_MODEL_ERROR:.0%}, and twice the standard error of {error:.1%}.")

    thrusts = np.polyval(fit.model.curve[::-1], fit.speeds[fit.used]).mean(0)
    unequal = float(np.abs(thrusts / thrusts.mean() - 1).max())
    return [
        share("inertia", gains[:2].max(), axes[1:3]),
        share("torque_constant", gains[2], axes[3:]),
        share("motor_time_constant", fit.error(lambda model: model.lags).max(), []),
        Finding(
            "thrust",
            round(min(max(unequal, usual.thrust), 0.15), 2),
            f"Of each rotor. In the log, one worked {unequal:.0%} more or less than their mean.",
        ),
    ]


def _inertia(fit: Fit, axes: list[Axis], rough: Airframe) -> Array:
    lever, inertia = rough.rotor_positions[0, 0], rough.inertia.copy()
    for index, axis in enumerate(axes[1:3]):
        if not axis.doubt:
            inertia[index] = rough.mass * lever / fit.model.gains[index]
        if not 1 / _INERTIA_FACTOR < (factor := inertia[index] / rough.inertia[index]) < _INERTIA_FACTOR:
            raise CodegenError(
                f"its {axis.name} inertia comes out at {factor:.2g} times what is usual; check"
                " `arm_length`, and the gyro's unit. Betaflight must log with blackbox_high_resolution off"
            )
    inertia[2] *= inertia[:2].sum() / rough.inertia[:2].sum()
    return inertia


def spin_of(flight: Flight, fit: Fit, yaw: Axis, configured: int) -> Finding:
    """A sign takes less evidence than a size, so even a doubtful yaw may give it."""
    if yaw.moved and fit.error(lambda model: model.gains)[2] < _SURE_SIGN:
        sign, origin = fit.model.gains[2], "Measured."
    elif configured:
        sign, origin = configured, "Taken from the log's settings."
    elif not yaw.moved and abs(feedback := yaw_feedback(flight)) > _SURE_FEEDBACK:
        sign, origin = -feedback, "Inferred from the rotors that the stock controller used to stop a turn."
    else:
        sign, origin = 1, "ASSUMED: look at the rotor, since a policy with the wrong spin cannot fly."
    spin = "counterclockwise" if sign > 0 else "clockwise"
    return Finding("front_right_spins", spin, f"From above. {origin}")


def _origin(axis: Axis) -> str:
    if not axis.doubt:
        return "measured"
    return f"assumed from the size, since {axis.doubt}; to measure it, {MANOEUVRES[axis.name]}"


def _rounded(values: Array | float) -> Any:
    return np.vectorize(lambda value: float(f"{value:.4g}"))(values).tolist()
