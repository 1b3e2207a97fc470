"""From the gradient of an observation to that of the motion.

The slopes are differences of the flight layer's own observation, so no term is written a second time here.
"""

from collections.abc import Iterable

import numpy as np

from codegen.flight.dynamics import rotations, turned
from codegen.model.interface import Interface
from codegen.model.terms import Situation, Term, needs
from trainer.arrays import Array
from trainer.environments.quadrotor.differentiable.dynamics_gradient import (
    MOTION,
    POSITION,
    RATES,
    TURN,
    VELOCITY,
    Track,
)

_NUDGE = 0.002  # in m, m/s, rad/s and rad


def without_gradient(inputs: Iterable[Term]) -> list[Term]:
    """Those that are not a function of the present motion, or the plain past actions."""
    return [
        term
        for term in inputs
        if term.delay
        or term.quantity in ("user", "oldest_actions")
        or (term.is_history and not term.is_plain)
    ]


class ObservationGradient:
    """No term reads two of the position, the velocity and the rates, so one nudge of all three tells their
    slopes apart. With the turns, that makes six nudges."""

    def __init__(self, interface: Interface, steps: int, count: int) -> None:
        self._interface = interface
        self._terms = [term for term in interface.inputs if not term.is_history]
        self._changes = np.zeros((6, interface.size, steps, count), np.float32)
        sums = np.zeros((MOTION, 6, interface.size), np.float32)
        for term in self._terms:
            wanted = needs([term])
            read = POSITION if "position" in wanted else VELOCITY if "velocity" in wanted else RATES
            sums[read, :3, term.span] = sums[TURN, 3:, term.span] = np.eye(3)[..., None]
        self._sums = sums.reshape(MOTION, -1) / _NUDGE

    def linearise(self, track: Track, target_accelerations: Array) -> None:
        def columns(values: Array) -> Array:
            return values.swapaxes(0, 1).reshape(values.shape[1], -1)

        position, velocity, q, rates = (columns(track[name][:-1]) for name in Situation._fields[:4])
        given = Situation(position, velocity, q, rates, rotation=rotations(q))
        given = given._replace(target_acceleration=columns(target_accelerations))
        seen = self._seen(given)
        for axis, nudge in enumerate(_NUDGE * np.eye(3, dtype=np.float32)[..., None]):
            moved = given._replace(position=position + nudge, velocity=velocity + nudge, rates=rates + nudge)
            other = turned(q, axis, _NUDGE)
            for changes, situation in (
                (self._changes[axis], moved),
                (self._changes[3 + axis], given._replace(quaternion=other, rotation=rotations(other))),
            ):
                for term, after, before in zip(self._terms, self._seen(situation), seen, strict=True):
                    np.subtract(after, before, out=changes[term.span].reshape(before.shape))

    def backward(self, step: int, gradient: Array) -> Array:
        products = self._changes[:, :, step] * gradient
        result: Array = np.dot(self._sums, products.reshape(-1, gradient.shape[1]))
        return result

    def _seen(self, situation: Situation) -> list[Array]:
        view = self._interface.view(situation)
        return [term.values(view) for term in self._terms]
