"""The compiled header, and the NumPy reference, each controlling many environments at once."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.flight.layer import Flight
from codegen.flight.reference import ReferenceFlight
from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.actions import RotorSpeeds, ThrustRates
from codegen.model.arrays import Floats
from codegen.model.terms import Situation
from codegen.persist_code.c import c_files
from codegen.persist_code.rendering import render
from codegen.targets import TARGETS
from codegen.toolchain.compilers import find_compiler

Flags = NDArray[np.bool_]
# From [count, inputs] to [count, outputs], and whether each step was refused. Each starts from reset.
Controller = Callable[[Floats], tuple[Floats, Flags]]


def seen_by(flight: Flight) -> str:
    """What a simulator must show a flight layer: a policy_vehicle, and what else the firmware gives."""
    user = f".User({flight.user_size})" if flight.user_size else ""
    return f"Position.LinearVelocity.OrientationQuaternion.AngularVelocity.TargetAcceleration{user}"


def taken_from(flight: Flight) -> str:
    """The action that a simulator must take from a flight layer."""
    return str(flight.action if flight.action.commands_rates else RotorSpeeds())


class Library:
    """The exported code, compiled for this machine.

    With a flight layer, inputs are as `seen_by` and outputs as `taken_from` say.
    """

    def __init__(self, policy: Policy, program: Program, flight: Flight | None = None) -> None:
        self._policy, self._flight = policy, flight
        files = c_files(policy, program, "policy") | (flight.header("policy") if flight else {})
        files["batch.c"] = render("evaluation/batch.c", flight=flight)
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            source, library = Path(folder, "batch.c"), Path(folder, "batch.so")
            find_compiler(TARGETS["host"]).run(
                ["-O2", "-shared", "-fPIC", source, "-o", library], Path(folder)
            )
            self._code = ctypes.CDLL(str(library))

    def compiled(self, count: int) -> Controller:
        instances, outputs, statuses = self._started(count)

        def step(inputs: Floats) -> tuple[Floats, Flags]:
            self._call("step", count, instances, _rows(inputs), outputs, statuses)
            return _as_actions(self._flight, outputs) if self._flight else outputs, statuses != 0

        return step

    def reference(self, count: int) -> Controller:
        """The float64 network, inside the flight layer's NumPy half if there is a flight layer."""
        network = self._policy.network.stepper()

        def step(inputs: Floats) -> tuple[Floats, Flags]:
            actions = network(inputs)
            return np.nan_to_num(actions), ~np.isfinite(actions.sum(axis=1))

        return _flying(self._flight, count) if self._flight else step

    def replayed(self, observations: Floats, resets: Flags, commits: Flags) -> Floats:
        """One policy's actions for these rows in turn. A refused step gives NaN."""
        actions = np.full((len(observations), self._policy.output_size), np.nan, np.float32)
        flags = (resets + 2 * commits).astype(np.int32)
        self._call("replay", len(observations), self._started(1)[0], _rows(observations), actions, flags)
        return actions

    def _started(self, count: int) -> tuple[Floats, Floats, NDArray[np.int32]]:
        instances = _zeros(count, self._code.instance_bytes() // 4)
        self._call("reset", count, instances)
        return instances, _zeros(count, self._policy.output_size), np.zeros(count, np.int32)

    def _call(self, function: str, count: int, *arrays: NDArray[Any]) -> None:
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
        self._code[function](ctypes.c_size_t(count), *pointers)


def _as_actions(flight: Flight, outputs: Floats) -> Floats:
    """A flight layer's outputs, from -1 to 1."""
    return (
        flight.action.asking_for(outputs.T).T if isinstance(flight.action, ThrustRates) else 2 * outputs - 1
    )


def _flying(flight: Flight, count: int) -> Controller:
    layer = ReferenceFlight(flight, count)

    def step(inputs: Floats) -> tuple[Floats, Flags]:
        position, velocity, quaternion, rates, acceleration, user = np.split(inputs.T, [3, 6, 10, 13, 16])
        now = Situation(position, velocity, quaternion / np.linalg.norm(quaternion, axis=0), rates)
        actions = layer.step(now._replace(target_velocity=0, target_acceleration=acceleration, user=user))
        if not flight.action.commands_rates:
            assert flight.rotors is not None
            actions = 2 * flight.action.rotor_speeds(actions, flight.rotors, rates, None) - 1
        return actions.T, layer.stopped.copy()

    return step


def _rows(array: Floats) -> Floats:
    return np.ascontiguousarray(array, np.float32)


def _zeros(*shape: int) -> Floats:
    return np.zeros(shape, np.float32)
