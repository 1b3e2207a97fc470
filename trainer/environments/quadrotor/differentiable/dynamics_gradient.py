"""The gradient of a cost, carried back through the steps that the simulator took.

A gradient with respect to the motion has 12 rows: position, velocity, body rates, and a small turn of the
body about the world's axes. Each step is linearised at its midpoint, which is as exact as the square of the
step is small, and far cheaper than retracing the four stages of Runge-Kutta.
"""

import numpy as np

from codegen.flight.disturbances import DisturbedDynamics
from codegen.flight.dynamics import mixing
from codegen.flight.state import State
from codegen.model import Airframe
from trainer.arrays import Array

MOTION = 12
POSITION, VELOCITY, RATES, TURN = (slice(first, first + 3) for first in range(0, MOTION, 3))


class Track:
    """The moving part of the state before each step, and after the last: [steps + 1, values, aircraft]."""

    def __init__(self, state: State, steps: int) -> None:
        self._moving = state.between("position", "rotors")
        self._rows, self._all = state.rows, np.stack([self._moving] * (steps + 1))
        self.setpoints = np.stack([state.rotors] * steps)

    def record(self, step: int) -> None:
        self._all[step] = self._moving

    def __getitem__(self, name: str) -> Array:
        return self._all[:, self._rows[name].start : self._rows[name].stop]


def _crossing(vectors: Array, out: Array) -> None:
    """Writes the matrices of `vectors` x ..., as [steps, 3, 3, aircraft]. Their diagonal is left as it is."""
    for axis in range(3):
        following, last = (axis + 1) % 3, (axis + 2) % 3
        out[:, last, following] = vectors[:, axis]
        np.negative(vectors[:, axis], out=out[:, following, last])


def lengths(vectors: Array, softness: float) -> Array:
    """Of [steps, values, aircraft], as [steps, 1, aircraft]. `softness` rounds the corner at 0."""
    result: Array = np.sqrt(np.einsum("tib,tib->tb", vectors, vectors) + softness**2)[:, None]
    return result


def times(matrices: Array, vectors: Array) -> Array:
    """One product for each aircraft."""
    result: Array = np.einsum("ijb,jb->ib", matrices, vectors)
    return result


class DynamicsGradient:
    """The dynamics, backwards. `motion` is the gradient at the end of the step that `step` is given next."""

    def __init__(self, airframe: Airframe, dynamics: DisturbedDynamics, state: State, track: Track) -> None:
        dt, count, steps = dynamics.dt, state.all.shape[1], len(track.setpoints)
        constant, linear, square = airframe.thrust_curve.tolist()
        speeds, rates, rotation = (_midway(track[name]) for name in ("rotors", "rates", "rotation"))
        rotation = rotation.reshape(steps, 3, 3, count)

        def zeros(*shape: int) -> Array:
            return np.zeros_like(speeds, shape=(*shape, count))

        mixed = mixing(airframe).astype(speeds.dtype)[..., None]
        effects = zeros(4, 4) + mixed
        effects[1:3] += dynamics.imbalance()[:, None] * effects[0]
        effects *= state.response[:, None] * state.gains
        lift = (((square * speeds + linear) * speeds + constant) * effects[0]).sum(1, keepdims=True)
        self._effects, self._thrust_slopes = effects.swapaxes(0, 1).copy(), 2 * square * speeds + linear

        # From the gradient of the acceleration to those of the turn and of the lift.
        self._pushing = zeros(steps, 4, 3)
        _crossing(lift * rotation[:, :, 2], self._pushing)
        self._pushing[:, 3] = rotation[:, :, 2]
        # From the gradients of the rates and of the turn to the change in that of the rates.
        self._spinning = zeros(steps, 3, 6)
        np.multiply(rotation.swapaxes(1, 2), dt, out=self._spinning[:, :, 3:])
        inertia = airframe.inertia.tolist()
        for axis in range(3):
            following, last = (axis + 1) % 3, (axis + 2) % 3
            coupling = dt * (inertia[following] - inertia[last]) / inertia[axis]
            self._spinning[:, following, axis] = coupling * rates[:, last]
            self._spinning[:, last, axis] = coupling * rates[:, following]

        is_rising, rise, fall = track["rotors"][:-1] < track.setpoints, state.rise[-1], state.fall[-1]
        self._left = np.where(is_rising, rise, fall)
        self._dt, self._drag = dt, dynamics.disturbances.drag
        self.all, self._wrench = zeros(MOTION + 4), zeros(4)
        self.motion, self._rotors = self.all[:MOTION], self.all[MOTION:]
        self._parts = [self.motion[rows] for rows in (POSITION, VELOCITY, RATES, TURN, slice(6, 12))]

    def step(self, step: int) -> Array:
        """Takes `motion` to the start of the step, and returns the gradient of the rotors' setpoints."""
        position, velocity, rates, turn, attitude = self._parts
        dt, wrench, rotors = self._dt, self._wrench, self._rotors
        moved = dt * position
        acceleration = dt * (velocity + 0.5 * moved)
        velocity += moved - self._drag * acceleration
        pushed = times(self._pushing[step], acceleration)
        half = 0.5 * pushed[:3]
        turn += half
        spun = times(self._spinning[step], attitude)
        turn += half
        wrench[0], wrench[1:] = pushed[3], dt * (rates + 0.5 * spun)
        rates += spun

        half = 0.5 * self._thrust_slopes[step] * times(self._effects, wrench)
        rotors += half
        left = rotors * self._left[step]
        setpoints: Array = rotors - left
        np.add(left, half, out=rotors)
        return setpoints


def _midway(values: Array) -> Array:
    result: Array = 0.5 * (values[1:] + values[:-1])
    return result
