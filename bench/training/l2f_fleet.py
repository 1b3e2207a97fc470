"""Many aircraft in RLtools' own simulator, as the judge of trained policies."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import l2f
import numpy as np

from codegen.model.airframe import Airframe
from trainer.arrays import Array

STANDARD_NOISE = np.repeat([0.005, 0.005, 0.03, 0.1, 0], [3, 9, 3, 3, 4])


class Fleet:
    """One aircraft for each airframe; their number must be a power of two. Starts are l2f's own."""

    def __init__(self, airframes: Sequence[Airframe], seed: int = 0) -> None:
        self.count = len(airframes)
        self._l2f = v = getattr(l2f, f"vector{self.count}")
        self._rng, self._state, self._next = v.VectorRng(), v.VectorState(), v.VectorState()
        self._world = device, env, parameters = l2f.Device(), v.VectorEnvironment(), v.VectorParameters()
        v.initialize_rng(device, self._rng, seed * self.count)  # nearby seeds would share their episodes
        v.initialize_environment(device, env)
        v.sample_initial_parameters(device, env, parameters, self._rng)
        single = env.environments[0]
        self.document = json.loads(l2f.parameters_to_json(device, single, parameters.parameters[0]))
        texts = {frame: json.dumps(described(self.document, frame)) for frame in set(airframes)}
        for frame, each in zip(airframes, parameters.parameters, strict=True):
            l2f.parameters_from_json(device, single, texts[frame], each)
        v.sample_initial_state(*self._world, self._state, self._rng)

    @property
    def states(self) -> list:
        return self._state.states

    def observe(self) -> Array:
        observations = np.zeros((self.count, 82), np.float32)
        self._l2f.observe(*self._world, self._state, observations, self._rng)
        return observations

    def step(self, actions: Array) -> Array:
        """Returns which aircraft are past l2f's limits."""
        failed = np.zeros(self.count, bool)
        self._l2f.step(*self._world, self._state, np.ascontiguousarray(actions, "f4"), self._next, self._rng)
        self._state.assign(self._next)
        self._l2f.terminated(*self._world, self._state, failed, self._rng)
        return failed


def described(document: dict, frame: Airframe) -> dict:
    dynamics = {
        "mass": frame.mass,
        "J": np.diag(frame.inertia).tolist(),
        "J_inv": np.diag(1 / frame.inertia).tolist(),
        "rotor_positions": [[x, y, 0] for x, y in frame.rotor_positions],
        "rotor_torque_directions": [[0, 0, sign] for sign in frame.rotor_directions],
        "rotor_thrust_coefficients": [frame.thrust_curve.tolist()] * 4,
        "rotor_torque_constants": [frame.torque_constant] * 4,
        "rotor_time_constants_rising": [frame.rise_time] * 4,
        "rotor_time_constants_falling": [frame.fall_time] * 4,
    }
    return document | {"dynamics": document["dynamics"] | dynamics}


class Verdict(NamedTuple):
    success: float  # lasted 5 s within the limits, and ended within 0.2 m
    near: float  # ended within 0.2 m
    final_error: float  # the median
    jitter: float  # the mean change of an action in a step, over the last second


def fly(
    control: Callable[[Array], Array], airframes: Sequence[Airframe], *, stressed: bool = False, seed: int = 0
) -> Verdict:
    """`stressed` adds the standard noise and 10 ms of delay, and makes each aircraft 10% light or heavy."""
    if stressed:
        variants = {f: [replace(f, mass=f.mass * share) for share in (0.9, 1.1)] for f in set(airframes)}
        airframes = [variants[frame][index % 2] for index, frame in enumerate(airframes)]
    fleet, rng = Fleet(airframes, seed), np.random.default_rng(seed)
    failed, changes, last = np.zeros(fleet.count, bool), [], fleet.observe()[:, 18:22]
    for _ in range(500):
        observations = np.hstack([fleet.observe()[:, :18], last])
        if stressed:
            observations += STANDARD_NOISE * rng.standard_normal(observations.shape)
        actions = np.clip(control(observations), -1, 1)
        failed |= fleet.step(last if stressed else actions)
        changes.append(np.abs(actions - last).mean())
        last = actions
    errors = np.nan_to_num(np.linalg.norm(fleet.observe()[:, :3], axis=1), nan=np.inf)
    near = errors < 0.2
    return Verdict(
        *map(float, ((near & ~failed).mean(), near.mean(), np.median(errors), np.mean(changes[-100:])))
    )
