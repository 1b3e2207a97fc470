"""One simulated flight, written as each flight stack would log it."""

import struct
import zlib
from functools import cache

import numpy as np

from bench.identification.logs import CORNERS, HZ, Truth, fly

SEED = 101
TRUTH = Truth.drawn(SEED)


@cache
def flown(vigour=(1, 1, 1, 1)):
    """The plain CSV's columns, for 20 s in RotorPy."""
    rows = fly(TRUTH, SEED, 20, vigour)
    rows.flags.writeable = False
    return rows


def sampled(rows):
    """A firmware logs samples of a far faster loop, where the simulation held each command for a row."""
    commands = (rows[:, 1:5] + np.roll(rows[:, 1:5], 1, 0)) / 2
    return rows[:, 0] + 30, commands, rows[:, 5:8], rows[:, 8:]


def crazyflie(rows, version=2):
    names = [f"{group}.{axis}(f)" for group in ("acc", "gyro") for axis in "xyz"]
    names += [f"motor.m{motor}(H)" for motor in (1, 2, 3, 4)]
    content = bytearray(struct.pack("<BHH", 0xBC, version, 2)) + b"\x07\0estTOF\0\x01\0range(B)\0"
    content += b"\xff\xfffixedFrequency\0\x0a\0" + "".join(f"{name}\0" for name in names).encode()
    clock, ticks = {1: ("I", 1e3), 2: ("Q", 1e6)}[version]
    for index, (time, commands, gyro, accel) in enumerate(zip(*sampled(rows), strict=True)):
        values = *accel / 9.81, *np.degrees(gyro), *np.round(commands * 65535).astype(int)
        content += struct.pack(f"<H{clock}6f4H", 0xFFFF, round(time * ticks), *values)
        if index % 7 == 0:
            content += struct.pack(f"<H{clock}B", 7, round(time * ticks), 9)
    return bytes(content) + struct.pack("<I", zlib.crc32(content))


def betaflight(rows, one_g=2048, motor_range=(48, 2047)):
    """Without `one_g`, as with --unit-acceleration g --unit-rotation rad/s."""
    time, commands, gyro, accel = sampled(rows)
    rate_unit, accel_unit = ("", "") if one_g else (" (rad/s)", " (g)")
    names = ["loopIteration", "time (us)", *(f"gyroADC[{axis}]{rate_unit}" for axis in range(3))]
    names += [*(f"accSmooth[{axis}]{accel_unit}" for axis in range(3)), *(f"motor[{i}]" for i in range(4))]
    motors = np.interp(commands[:, [1, 0, 2, 3]], [0, 1], motor_range)  # back right is its first
    sensors = (np.degrees(gyro), accel / 9.81 * one_g) if one_g else (gyro, accel / 9.81)
    table = np.column_stack([np.arange(len(time)), time * 1e6, *sensors, motors])
    row = ", ".join(
        ["%d", "%.0f", *["%3.0f" if one_g else "%.2f"] * 6, *["%3.0f"] * 4, "ANGLE_MODE|AIRMODE\n"]
    )
    heading = ", ".join([*names, "flightModeFlags (flags)\n"])
    return (heading + "".join(row % tuple(values) for values in table)).encode()


def ulog(rows, full_rate=False, **changed):
    time, commands, gyro, accel = sampled(rows)
    order, factor = [0, 2, 3, 1], 0.3  # PX4's quadrotor X: front right, back left, front left, back right
    controls = (factor * commands**2 + (1 - factor) * commands)[:, order]
    x, y = CORNERS[order].T * [[1], [-1]]
    spins = TRUTH.spin * np.array([1, 1, -1, -1])
    setpoints = controls @ np.column_stack([-y, x, spins, -np.ones(4)]) / 4
    parameters = {"CA_AIRFRAME": 0, "CA_ROTOR_COUNT": 4, "THR_MDL_FAC": factor}
    for name, values in {"PX": 0.2 * x, "PY": 0.2 * y, "KM": 0.05 * spins}.items():
        parameters |= {f"CA_ROTOR{motor}_{name}": float(value) for motor, value in enumerate(values)}
    flipped, unused = np.array([1, -1, -1]), np.full((len(time), 8), np.nan)
    topics = {  # each has its fields, its values and its rate
        "sensor_combined": (
            "float[3] gyro_rad;float[3] accelerometer_m_s2;",
            [gyro * flipped, accel * flipped],
            HZ,
        ),
        "actuator_motors": ("float[12] control;", [controls, unused], HZ if full_rate else 10),
        "vehicle_torque_setpoint": ("float[3] xyz;", [setpoints[:, :3]], 50),
        "vehicle_thrust_setpoint": ("float[3] xyz;", [setpoints[:, 3:] * [0, 0, 1]], 50),
    }

    def message(kind, body):
        return struct.pack("<Hc", len(body), kind) + body

    parts = [b"ULog\x01\x12\x35\x01" + bytes(8), message(b"B", bytes(40))]
    parts += [message(b"F", f"{name}:uint64_t timestamp;{each[0]}".encode()) for name, each in topics.items()]
    for name, value in (parameters | changed).items():
        key, code = (f"int32_t {name}", "<i") if isinstance(value, int) else (f"float {name}", "<f")
        parts.append(message(b"P", bytes([len(key)]) + key.encode() + struct.pack(code, value)))
    parts += [
        message(b"A", struct.pack("<BH", 0, index) + name.encode()) for index, name in enumerate(topics)
    ]
    tables = [(np.hstack(values).astype("<f4"), HZ // rate) for _, values, rate in topics.values()]
    for step, now in enumerate(time):
        for index, (table, every) in enumerate(tables):
            if step % every == 0:
                parts.append(
                    message(b"D", struct.pack("<HQ", index, round(now * 1e6)) + table[step].tobytes())
                )
    return b"".join(parts)
