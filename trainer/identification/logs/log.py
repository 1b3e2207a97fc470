"""What every reader ends in: SI units, x forward, y left and z up, and the rotors in the airframe's order."""

from dataclasses import dataclass

import numpy as np

from codegen.errors import CodegenError
from trainer.arrays import Array

CUT_SHORT = "it is cut short or damaged, and was read as far as it goes"
_LARGEST = 1e5  # no sensor reads this much, so a larger value is a damaged one


@dataclass(frozen=True)
class Signal:
    time: Array  # seconds, rising
    values: Array  # [time, channels]

    @classmethod
    def of(cls, time: Array, values: Array) -> Signal:
        """Leaves out the samples that are missing or out of order, so that they become gaps."""
        known = np.isfinite(time) & (np.abs(values) < _LARGEST).all(1)
        time, values = time[known], values[known]
        rising = np.diff(np.maximum.accumulate(time), prepend=-np.inf) > 0
        if rising.sum() < 2:
            raise CodegenError("it has no samples of a flight")
        return cls(time[rising], values[rising])

    @property
    def period(self) -> float:
        return float(np.median(np.diff(self.time)))

    def at(self, time: Array) -> Array:
        return np.column_stack([np.interp(time, self.time, channel) for channel in self.values.T])


@dataclass(frozen=True)
class Log:
    format: str
    commands: Signal  # 0 to 1
    gyro: Signal
    accel: Signal
    notes: tuple[str, ...] = ()
    spin: int = 0  # of the front right rotor, if the log's settings say: 1 is counterclockwise
