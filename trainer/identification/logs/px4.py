"""PX4's ULog, from release 1.14. Its axes are x forward, y right and z down."""

import math
from collections.abc import Mapping
from contextlib import redirect_stdout
from io import BytesIO, StringIO
from typing import Any

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.extras import require_extra
from codegen.flight.aircraft import QUADRANTS
from trainer.arrays import Array
from trainer.identification.logs.log import CUT_SHORT, Log, Signal

MAGIC = b"ULog\x01\x12\x35"
_TOPICS = ["sensor_combined", "actuator_motors", "vehicle_torque_setpoint", "vehicle_thrust_setpoint"]
_TO_OUR_AXES = np.array([1, -1, -1])
_SATURATION = 0.02  # this close to a limit, the allocator may have bent a command
_MIXER_ERROR = 0.01
_FULL_RATE = "set SDLOG_PROFILE to 9, which logs the motors at full rate"

type Topics = Mapping[str, Mapping[str, Array]]


def read(content: bytes) -> Log:
    topics, parameters, damaged = _parsed(content)
    notes = [CUT_SHORT] if damaged else []
    order = _motor_order(parameters)
    time, controls = _columns(topics, "actuator_motors", [f"control[{motor}]" for motor in order])
    motors = Signal.of(time, np.nan_to_num(controls).clip(0, 1))  # NaN stops a motor
    if set(_TOPICS) <= topics.keys() and (setpoints := _setpoints(topics)).period < motors.period / 1.5:
        notes.append(
            f"its motors were logged at {1 / motors.period:.0f} Hz, so their commands were rebuilt from the"
            f" thrust and torque setpoints at {1 / setpoints.period:.0f} Hz"
        )
        motors = _mixed(setpoints, motors)

    def sensor(field: str) -> Signal:
        time, values = _columns(topics, "sensor_combined", [f"{field}[{axis}]" for axis in range(3)])
        return Signal.of(time, values * _TO_OUR_AXES)

    commands = Signal(motors.time, _outputs(motors.values, parameters.get("THR_MDL_FAC", 0)))
    spin = int(np.sign(parameters.get(f"CA_ROTOR{order[0]}_KM", 0)))
    return Log("PX4", commands, sensor("gyro_rad"), sensor("accelerometer_m_s2"), tuple(notes), spin)


def _parsed(content: bytes) -> tuple[Topics, dict[str, Any], bool]:
    require_extra("identify", "reading a ULog", "pyulog")
    from pyulog import ULog

    try:
        with redirect_stdout(StringIO()):
            log = ULog(BytesIO(content), _TOPICS)
    except Exception as error:  # pyulog lets many kinds through
        raise CodegenError(f"this ULog is damaged: {quoted(str(error))}") from None
    topics = {topic.name: topic.data for topic in log.data_list if topic.multi_id == 0}
    parameters = {
        name: value
        for name, value in log.initial_parameters.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    return topics, parameters, log.file_corruption


def _columns(topics: Topics, topic: str, fields: list[str]) -> tuple[Array, Array]:
    if not {"timestamp", *fields} <= topics.get(topic, {}).keys():
        raise CodegenError(f"it has no {topic}; log a flight with PX4 1.14 or later")
    with np.errstate(invalid="ignore"):  # damaged bytes can spell a signalling NaN
        values = np.column_stack([topics[topic][field].astype(float) for field in fields])
    return topics[topic]["timestamp"] * 1e-6, values


def _motor_order(parameters: dict[str, Any]) -> list[int]:
    if "CA_ROTOR_COUNT" not in parameters:
        raise CodegenError("it has no CA_ROTOR_COUNT; log a quadrotor's flight with PX4 1.14 or later")
    corners = [
        [
            np.sign(parameters.get(f"CA_ROTOR{motor}_PX", 0)),
            -np.sign(parameters.get(f"CA_ROTOR{motor}_PY", 0)),
        ]
        for motor in range(4)
    ]
    ours = QUADRANTS.tolist()
    is_quadrotor = parameters.get("CA_AIRFRAME", 0) == 0 and parameters["CA_ROTOR_COUNT"] == 4
    if not is_quadrotor or any(corner not in corners for corner in ours) or parameters.get("CA_R_REV"):
        raise CodegenError(
            "its CA_ parameters are not those of a quadrotor in an X whose motors turn one way"
        )
    return [corners.index(corner) for corner in ours]


def _setpoints(topics: Topics) -> Signal:
    torque = Signal.of(*_columns(topics, "vehicle_torque_setpoint", ["xyz[0]", "xyz[1]", "xyz[2]"]))
    thrust = Signal.of(*_columns(topics, "vehicle_thrust_setpoint", ["xyz[2]"]))
    return Signal(torque.time, np.hstack([torque.values, thrust.at(torque.time)]))


def _mixed(setpoints: Signal, motors: Signal) -> Signal:
    """Until a motor saturates, the commands are linear in the setpoints. Saturated stretches become gaps."""
    free = (np.abs(motors.values - 0.5) < 0.5 - _SATURATION).all(1)
    if free.sum() < 20:
        raise CodegenError("it has no flight: the motors hardly ran")
    asked, given = setpoints.at(motors.time[free]), motors.values[free]
    errors = np.zeros(len(given))
    for _ in range(3):  # spooling up and dropouts break the rule, so the worst samples are left out
        best = errors <= np.quantile(errors, 0.8)
        mixer = np.linalg.lstsq(asked[best], given[best])[0]
        errors = np.abs(asked @ mixer - given).max(1)
    if np.median(errors) > _MIXER_ERROR:
        raise CodegenError(f"its motors do not follow its thrust and torque setpoints; {_FULL_RATE}")
    commands = setpoints.values @ mixer
    commands[(np.abs(commands - 0.5) > 0.5 + _SATURATION).any(1)] = np.nan
    return Signal.of(setpoints.time, commands.clip(0, 1))


def _outputs(thrusts: Array, factor: float) -> Array:
    """The output driver solves thrust = factor output^2 + (1 - factor) output."""
    if not 0 <= factor <= 1:
        raise CodegenError(f"its THR_MDL_FAC is {factor:g}, and must be from 0 to 1")
    if factor == 0:
        return thrusts
    outputs: Array = (np.sqrt((1 - factor) ** 2 + 4 * factor * thrusts) - (1 - factor)) / (2 * factor)
    return outputs
