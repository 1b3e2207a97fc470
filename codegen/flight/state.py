"""All that differs between quadrotors, as the rows of one array, so that a reset is one masked copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.model.terms import Situation

Array = NDArray[Any]  # NumPy's, or CuPy's on a GPU


class State:
    """SI units; z is up. Position and velocity are errors: the aircraft's minus the target's."""

    position: Array
    velocity: Array
    rates: Array
    quaternion: Array  # w first, body to world
    action_change: Array
    rotation: Array  # row by row
    rotors: Array  # speeds, from 0 to 1
    lift: Array  # the accelerations that the rotors give
    angular_acceleration: Array
    actions: Array  # past commands, newest first
    past_rates: Array  # newest first
    drift: Array  # what accelerates the errors besides thrust and gravity: wind, and the target's turns
    # The episode's parameters. The first two are factors on the airframe's nominal values.
    response: Array  # of the lift, and of the three angular accelerations, to the rotors' thrusts
    gains: Array  # of each rotor
    traits: Array  # the logarithms of the response, and of the factors on the motors' two time constants
    delay: Array  # in steps
    delay_weights: Array  # of the past commands, in what reaches the motors
    rise: Array  # the share of a rotor's lag that is left at each Runge-Kutta stage, and after the step
    fall: Array
    noise: Array
    bandwidth: Array  # of the rate loop about each axis, in rad/s
    wind: Array
    path_peak: Array  # the target's acceleration on each axis is peak * sin(phase)
    path_phase: Array
    path_turn: Array  # of the phase in a step

    grows = True

    def __init__(self, count: int, actions: int, past_rates: int, delays: int, xp: Any = np) -> None:
        sizes = dict.fromkeys(State.__annotations__, 3) | {
            **dict.fromkeys(("quaternion", "action_change", "rotors", "response", "gains"), 4),
            **{
                "rotation": 9,
                "traits": 6,
                "lift": 1,
                "delay": 1,
                "noise": 1,
                "rise": 5,
                "fall": 5,
            },
            **{"actions": 4 * actions, "past_rates": 3 * past_rates, "delay_weights": delays},
        }
        self.saved = tuple(sizes)
        self.lengths = (actions, past_rates, delays)
        self.all: Array = xp.zeros((sum(sizes.values()), count), np.float32)
        self.rows: dict[str, range] = {}
        self._spans: dict[tuple[str, str], Array] = {}
        first = 0
        for name, size in sizes.items():
            self.rows[name] = range(first, first + size)
            setattr(self, name, self.all[first : first + size])
            first += size

    def between(self, first: str, last: str) -> Array:
        if (first, last) not in self._spans:
            self._spans[first, last] = self.all[self.rows[first].start : self.rows[last].stop]
        return self._spans[first, last]

    def situation(self) -> Situation:
        """It holds views, so it follows the state."""
        motion = self.position, self.velocity, self.quaternion, self.rates
        return Situation(*motion, self.actions, self.past_rates, rotation=self.rotation)

    def command(self, actions: Array) -> Array:
        """Adds a step to the histories, and returns the actions that reach the motors after the delay."""
        newest = self.actions[:4]
        np.subtract(actions, newest, out=self.action_change)
        _push(self.actions, actions)
        if len(self.past_rates):
            _push(self.past_rates, self.rates)
        if (delays := len(self.delay_weights)) == 1:
            return actions
        pending = self.actions[: 4 * delays].reshape(delays, 4, -1)
        delayed: Array = (pending * self.delay_weights[:, None]).sum(0)
        return delayed


def _push(history: Array, newest: Array) -> None:
    size = len(newest)
    if len(history) > size:
        history[size:] = history[:-size].copy()
    history[:size] = newest
