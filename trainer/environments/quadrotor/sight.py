"""The observation in practice, and its gradient. It gives what `View` gives, in a third of the calls."""

from collections.abc import Iterable

import numpy as np

from codegen.flight.state import State
from codegen.model.interface import Interface
from codegen.model.terms import Term
from trainer.arrays import Array
from trainer.environments.quadrotor.gradients import (
    MOTION,
    POSITION,
    RATES,
    TURN,
    VELOCITY,
    Track,
    crossing,
    lengths,
    times,
)

_MOVING = {"position": POSITION, "velocity": VELOCITY, "rates": RATES, "rotation": TURN}


def without_gradient(inputs: Iterable[Term]) -> list[Term]:
    known = (*_MOVING, "actions", "target_acceleration")
    return [term for term in inputs if term.quantity not in known or term.delay or not term.is_plain]


class Sight:
    """A yaw error is shown as it is, however large."""

    def __init__(self, interface: Interface, state: State, steps: int) -> None:
        self._state, limits = state, interface.error_limits
        self._limits = {"position": limits.position, "velocity": limits.velocity}
        self._spans = [(t.quantity, slice(t.first, t.first + t.size)) for t in interface.inputs]
        self._limited = [(span, self._limits[name]) for name, span in self._spans if name in self._limits]
        self.histories = [span for name, span in self._spans if name == "actions"]
        self._accelerations = [span for name, span in self._spans if name == "target_acceleration"]
        # The state has no target's acceleration, so any three rows keep its place.
        rows = {**state.rows, "target_acceleration": range(3)}
        self._rows = np.concatenate([rows[term.quantity][: term.size] for term in interface.inputs])
        self._moving = max((span.stop for name, span in self._spans if name in _MOVING), default=0)
        self._slopes = np.zeros((steps, MOTION, self._moving, state.all.shape[1]), np.float32)

    def observe(self, target_acceleration: Array) -> Array:
        seen = self._state.all.take(self._rows, 0)
        for span, limit in self._limited:
            error = seen[span]
            error *= limit / np.maximum(np.sqrt(np.einsum("ib,ib->b", error, error)), limit)
        for span in self._accelerations:
            seen[span] = target_acceleration
        return seen

    def turn(self, track: Track) -> None:
        for name, span in self._spans:
            if name not in _MOVING:
                continue
            values, slopes = track[name][:-1], self._slopes[:, _MOVING[name], span]
            if name == "rotation":
                for column in range(3):
                    crossing(values[:, column::3], slopes[:, :, column::3])
            elif limit := self._limits.get(name):
                length = lengths(values, 1e-9)
                share, along = limit / np.maximum(length, limit), values * ((length > limit) / length)
                np.multiply(along[:, None], (-share * along)[:, :, None], out=slopes)
                for axis in range(3):
                    slopes[:, axis, axis] += share[:, 0]
            else:
                slopes[:] = np.eye(3)[..., None]

    def backward(self, step: int, gradient: Array) -> Array:
        """From the gradient of an observation to that of the motion."""
        return times(self._slopes[step], gradient[: self._moving])
