"""Generated flight code as a shared library, and a Crazyflie in RotorPy to fly it in."""

import ctypes
import json
import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
from rotorpy.vehicles.crazyflie_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor, quat_dot

import codegen
from codegen.model import Dense, Policy
from codegen.model.arrays import clamped
from codegen.options import Precision
from tests.support.builds import CC
from tests.support.policies import ROOT, raptor

OK, NOT_FINITE, _, BAD_ORIENTATION, OUT_OF_ENVELOPE, BAD_LOOP_RATE, BAD_LIMITS = range(7)
FLYING_PRECISIONS = [precision.value for precision in Precision if precision != "int8"]
ISAAC_LAB = "LinearVelocityBodyFrame.AngularVelocity.ProjectedGravity.TargetPositionBodyFrame"
STAND_INS = ROOT / "tests" / "firmware" / "stand_ins"
LEVEL = (1, 0, 0, 0)

_SHIM = """
#include "policy_flight.h"
policy_flight flight;
int reset(uint32_t hz) { return policy_flight_reset(&flight, hz); }
int step(const policy_vehicle *v, const policy_target *t, void *out) { return STEP(&flight, v, t, out); }
#ifdef POLICY_USER_DIM
void user(const float *values) { for (int i = 0; i < POLICY_USER_DIM; ++i) flight.user[i] = values[i]; }
#endif
int limit(const policy_limits *limits) { return policy_flight_limit(&flight, limits); }
const float *observation(void) { return flight.observation; }
"""


def quadrotor_policy(observation, actor):
    meta = json.dumps({"environment": {"observation": observation}})
    return Policy(actor, meta=meta, control_hz=100, action_meaning="rotor_speeds")


def rate_policy(*terms):
    """A linear controller that commands thrust and rates. Each term is its name and its gains."""
    position, rotation, velocity = np.zeros((4, 3)), np.zeros((4, 9)), np.zeros((4, 3))
    position[[0, 1, 2], [2, 1, 0]] = -0.6, 0.13, -0.13
    velocity[[0, 1, 2], [2, 1, 0]] = -0.4, 0.13, -0.13
    rotation[[1, 2, 3], [5, 2, 3]] = 0.7, -0.7, -0.7
    terms = terms or (
        ("Position", position),
        ("OrientationRotationMatrix", rotation),
        ("LinearVelocity", velocity),
    )
    names, gains = zip(*terms, strict=True)
    policy = quadrotor_policy(".".join(names), Dense(np.hstack(gains), np.zeros(4)))
    return replace(policy, action_meaning="thrust_rates")


def floats(*parts):
    return np.concatenate(parts, axis=None).astype(np.float32)


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def shared_library(compiler, folder, *arguments):
    compiler.run(["-shared", "-fPIC", f"-I{folder}", *arguments, "-o", "library.so"], folder)
    return ctypes.CDLL(str(Path(folder, "library.so")))


class FlightLayer:
    def __init__(self, policy, compiler=CC, flags=("-O1",), **options):
        with TemporaryDirectory() as folder:
            self.flight = codegen.export(
                policy, folder, format="c", firmware="generic", allow_unflown=True, **options
            ).adapter.flight
            step = "policy_flight_command" if self.flight.action.commands_rates else "policy_flight_step"
            Path(folder, "shim.c").write_text(_SHIM.replace("STEP", step))
            # Linked apart, or -ffast-math would change how this whole process treats tiny numbers.
            compiler.run(["-c", "-fPIC", *flags, Path(folder, "shim.c"), "-o", "shim.o"], folder)
            self._library = shared_library(compiler, folder, "shim.o")
        self._library.observation.restype = ctypes.POINTER(ctypes.c_float)
        self.observation = np.ctypeslib.as_array(self._library.observation(), [policy.input_size])

    def limit(self, tilt=1.57, rate=20, position=0.5, velocity=2, yaw=0.75):
        return self._library.limit(pointer(floats(tilt, rate, position, velocity, yaw)))

    def reset(self, loop_hz):
        return self._library.reset(ctypes.c_uint32(loop_hz))

    def user(self, values):
        self._library.user(pointer(floats(values)))

    def step(self, vehicle, target=(0,) * 7):
        vehicle, target, motors = floats(vehicle), floats(target, 0, 0, 0), np.full(4, np.nan, np.float32)
        return self._library.step(pointer(vehicle), pointer(target), pointer(motors)), motors


@cache
def raptor_layer(precision="float32"):
    return FlightLayer(raptor(), policy_hz=100, precision=precision)


def vehicle(position=(0, 0, 0), velocity=(0, 0, 0), orientation=LEVEL, rates=(0, 0, 0)):
    return floats(position, velocity, orientation, rates)


def turned(axis, angle):
    return np.hstack([np.cos(angle / 2), np.sin(angle / 2) * np.array(axis) / np.linalg.norm(axis)])


def yaw_of(quaternion):
    w, x, y, z = quaternion
    return np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))


def _rotorpy_parameters(airframe):
    """Our rotors are RotorPy's in another order, so its own Crazyflie is relisted."""
    if airframe is None:
        positions = {name: quad_params["rotor_pos"][name] for name in ("r2", "r3", "r4", "r1")}
        return quad_params | {"rotor_pos": positions, "rotor_directions": np.array([-1, 1, -1, 1])}
    lift = airframe.max_thrust / quad_params["rotor_speed_max"] ** 2
    return quad_params | {
        **dict(zip(("Ixx", "Iyy", "Izz"), airframe.inertia, strict=True)),
        "mass": airframe.mass,
        "rotor_pos": {i: np.append(position, 0) for i, position in enumerate(airframe.rotor_positions)},
        "rotor_directions": airframe.rotor_directions,
        "k_eta": lift,
        "k_m": lift * airframe.torque_constant,
        "tau_m": airframe.rise_time,
    }


class Simulator:
    """RotorPy's Crazyflie, or `airframe` in RotorPy, hovering at the origin.

    Its forces are summed in fixed steps here, because its own solver takes ten times as long.
    """

    def __init__(self, hz, airframe=None):
        self._model, self.hz, self.floor = Multirotor(_rotorpy_parameters(airframe)), hz, -np.inf
        full = self._model.k_eta * self._model.rotor_speed_max**2
        self._curve = (full, 0, 0) if airframe is None else airframe.thrust_curve[::-1]
        self.mass = self._model.mass
        self.placed()

    def placed(self, position=(0, 0, 0), velocity=(0, 0, 0), orientation=LEVEL, rates=(0, 0, 0)):
        parts = {"x": position, "v": velocity, "q": np.roll(orientation, -1), "w": rates, "wind": (0, 0, 0)}
        self._state = {name: np.array(values, float) for name, values in parts.items()}
        self._state["rotor_speeds"] = np.full(4, np.sqrt(self.mass * 9.81 / 4 / self._model.k_eta))
        return self

    def parked(self, yaw=0):
        """On a floor, with stopped rotors."""
        self.floor = 0
        self.placed(orientation=turned((0, 0, 1), yaw))._state["rotor_speeds"] *= 0
        return self

    @property
    def vehicle(self):
        state = self._state
        return np.concatenate([state["x"], state["v"], state["q"][[3, 0, 1, 2]], state["w"]], dtype="f")

    @property
    def lost(self):
        """Upside down, so that a test of a failure need not fly on."""
        return self._state["q"][:2] @ self._state["q"][:2] > 0.5

    def step(self, rotor_speeds):
        self.push(np.polyval(self._curve, np.asarray(rotor_speeds, float)))

    def push(self, newtons):
        self._advance(np.sqrt(np.maximum(newtons, 0) / self._model.k_eta))

    def follow(self, thrust, rates, bandwidth=20):
        """Through RotorPy's own rate loop. The thrust is in m/s^2."""
        self._model.control_abstraction, self._model.k_w = "cmd_ctbr", bandwidth
        speeds = self._model.get_cmd_motor_speeds(
            self._state, {"cmd_thrust": self.mass * thrust, "cmd_w": rates}
        )
        self._model.control_abstraction = "cmd_motor_speeds"
        self._advance(speeds)

    def _advance(self, speeds):
        state, period = self._state, 1 / self.hz
        speeds = clamped(speeds, 0, self._model.rotor_speed_max)
        half_lag = np.exp(-period / 2 / self._model.tau_m)
        state["rotor_speeds"] = speeds + half_lag * (state["rotor_speeds"] - speeds)
        slopes = self._model._s_dot_fn(0, Multirotor._pack_state(state), speeds)
        push, turn = slopes[3:6], slopes[10:13]
        state["rotor_speeds"] = speeds + half_lag * (state["rotor_speeds"] - speeds)
        state["x"] += period * (state["v"] + period / 2 * push)
        state["q"] += period * quat_dot(state["q"], state["w"] + period / 2 * turn)
        state["q"] /= state["q"].dot(state["q"]) ** 0.5
        state["v"] += period * push
        state["w"] += period * turn
        if state["x"][2] < self.floor:
            level = turned((0, 0, 1), yaw_of(self.vehicle[6:10]))
            self.placed((*state["x"][:2], self.floor), orientation=level)
            self._state["rotor_speeds"] = state["rotor_speeds"]

    def misses(self, position, yaw=0):
        """By how many metres, and how many radians."""
        turn = (yaw_of(self.vehicle[6:10]) - yaw + np.pi) % (2 * np.pi) - np.pi
        return float(np.linalg.norm(self._state["x"] - position)), abs(float(turn))


def stand_in(source, header, without=()):
    """Makes each header that `source` includes, other than C's and our own, lead to this stand-in."""
    folder = source.parent / "stand_in"
    for name in re.findall(r'#include [<"](.*)[>"]', source.read_text()):
        if not name.startswith(("math.", "std", "string.", "policy")) and Path(name).name not in without:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f'#include "{STAND_INS / header}"\n')
    return f"-I{folder}"


class Firmware:
    """An adapter's folder, with the policy compiled once for all the variants of the adapter."""

    def __init__(self, folder, firmware, source, policy=None):
        options = {"format": "c", "split": True, "policy_hz": 100, "allow_unflown": True}
        codegen.export(policy or raptor(), folder, firmware=firmware, **options)
        CC.run(["-O1", "-fPIC", "-c", folder / "policy.c", "-o", "policy.o"], folder)
        self.folder, self.source, self._built = folder, folder / source, {}

    def load(self, compiler, *arguments, change=("", "")):
        """A fresh copy each time, since an adapter keeps its state in globals."""
        if (key := (arguments, change)) not in self._built:
            text = self.source.read_text()
            assert change[0] in text
            variant = self.folder / f"variant_{len(self._built)}{self.source.suffix}"
            variant.write_text(text.replace(*change))
            flags = ["-shared", "-fPIC", f"-I{self.folder}", *arguments, variant, "policy.o", "-lm"]
            compiler.run([*flags, "-o", variant.with_suffix(".so")], self.folder)
            self._built[key] = variant.with_suffix(".so")
        return ctypes.CDLL(shutil.copy(self._built[key], mkdtemp(dir=self.folder)))


def memory(library, symbol, kind, count):
    return np.ctypeslib.as_array((kind * count).in_dll(library, symbol))
