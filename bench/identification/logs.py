"""Flight logs of random aircraft, from RotorPy's equations of motion, with gusts and sensor noise."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rotorpy.vehicles.multirotor import Multirotor
from scipy.signal import lfilter

from codegen.flight.aircraft import hover_speeds
from codegen.model import Airframe

HZ, GRAVITY, TOP_SPEED = 200, 9.81, 2500.0
CORNERS = np.array([[1, -1], [-1, -1], [-1, 1], [1, 1]])
HEADER = "time,motor0,motor1,motor2,motor3,gyro_x,gyro_y,gyro_z,accel_x,accel_y,accel_z"


@dataclass(frozen=True)
class Truth:
    mass: float
    arm: float
    hover: float
    inertia: np.ndarray
    torque_constant: float
    spin: int  # 1 if the front right rotor spins counterclockwise
    lag: float
    latency: float
    drag: np.ndarray  # 1/s, of the rotors at hover: sideways and along their axes
    lift: float  # 1/m: the thrust that a sideways airspeed adds

    @classmethod
    def drawn(cls, seed: int) -> Truth:
        uniform = np.random.default_rng(seed).uniform
        mass = 0.03 * (2 / 0.03) ** uniform()
        arm = 0.043 * (mass / 0.03) ** 0.41 * uniform(0.85, 1.15)
        roll, pitch = mass * arm**2 * uniform(0.13, 0.27) * uniform(0.85, 1.15, 2)
        return cls(
            mass,
            arm,
            hover=uniform(1.8, 5) ** -0.5,
            inertia=np.array([roll, pitch, (roll + pitch) * uniform(0.8, 1)]),
            torque_constant=arm * uniform(0.07, 0.3),
            spin=1 if uniform() < 0.5 else -1,
            lag=uniform(0.025, 0.09),
            latency=uniform(0.002, 0.02),
            drag=uniform([0.2, 0.15], [0.6, 0.9]),
            lift=uniform(0, 0.03),
        )

    def errors(self, found: Airframe) -> dict[str, float]:
        """As shares, but the latency's in seconds. A wrong spin gives a yaw error of about 2."""
        yaw = found.torque_constant / found.inertia[2] * found.rotor_directions[1]
        return {
            "hover": abs(hover_speeds(found)[0] / self.hover - 1),
            "inertia": np.abs(found.inertia[:2] / self.inertia[:2] - 1).max(),
            "lag": max(abs(lag / self.lag - 1) for lag in (found.rise_time, found.fall_time)),
            "latency": abs(found.latency - self.latency),
            "yaw": abs(yaw * self.spin * self.inertia[2] / self.torque_constant - 1),
        }

    def vehicle(self) -> dict[str, Any]:
        """RotorPy's parameters."""
        speed = self.hover * TOP_SPEED
        thrust = self.mass * GRAVITY / 4 / speed**2
        sideways, axial = self.drag * self.mass / 4 / speed
        return (
            dict(zip(("Ixx", "Iyy", "Izz"), self.inertia, strict=True))
            | dict.fromkeys(("Ixy", "Ixz", "Iyz", "rotor_speed_min"), 0.0)
            | dict.fromkeys(("c_Dx", "c_Dy", "c_Dz"), 0.01 * self.mass)
            | {
                "mass": self.mass,
                "num_rotors": 4,
                "rotor_pos": {i: np.array([*xy, 0]) * self.arm / 2**0.5 for i, xy in enumerate(CORNERS)},
                "rotor_directions": self.spin * np.array([-1, 1, -1, 1]),
                "rotor_speed_max": TOP_SPEED,
                "k_eta": thrust,
                "k_m": thrust * self.torque_constant,
                "k_d": sideways,
                "k_z": axial,
                "k_h": self.lift * self.mass / 4,
                "tau_m": self.lag,
            }
        )


def sticks(random: np.random.Generator, steps: int) -> np.ndarray:
    """A pilot who works one stick at a time, for 5 s each: lift in m/s^2, roll, pitch, and yaw rate."""
    result, now = np.zeros((steps, 4)), 0
    for sign in np.resize([1, -1], steps):
        axis, length = now // (5 * HZ) % 4, int(random.uniform(0.25, 0.6) * HZ)
        result[now : now + length, axis] = sign * random.uniform(0.6, 1) * (5, 0.45, 0.45, 3)[axis]
        now += length
    return smoothed(result, 0.04)


def smoothed(signal: np.ndarray, seconds: float) -> np.ndarray:
    kept = np.exp(-1 / HZ / seconds)
    return lfilter([1 - kept], [1, -kept], signal, axis=0)


def fly(truth: Truth, seed: int, seconds: float, vigour: tuple[float, ...] = (1, 1, 1, 1)) -> np.ndarray:
    """A cascaded controller holds the position, and the pilot's sticks, times `vigour`, add to that."""
    random, vehicle, steps = np.random.default_rng([seed, 1]), Multirotor(truth.vehicle()), int(seconds * HZ)
    pilot = sticks(random, steps) * vigour
    gusts = smoothed(random.normal(size=(steps, 3)), 1.5)
    wind = random.normal(size=3) * [1, 1, 0] + gusts / gusts.std(0) * [1, 1, 0.5]
    gyro_noise = random.normal(size=(steps, 3)) * 0.02 + random.normal(size=3) * 0.005
    accel_noise = random.normal(size=(steps, 3)) * 0.3 + random.normal(size=3) * 0.03
    rate_gain = 0.6 / (truth.lag + 2 * truth.latency)
    mixer = vehicle.TM_to_f * [truth.mass, *truth.inertia] / (vehicle.k_eta * TOP_SPEED**2)
    late, fraction = divmod(truth.latency * HZ, 1)
    half_kept, upward = np.exp(-0.5 / HZ / truth.lag), np.array([0, 0, GRAVITY])

    state, slope, speeds = np.zeros(20), np.zeros(20), np.full(4, truth.hover * TOP_SPEED)
    state[9] = 1
    commands, rows = [np.full(4, truth.hover)] * (int(late) + 2), np.zeros((steps, 11))
    for step in range(steps):
        x, y, z, w = state[6:10] = state[6:10] / np.sqrt(state[6:10] @ state[6:10])
        rotation = 2 * np.array(
            [
                [0.5 - y * y - z * z, x * y - z * w, x * z + y * w],
                [x * y + z * w, 0.5 - x * x - z * z, y * z - x * w],
                [x * z - y * w, y * z + x * w, 0.5 - x * x - y * y],
            ]
        )
        gyro, (lift, roll, pitch, yaw_rate) = state[10:13] + gyro_noise[step], pilot[step]
        up = (-state[:3] - 1.6 * state[3:6] + upward) @ rotation
        tilt = 0.4 * rate_gain * (roll - up[1] / GRAVITY), 0.4 * rate_gain * (pitch + up[0] / GRAVITY)
        turn = rate_gain * (np.array([*tilt, yaw_rate]) - gyro) * (1, 1, 0.4)
        thrusts = mixer[:, :3] @ (up[2] + lift, turn[0], turn[1])
        spare = max(min(thrusts.min(), 1 - thrusts.max()) / abs(mixer[0, 3]), 0)  # yaw gives way first
        commands.append(np.sqrt((thrusts + mixer[:, 3] * min(max(turn[2], -spare), spare)).clip(0.01, 1)))
        force = (slope[3:6] + upward) @ rotation if step else upward
        rows[step] = step / HZ, *commands[-1], *gyro, *(force + accel_noise[step])

        # The midpoint rule, with one call of RotorPy's equations a step, and the rotors' lag solved exactly.
        asked = TOP_SPEED * ((1 - fraction) * commands[-1 - int(late)] + fraction * commands[-2 - int(late)])
        middle = state + slope / (2 * HZ)
        middle[13:16], middle[16:] = wind[step], asked + (speeds - asked) * half_kept
        slope = vehicle._s_dot_fn(0, middle, asked)
        state, speeds = state + slope / HZ, asked + (speeds - asked) * half_kept**2
    return rows


def save(path: Path, rows: np.ndarray) -> Path:
    np.savetxt(path, rows, "%.7g", ",", header=HEADER, comments="")
    return path


def cached_log(folder: Path, seed: int, hovering: bool = False) -> Path:
    """A minute of the aircraft `Truth.drawn(seed)`, as a plain CSV file."""
    path = folder / f"{'hover' if hovering else 'flight'}{seed}.csv"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        save(path, fly(Truth.drawn(seed), seed, 60, (0, 0, 0, 0) if hovering else (1, 1, 1, 1)))
    return path
