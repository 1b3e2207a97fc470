"""The rigid body and its rotors: the "Learning to Fly" model, one Runge-Kutta step at a time.

NumPy's cost is in its calls, not in the sums. The equations are polynomials, so each stage is written as
one table of products and one matrix product. The rotors drive the attitude, and both drive the
translation, so the three are solved in turn.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from codegen.flight.state import Array, State
from codegen.model.airframe import GRAVITY, Airframe

_STAGE_TIMES = (0.5, 0.5, 1.0)
_STAGE_WEIGHTS = np.array([1, 2, 2, 1]) / 6

_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(2, 0, 1)  # (a x b)[i] = [i, j, k] a[j] b[k]
_PRODUCT = np.zeros((4, 4, 4))  # likewise, for quaternions
_PRODUCT[:, 0] = _PRODUCT[:, :, 0] = np.eye(4)
_PRODUCT[0, 1:, 1:] = -np.eye(3)
_PRODUCT[1:, 1:, 1:] = _CROSS
# R v is q v q*, so each entry of R is a sum over q[a] q[b].
_ROTATION = np.einsum("imb,maj,b->ijab", _PRODUCT, _PRODUCT, [1, -1, -1, -1])[1:, 1:].reshape(9, 16)


def rotations(quaternions: Array) -> Array:
    """From [4, aircraft] to [9, aircraft], row by row."""
    products = (quaternions[:, None] * quaternions).reshape(16, -1)
    result: Array = _ROTATION.astype(products.dtype) @ products
    return result


def turned(quaternions: Array, axis: int, angles: float | Array) -> Array:
    """About one of the world's axes."""
    half = np.asarray(angles, quaternions.dtype) / 2
    across = _PRODUCT[:, 1 + axis].astype(quaternions.dtype) @ quaternions
    result: Array = np.cos(half) * quaternions + np.sin(half) * across
    return result


def lag_left(share: Array) -> Array:
    """How much of a first-order lag each stage sees, and the step leaves. `share` is dt over tau."""
    stages = [np.ones_like(share)]
    for time in _STAGE_TIMES:
        stages.append(1 - time * share * stages[-1])
    return np.stack([*stages, 1 - share * (_STAGE_WEIGHTS @ np.stack(stages))])


def mixing(airframe: Airframe) -> Array:
    """From the rotors' thrusts to the lift and the three angular accelerations."""
    result: Array = airframe.rotor_effects / np.array([airframe.mass, *airframe.inertia])[:, None]
    return result


class Dynamics:
    def __init__(self, airframe: Airframe, dt: float, count: int, xp: Any = np) -> None:
        def put(values: Array) -> Any:
            return xp.array(values, dtype=np.float32, order="C")

        def zeros(*shape: int) -> Any:
            return xp.zeros(shape, np.float32)

        self._curve = [put(factor) for factor in airframe.thrust_curve]
        self._mixing, self._rotation = put(mixing(airframe)), put(_ROTATION)
        stages, whole = _attitude_matrices(airframe.inertia, dt)
        self._whole, self._translation = put(whole), put(_translation_matrix(dt))
        self._ones, self._zeros = put(np.ones((4, 4))), zeros(4, count)

        # At each stage: rates and quaternion at the step's start, angular accelerations, products.
        terms, attitudes = zeros(4, 7 + 3 + 3 * 7, count), zeros(4, 7, count)
        self._terms, self._first_attitude = terms.reshape(-1, count), attitudes[0]
        self._starts, self._accelerations = terms[:, :7], terms[:, 7:10]
        self._stages: list[Callable[[], object]] = []
        for stage, now in enumerate(attitudes):
            self._stages.append(partial(np.multiply, now[:3, None], now, terms[stage, 10:].reshape(3, 7, -1)))
            if stage < 3:
                self._stages.append(partial(put(stages[stage]).dot, terms[stage], attitudes[stage + 1]))
        # At each stage, the lift times x and y times the quaternion; the lifts; velocity; drift; 1.
        self._pushes = zeros(32 + 4 + 3 + 3 + 1, count)
        self._pushes[-1] = 1
        self._tilts = self._pushes[:32].reshape(4, 2, 4, count)
        self._quaternions, self._xy = attitudes[:, None, 3:], attitudes[:, 4:6, None]

    def advance(self, state: State, setpoints: Array) -> None:
        wrench = self._spin(state, setpoints)
        state.between("lift", "angular_acceleration")[...] = wrench[-1]
        self._turn(state, wrench[:, 1:])
        self._move(state, wrench[:, 0])

    def _spin(self, state: State, setpoints: Array) -> Array:
        lag = state.rotors - setpoints
        below = np.minimum(lag, self._zeros)
        speeds = below * state.rise[:, None]
        speeds += (lag - below) * state.fall[:, None]
        speeds += setpoints
        state.rotors[...], speeds = speeds[4], speeds[:4]
        constant, linear, square = self._curve
        wrench = self._mix(((square * speeds + linear) * speeds + constant) * state.gains)
        wrench *= state.response
        return wrench

    def _mix(self, thrusts: Array) -> Array:
        wrench: Array = self._mixing @ thrusts
        return wrench

    def _turn(self, state: State, accelerations: Array) -> None:
        attitude, q = state.between("rates", "quaternion"), state.quaternion
        self._starts[...] = self._first_attitude[...] = attitude
        self._accelerations[...] = accelerations
        for call in self._stages:
            call()
        self._whole.dot(self._terms, attitude)
        q /= np.sqrt(self._ones.dot(q * q))
        self._rotation.dot((q[:, None] * q).reshape(16, -1), state.rotation)

    def _move(self, state: State, lifts: Array) -> None:
        pushes = self._pushes
        np.multiply(self._xy * lifts[:, None, None], self._quaternions, self._tilts)
        pushes[32:36], pushes[36:39], pushes[39:42] = lifts, state.velocity, state.drift
        motion = state.between("position", "velocity")
        motion += self._translation.dot(pushes)


def _attitude_matrices(inertia: Array, dt: float) -> tuple[list[Array], Array]:
    """From a stage's terms to the next stage's attitude, and from all stages' terms to the step's."""
    products = np.zeros((7, 3, 7))
    gyroscopic: Array = -_CROSS * inertia
    products[:3, :, :3] = gyroscopic / inertia[:, None, None]
    products[3:, :, 3:] = 0.5 * _PRODUCT[:, :, 1:].transpose(0, 2, 1)
    slope = np.hstack([np.zeros((7, 7)), np.eye(7, 3), products.reshape(7, -1)])
    stages = [np.eye(*slope.shape) + time * dt * slope for time in _STAGE_TIMES]
    whole = np.kron(dt * _STAGE_WEIGHTS, slope)
    return stages, whole + np.eye(*whole.shape)


def _translation_matrix(dt: float) -> Array:
    """From the pushes to the step's change of position and velocity."""
    # The body's z axis is (2 xz + 2 wy, 2 yz - 2 wx, 1 - 2 xx - 2 yy).
    tilt = 2 * np.array([[0, 0, 0, 1, 1, 0, 0, 0], [-1, 0, 0, 0, 0, 0, 0, 1], [0, -1, 0, 0, 0, 0, -1, 0]])
    up = np.array([[0], [0], [1]])

    def integrated(weights: Array, velocity: float) -> Array:
        steady = weights.sum() * np.hstack([np.eye(3), -GRAVITY * up])
        return np.hstack([np.kron(weights, tilt), np.kron(weights, up), velocity * np.eye(3), steady])

    return np.vstack([integrated(dt**2 / 6 * np.array([1, 1, 1, 0]), dt), integrated(dt * _STAGE_WEIGHTS, 0)])
