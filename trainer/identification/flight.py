"""Logs averaged onto one clock, with the stretches marked in which the aircraft flew freely."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from codegen import limits
from codegen.errors import CodegenError
from codegen.model.airframe import GRAVITY
from trainer.arrays import Array
from trainer.identification.logs.log import Log, Signal

HZ = 100
_LEAST_HZ = 40
_GAP = 0.045  # seconds without a sample


@dataclass(frozen=True)
class Flight:
    """Each row is the mean over a hundredth of a second."""

    commands: Array
    gyro: Array
    accel: Array
    free: Array  # neither on the ground, nor near an impact or a gap in the log

    @classmethod
    def of(cls, log: Log) -> Flight:
        signals = {"motors": log.commands, "gyro": log.gyro, "accelerometer": log.accel}
        for name, signal in signals.items():
            if signal.period > 1 / _LEAST_HZ:
                raise CodegenError(
                    f"it logs the {name} at {1 / signal.period:.3g} Hz, and {_LEAST_HZ} Hz is the least that"
                    " shows a motor's lag; log faster, or check the unit of its time"
                )
        start = max(signal.time[0] for signal in signals.values())
        seconds = min(signal.time[-1] for signal in signals.values()) - start
        limits.require(int(seconds), limits.LOG_SECONDS, "seconds of log")
        edges = start + np.arange(max(int(seconds * HZ), 1) + 1) / HZ
        commands, gyro, accel = (_averaged(signal, edges) for signal in signals.values())
        gaps = np.any([_in_gap(signal, edges[1:]) for signal in signals.values()], 0)
        gaps[[0, -1]] = True
        touching = _grounded(commands, gyro, accel) | _struck(accel)
        return cls(commands, gyro, accel, ~widened(gaps, 0.5) & ~widened(touching, 1))

    @classmethod
    def joined(cls, flights: Sequence[Flight]) -> Flight:
        """A log's ends count as gaps, so nothing is fitted across a joint."""
        return cls(*(np.concatenate([getattr(each, f.name) for each in flights]) for f in fields(cls)))


def widened(marks: Array, seconds: float) -> Array:
    result: Array = maximum_filter1d(marks, 2 * round(seconds * HZ) + 1)
    return result


def smoothed(values: Array, seconds: float) -> Array:
    result: Array = uniform_filter1d(values, 2 * round(seconds * HZ / 2) + 1, axis=0)
    return result


def _averaged(signal: Signal, edges: Array) -> Array:
    """Between each two edges, the mean of the line through the samples."""
    time = np.union1d(signal.time, edges)
    values = signal.at(time)
    widths, heights = np.diff(time)[:, None], values[1:] + values[:-1]
    areas = widths * heights / 2
    integral = np.cumulative_sum(areas, axis=0, include_initial=True)
    means: Array = np.diff(integral[np.searchsorted(time, edges)], axis=0) * HZ
    return means


def _in_gap(signal: Signal, time: Array) -> Array:
    waits = np.diff(signal.time)[(np.searchsorted(signal.time, time) - 1).clip(0, len(signal.time) - 2)]
    result: Array = waits > _GAP
    return result


def _grounded(commands: Array, gyro: Array, accel: Array) -> Array:
    """Something other than the rotors holds the weight, or the aircraft lies on its back."""
    throttle, lift = commands.mean(1), smoothed(accel[:, 2], 0.3) / GRAVITY
    # The ground does not turn, so this is the throttle of the flight, however long the wait before it.
    turning = np.linalg.norm(gyro - smoothed(gyro, 2), axis=1).clip(0, 0.3) ** 2 * (throttle > 0.02)
    usual = np.quantile(throttle, 0.5, weights=turning + 1e-12, method="inverted_cdf")
    idle = ~widened(throttle > max(0.7 * usual, 0.02), 0.15)
    result: Array = (idle & (lift > 0.85)) | (lift < -0.5)
    return result


def _struck(accel: Array) -> Array:
    jolts = np.linalg.norm(np.diff(accel, axis=0, prepend=accel[:1]), axis=1)
    result: Array = jolts > max(2 * GRAVITY, 4 * np.quantile(jolts, 0.9))
    return result
