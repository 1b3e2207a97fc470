"""Whether a flight shows enough: which axes moved, and how well the fit explains each."""

from dataclasses import dataclass

import numpy as np

from codegen.errors import CodegenError
from codegen.model.airframe import CRAZYFLIE, GRAVITY
from trainer.arrays import Array
from trainer.identification.fit import AXES, LONGEST_DELAY, LONGEST_LAG, Fit
from trainer.identification.flight import HZ, Flight, smoothed

MANOEUVRES = {
    "vertical": "punch the throttle up and chop it down",
    "roll": "rock it sharply left and right",
    "pitch": "rock it sharply forward and back",
    "yaw": "twist it sharply left and right",
}
_AT_REST = "In a CSV, accel_z must read +9.81 at rest"
_LEAST_FLIGHT = 8  # seconds
_LEAST_MOTION = 2  # seconds spent beyond these, in m/s^2 and rad/s:
_BRISK = np.array([0.7, 0.2, 0.2, 0.2])
_LEAST_R2 = np.array([0.8, 0.5, 0.5, 0.5])
_LARGEST_ERROR = 0.15  # of a gain, as a share of it
_LARGEST_LAG_ERROR = 0.25


@dataclass(frozen=True)
class Axis:
    name: str
    moved: bool
    held_out_r2: float
    doubt: str  # why it was not measured, or nothing


def moved_axes(flight: Flight) -> Array:
    """Refuses a flight that is too short or too gentle to be worth fitting."""
    if (seconds := flight.free.sum() / HZ) < _LEAST_FLIGHT:
        raise CodegenError(
            f"found {seconds:.1f} s of flight away from the ground, impacts and gaps, and {_LEAST_FLIGHT} s"
            f" are needed; fly for a minute. {_AT_REST}"
        )
    if not 0.7 * GRAVITY < (lift := flight.accel[flight.free, 2].mean()) < 3 * GRAVITY:
        raise CodegenError(f"a mean vertical acceleration of {lift:.3g} m/s^2 is no flight's. {_AT_REST}")
    motion = _swings(np.column_stack([flight.accel[:, 2], flight.gyro]), flight.free, 0.1)[flight.free]
    moved: Array = (np.abs(motion) > _BRISK).sum(0) >= _LEAST_MOTION * HZ
    _require_enough([name for name, enough in zip(AXES, moved, strict=True) if not enough], "")
    return moved


def judged(fit: Fit, moved: Array) -> list[Axis]:
    """Refuses a fit that leaves too much open, or that no quadrotor could give."""
    shares, held_out = _r2(fit, fit.used), _r2(fit, fit.used & fit.held_out)
    errors = [0, *fit.error(lambda model: model.gains)]
    axes = []
    for index, name in enumerate(AXES):
        doubt = ""
        if not moved[index]:
            doubt = "it hardly moved"
        elif not shares[index] >= _LEAST_R2[index]:
            doubt = f"the motors explain only {max(shares[index], 0):.0%} of its motion"
        elif not errors[index] <= _LARGEST_ERROR:
            doubt = f"parts of the flight disagree about it by {errors[index]:.0%}"
        axes.append(Axis(name, bool(moved[index]), float(held_out[index]), doubt))
    check = "check the order of the motors and the directions of the axes"
    _require_enough([axis.name for axis in axes if axis.doubt], f". If you did, {check}")
    for axis, gain in zip(axes[1:3], fit.model.gains, strict=False):
        if gain < 0 and not axis.doubt:
            raise CodegenError(f"in {axis.name} it turns against its motors; {check}")
    if fit.model.lags.max() > 0.99 * LONGEST_LAG or not -0.01 < fit.model.delay < 0.99 * LONGEST_DELAY:
        raise CodegenError("its motors and its gyro are out of step; log them on one clock, in seconds")
    if fit.error(lambda model: model.lags).max() > _LARGEST_LAG_ERROR:
        raise CodegenError("the flight is too smooth to show the motors' lag; move the sticks in sharp steps")
    return axes


def yaw_feedback(flight: Flight) -> float:
    """How the yaw command goes with the yaw rate, were the front right rotor to spin counterclockwise.

    A controller that holds a heading works against the rate, so with the true spin this is negative.
    """
    both = np.column_stack([flight.commands @ CRAZYFLIE.rotor_directions, flight.gyro[:, 2]])
    command, rate = _swings(both, flight.free, 0.04)[flight.free].T
    return float(command @ rate / (np.linalg.norm(command) * np.linalg.norm(rate) + 1e-12))


def _require_enough(quiet: list[str], afterword: str) -> None:
    """One turning axis can be estimated. Nothing can stand in for the thrust."""
    if "vertical" in quiet or len(quiet) > 1:
        missing = "; ".join(f"for {name}, {MANOEUVRES[name]}" for name in quiet)
        raise CodegenError(
            f"the flight is too gentle to identify the aircraft. Fly again, with 10 s of each of these:"
            f" {missing}{afterword}"
        )


def _r2(fit: Fit, rows: Array) -> Array:
    """The share that the commands explain of the motion that is not put down to the air."""
    left, whole = (
        _swings(each, fit.used, 0.04)[rows] for each in (fit.residuals, fit.residuals + fit.driven)
    )
    shares: Array = 1 - (left**2).sum(0) / ((whole**2).sum(0) + 1e-12)
    return shares


def _swings(values: Array, rows: Array, seconds: float) -> Array:
    """Without vibration, and without what stays for seconds, such as a trim or a steady turn."""
    weights = rows[:, None] * 1.0
    swings: Array = smoothed(values, seconds) - smoothed(values * weights, 3) / (smoothed(weights, 3) + 1e-9)
    return swings
