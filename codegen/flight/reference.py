"""The flight layer in NumPy, around a network, for many aircraft at once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.model.interface import Interface
from codegen.model.terms import Array, Situation

MOST_TILT, MOST_RATE = 1.57, 20.0  # the envelope, in rad and rad/s


class ReferenceFlight:
    """It starts from reset, and is stepped at the policy's own rate. Arrays are [values, aircraft]."""

    def __init__(self, interface: Interface, network: Callable[[Array], Array], count: int) -> None:
        self._interface, self._network = interface, network
        self._actions = np.zeros((4 * interface.past_actions, count))
        self._rates: Any = None
        self._velocities: Any = None
        self._spikes = np.zeros(count, int)
        self.stopped = np.zeros(count, bool)  # by the envelope, or by a value that is not finite

    def step(self, now: Situation) -> Array:
        """The clamped actions."""
        interface = self._interface
        now = now._replace(rates=self._trusted_rates(now), past_actions=self._actions)
        if self._rates is None:  # a delayed value starts as the first one
            self._rates = np.tile(now.rates, (interface.longest_delay("rates") + 1, 1))
            self._velocities = np.tile(interface.view(now).velocity, (interface.longest_delay("velocity"), 1))
        view = interface.view(now._replace(past_rates=self._rates, past_velocities=self._velocities))
        self.observation = view.observation()
        actions = self._network(self.observation.T.astype(float)).T
        self.stopped |= ~np.isfinite(actions).all(0)
        actions = np.where(self.stopped, 0, actions.clip(-1, 1))
        self._actions = _pushed(self._actions, actions)
        self._rates = _pushed(self._rates, now.rates)
        self._velocities = _pushed(self._velocities, view.velocity)
        return actions

    def _trusted_rates(self, now: Situation) -> Array:
        """Checks the envelope. During a short spike of the gyro, the last rates stand in."""
        w, _, _, z = now.quaternion
        self._spikes = np.where((now.rates**2).sum(0) <= MOST_RATE**2, 0, self._spikes + 1)
        self.stopped |= ~(w * w + z * z >= math.cos(MOST_TILT / 2) ** 2)
        self.stopped |= self._spikes > max(self._interface.hz // 100, 1)
        return np.where(self._spikes, 0 if self._rates is None else self._rates[:3], now.rates)


def _pushed(history: Array, newest: Array) -> Array:
    return np.concatenate([newest, history])[: len(history)]
