"""What a rollout costs, and the gradient of that. Arrays are [steps, values, aircraft]."""

from typing import NamedTuple

import numpy as np

from trainer.arrays import Array
from trainer.environments.quadrotor.differentiable.dynamics_gradient import (
    MOTION,
    POSITION,
    RATES,
    TURN,
    VELOCITY,
    Track,
    lengths,
)


class Length(NamedTuple):
    """A cost that grows with a vector's length, and with its square where that is under `softness`."""

    weight: float
    softness: float

    def __call__(self, vectors: Array) -> tuple[Array, Array]:
        length = lengths(vectors, self.softness)
        return self.weight * (length - self.softness), vectors * (self.weight / length)


_POSITION = Length(2, 0.01)
_VELOCITY = Length(0.4, 0.05)
_RATES = Length(0.17, 0.1)
_YAW = Length(2, 0.01)  # of the sine of half the angle
_JITTER = Length(0.6, 0.02)
_WINDING = Length(3, 0.05)  # unchecked, it grows for as long as the wait, and flips the aircraft at take-off
_APPROACH = 2.0  # m/s, towards a target that is far away
_FAST, _OVERSPEED = 1.7, Length(1, 0.2)  # m/s on any axis, and the cost of more
_TILT = 2.0  # of the square of the sine of half the angle
_STEEP, _OVERTILT = 0.15, 120  # that square at 46 degrees, and the cost of the square of more
_EXCESS = 0.3  # of the square of what an action has past its bounds, where nothing else would bring it back
_CALM = 0.15  # about half of what a step of a good hover costs


class Costs:
    """The loss is the sum over aircraft of the root of their mean cost.

    Without the root, the few that are far from their target would drown out the millimetres of the rest.
    """

    def __init__(self, track: Track, outputs: Array, winding: Array) -> None:
        """`winding` is the part of the outputs that steers an aircraft which is held on the floor."""
        moving, self.by_motion = _motion_costs(track)
        jitter, self.by_action = _JITTER(track["action_change"][1:])
        self.by_action[:-1] -= self.by_action[1:].copy()
        excess = outputs - outputs.clip(-1, 1)
        wound, self.by_output = _WINDING(winding)
        self.by_output += 2 * _EXCESS * excess
        self.means = (moving + jitter + wound + _EXCESS * (excess * excess).sum(1, keepdims=True)).mean(
            (0, 1)
        )

        roots = np.sqrt(self.means + _CALM)
        self.loss = 2 * float(roots.mean())
        for gradient in (self.by_motion, self.by_action, self.by_output):
            gradient /= roots * (len(outputs) * len(roots))


def _motion_costs(track: Track) -> tuple[Array, Array]:
    position, velocity = track["position"][1:], track["velocity"][1:]
    gradient = np.zeros_like(position, shape=(len(position), MOTION, position.shape[2]))
    distance, gradient[:, POSITION] = _POSITION(position)
    spin, gradient[:, RATES] = _RATES(track["rates"][1:])
    attitude, gradient[:, TURN] = _attitude_costs(track["quaternion"][1:])
    overspeed, gradient[:, VELOCITY] = _OVERSPEED(velocity - velocity.clip(-_FAST, _FAST))

    # A rollout is too short to see the end of a long way, so it is told what velocity leads there.
    reach = lengths(position, 1)
    way = position / reach
    speed, slope = _VELOCITY(velocity + _APPROACH * way)
    gradient[:, VELOCITY] += slope
    gradient[:, POSITION] += _APPROACH / reach * (slope - way * (way * slope).sum(1, keepdims=True))
    return distance + spin + attitude + overspeed + speed, gradient


def _attitude_costs(quaternion: Array) -> tuple[Array, Array]:
    w, x, y, z = np.split(quaternion, 4, axis=1)
    yaw, yaw_slope = _YAW(z)
    tilt = x * x + y * y
    overtilt = np.maximum(tilt - _STEEP, 0)
    leaning, turning = _TILT + 2 * _OVERTILT * overtilt, yaw_slope / 2
    by_turn = leaning * (w * x - y * z) + turning * y, leaning * (w * y + x * z) - turning * x, turning * w
    return yaw + _TILT * tilt + _OVERTILT * overtilt * overtilt, np.concatenate(by_turn, axis=1)
