"""The compiled header, and the NumPy reference, each controlling many environments at once."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import finalize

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
from codegen.toolchain.building import prepared
from codegen.toolchain.host import Host, Request

_SITUATION_SIZE = 16  # the values in `seen_by`, without the user's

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
        inputs = _SITUATION_SIZE + flight.user_size if flight else policy.input_size
        self._folder = TemporaryDirectory(ignore_cleanup_errors=True)
        finalize(self, self._folder.cleanup)
        self._build = prepared(Path(self._folder.name), files, (inputs, policy.output_size), TARGETS["host"])
        main = render("evaluation/flight.c", flight=flight) if flight else render("harness/host.c")
        self._program = self._build.link(main, "policy")

    def compiled(self, count: int) -> Controller:
        host, everyone = Host(self._build, self._program, count), np.arange(count)
        host.ask(Request.RESET, instances=everyone)

        def step(inputs: Floats) -> tuple[Floats, Flags]:
            statuses, outputs = host.ask(Request.STEP, inputs, everyone)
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
        requests, starts = np.where(commits, Request.STEP, Request.PEEK), np.flatnonzero(resets)
        requests, rows = (
            np.insert(requests, starts, Request.RESET),
            np.insert(observations, starts, 0, axis=0),
        )
        with closing(Host(self._build, self._program)) as host:
            host.reset()
            statuses, actions = host.ask(requests, rows)
        actions[statuses != 0] = np.nan
        return actions[requests != Request.RESET]


def _as_actions(flight: Flight, outputs: Floats) -> Floats:
    """A flight layer's outputs, from -1 to 1."""
    return (
        flight.action.asking_for(outputs.T).T if isinstance(flight.action, ThrustRates) else 2 * outputs - 1
    )


def _flying(flight: Flight, count: int) -> Controller:
    layer = ReferenceFlight(flight, flight.policy.network.stepper(), count)

    def step(inputs: Floats) -> tuple[Floats, Flags]:
        position, velocity, quaternion, rates, acceleration, user = np.split(inputs.T, [3, 6, 10, 13, 16])
        now = Situation(position, velocity, quaternion / np.linalg.norm(quaternion, axis=0), rates)
        actions = layer.step(now._replace(target_velocity=0, target_acceleration=acceleration, user=user))
        if not flight.action.commands_rates:
            assert flight.rotors is not None
            actions = 2 * flight.action.rotor_speeds(actions, flight.rotors, rates, None) - 1
        return actions.T, layer.stopped.copy()

    return step
