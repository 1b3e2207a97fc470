"""The CSV that Betaflight's blackbox_decode writes. Its axes are ours."""

import numpy as np

from codegen.errors import CodegenError
from codegen.model.airframe import GRAVITY
from trainer.arrays import Array
from trainer.identification.logs.log import Log, Signal
from trainer.identification.logs.table import ACCELERATIONS, RATES, SECONDS, Table

UNDECODED = b"H Product:Blackbox"
_MOTORS = [f"motor[{index}]" for index in (1, 0, 2, 3)]
_GYRO, _ACCEL = ([f"{sensor}[{axis}]" for axis in range(3)] for sensor in ("gyroADC", "accSmooth"))
COLUMNS = ("time", *_MOTORS, *_GYRO, *_ACCEL)
_DSHOT, _PULSES = (48, 2047), (1000, 2000)


def read(table: Table) -> Log:
    if table.has("motor[4]"):
        raise CodegenError("it has more than four motors, and the model is a quadrotor")
    if not table.has(_ACCEL[0]):
        raise CodegenError("it has no accSmooth columns; turn the accelerometer on, and let Blackbox log it")
    rows = table.read(COLUMNS)
    time = rows[:, 0] * table.scales(["time"], SECONDS, SECONDS["us"])
    gyro = Signal.of(time, rows[:, 5:8] * table.scales(_GYRO, RATES, RATES["deg/s"]))
    motors, accel = Signal.of(time, rows[:, 1:5]), Signal.of(time, rows[:, 8:])
    # Every flight has idling motors, and DShot idles far below the shortest pulse.
    low, high = _PULSES if motors.values.min() >= _PULSES[0] and motors.values.max() <= _PULSES[1] else _DSHOT
    notes = [f"its motor values were taken to run from {low} to {high}"]
    one_g = GRAVITY
    if not table.unit(_ACCEL[0]):
        one_g = _counts_in_one_g(accel.values)
        notes.append(f"its accelerometer was taken to count {one_g:g} for 1 g")
    scales = table.scales(_ACCEL, ACCELERATIONS, GRAVITY / one_g)
    commands = Signal(motors.time, ((motors.values - low) / (high - low)).clip(0, 1))
    return Log("Betaflight", commands, gyro, Signal(accel.time, accel.values * scales), tuple(notes))


def _counts_in_one_g(counts: Array) -> float:
    """The CSV leaves out the log's acc_1G, which is a power of two."""
    typical = max(float(np.median(counts[:, 2])), 1)
    nearest: float = 2.0 ** round(np.log2(typical))
    if nearest < 256 or not 0.8 < typical / nearest < 1.25:
        raise CodegenError("its accelerometer's unit is unclear; decode it again with --unit-acceleration g")
    return nearest
