"""A plain geometric controller, to show what learning bought.

It tracks a thrust vector and an attitude, with an integral of the position error. Its gains are shares
of what the motors' lag and the latency allow, and several sets of them are flown.
"""

from itertools import product

import numpy as np

from codegen.evaluation.controllers import Controller, Flags
from codegen.flight.dynamics import rotations
from codegen.model import Airframe
from codegen.model.actions import Rotors
from codegen.model.airframe import GRAVITY
from codegen.model.arrays import Floats

# The gains of the loops on the rates, the attitude and the velocity.
TUNINGS = np.array(list(product((1.2, 2, 3), (0.45, 0.6), (0.25, 0.35))))
_POSITION, _INTEGRAL = 0.55, 0.2  # as shares of the velocity's gain
_LEAST_LAG = 0.06  # seconds; quicker motors would have these gains amplify the noise
_MOST_SPEED, _MOST_SLOPE, _INTEGRATED = 2.0, 0.8, 0.2  # m/s, the tangent of the tilt, and metres


def geometric(airframe: Airframe, hz: float, latency: float, tunings: Floats) -> Controller:
    """It takes what a flight layer does, and gives rotor speeds from -1 to 1. Each aircraft has a tuning."""
    pace = 1 / max(np.sqrt(airframe.rise_time * airframe.fall_time) + 2 * latency + 1 / hz, _LEAST_LAG)
    count, (rate_gain, attitude_gain, gain) = len(tunings), pace * tunings.T
    rotors, integral = Rotors(airframe), np.zeros((3, count))

    def step(inputs: Floats) -> tuple[Floats, Flags]:
        rows = inputs.T.copy()
        position, velocity, q, rates, acceleration = rows[:3], rows[3:6], rows[6:10], rows[10:13], rows[13:16]
        rotation = rotations(q).reshape(3, 3, count) / (q * q).sum(0)
        integral[:] += _INTEGRAL * _POSITION * gain**2 / hz * _shortened(position, _INTEGRATED)
        approach = _shortened(_POSITION * gain * position, _MOST_SPEED)
        push = acceleration - gain * (velocity + approach + integral)
        push[2] = np.maximum(push[2] + GRAVITY, 0.3 * GRAVITY)
        push[:2] = _shortened(push[:2], _MOST_SLOPE * push[2])

        up = push / np.linalg.norm(push, axis=0)
        left = np.stack([0 * up[0], up[2], -up[1]]) / np.hypot(up[1], up[2])
        wanted = np.stack([np.cross(left, up, axis=0), left, up], axis=1)
        turn = np.einsum("kib,kjb->ijb", wanted, rotation)
        error = (turn[[2, 0, 1], [1, 2, 0]] - turn[[1, 2, 0], [2, 0, 1]]) / 2
        turning = -rate_gain * (rates + attitude_gain * error)
        speeds = rotors.following((push * rotation[:, 2]).sum(0), turning)
        return 2 * speeds.T - 1, ~(rotation[2, 2] > 0)

    return step


def _shortened(vectors: Floats, limit: float | Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=0)
    bounds = np.maximum(lengths, limit)
    result: Floats = vectors * limit / bounds
    return result
