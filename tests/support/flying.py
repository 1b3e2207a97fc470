"""Generated flight code as a shared library, and a Crazyflie in RLtools' own simulator to fly it in."""

import ctypes
import json
import re
import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import l2f
import numpy as np

import codegen
from codegen.model import Policy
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
int step(const policy_vehicle *v, const policy_target *t, float *m)
{ return policy_flight_step(&flight, v, t, m); }
int limit(const policy_limits *limits) { return policy_flight_limit(&flight, limits); }
const float *observation(void) { return flight.observation; }
"""


def quadrotor_policy(observation, actor):
    meta = json.dumps({"environment": {"observation": observation}})
    return Policy(actor, meta=meta, control_hz=100, action_meaning="rotor_speeds")


def floats(*parts):
    return np.hstack(parts).astype(np.float32)


def pointer(array):
    return array.ctypes.data_as(ctypes.c_void_p)


def shared_library(compiler, folder, *arguments):
    compiler.run(["-shared", "-fPIC", f"-I{folder}", *arguments, "-o", "library.so"], folder)
    return ctypes.CDLL(str(Path(folder, "library.so")))


class FlightLayer:
    def __init__(self, policy, compiler=CC, flags=("-O1",), **options):
        with TemporaryDirectory() as folder:
            codegen.export(policy, folder, format="c", firmware="generic", **options)
            Path(folder, "shim.c").write_text(_SHIM)
            # Linked apart, or -ffast-math would change how this whole process treats tiny numbers.
            compiler.run(["-c", "-fPIC", *flags, Path(folder, "shim.c"), "-o", "shim.o"], folder)
            self._library = shared_library(compiler, folder, "shim.o")
        self._library.observation.restype = ctypes.POINTER(ctypes.c_float)
        self.observation = np.ctypeslib.as_array(self._library.observation(), [policy.input_size])

    def limit(self, tilt=1.57, rate=20, position=0.5, velocity=2, yaw=0.75):
        return self._library.limit(pointer(floats(tilt, rate, position, velocity, yaw)))

    def reset(self, loop_hz):
        return self._library.reset(ctypes.c_uint32(loop_hz))

    def step(self, vehicle, target=(0,) * 7):
        vehicle, target, motors = floats(vehicle), floats(target), np.full(4, np.nan, np.float32)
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


class Simulator:
    """One aircraft in l2f. It starts at random, as l2f's episodes do."""

    def __init__(self, hz, seed=0):
        self._l2f = v = l2f.vector1
        self._device, self._rng, self._env = l2f.Device(), v.VectorRng(), v.VectorEnvironment()
        self._parameters, self._state, self._next = v.VectorParameters(), v.VectorState(), v.VectorState()
        v.initialize_rng(self._device, self._rng, seed)
        v.initialize_environment(self._device, self._env)
        v.sample_initial_parameters(self._device, self._env, self._parameters, self._rng)
        v.sample_initial_state(self._device, self._env, self._parameters, self._state, self._rng)
        env, parameters = self._env.environments[0], self._parameters.parameters[0]
        settings = json.loads(l2f.parameters_to_json(self._device, env, parameters))
        settings["integration"]["dt"] = 1 / hz
        # Its JSON keeps only six decimals of these.
        settings["dynamics"]["J"] = np.linalg.inv(settings["dynamics"]["J_inv"]).tolist()
        l2f.parameters_from_json(self._device, env, json.dumps(settings), parameters)
        self.state, self.floor = self._state.states[0], -np.inf

    def placed(self, position=(0, 0, 0), velocity=(0, 0, 0), orientation=LEVEL, rotors=0.806):
        self.state.position, self.state.linear_velocity = position, velocity
        self.state.orientation, self.state.angular_velocity = orientation, (0, 0, 0)
        self.state.rpm = [rotors] * 4
        return self

    def parked(self, yaw=0):
        """On a floor, with stopped rotors."""
        self.floor = 0
        return self.placed(orientation=turned((0, 0, 1), yaw), rotors=0)

    @property
    def vehicle(self):
        state = self.state
        return floats(state.position, state.linear_velocity, state.orientation, state.angular_velocity)

    def step(self, rotor_speeds):
        action = 2 * floats(rotor_speeds)[None] - 1
        self._l2f.step(self._device, self._env, self._parameters, self._state, action, self._next, self._rng)
        self._state.assign(self._next)
        if self.state.position[2] < self.floor:
            speeds, level = list(self.state.rpm), turned((0, 0, 1), yaw_of(self.state.orientation))
            self.placed((*self.state.position[:2], self.floor), orientation=level).state.rpm = speeds

    def misses(self, position, yaw=0):
        """By how many metres, and how many radians."""
        turn = (yaw_of(self.state.orientation) - yaw + np.pi) % (2 * np.pi) - np.pi
        return float(np.linalg.norm(np.subtract(self.state.position, position))), abs(float(turn))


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
        codegen.export(policy or raptor(), folder, format="c", split=True, firmware=firmware, policy_hz=100)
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
