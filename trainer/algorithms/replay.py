"""SAC's memory of its steps."""

import math
from typing import NamedTuple

import numpy as np

from trainer.arrays import Array, adjoining
from trainer.environments import Environment


class Transitions(NamedTuple):
    """Each is [features, samples]."""

    observed: Array
    privileged: Array
    actions: Array
    rewards: Array
    going: Array  # the weight of what follows, but for one step's discount
    next_observed: Array
    next_privileged: Array
    judged: Array  # `privileged` and `actions` together, as a critic takes them


class Replay:
    """Transitions as rows, since a random row is one cache line or two and a random column is many.

    A transition grows with its episode, until it spans `lookahead` steps.
    """

    saved = ("rows", "added", "growing")

    def __init__(self, environment: Environment) -> None:
        settings, count = environment.settings, environment.count
        observed, privileged = len(environment.observe()), len(environment.observe_privileged())
        sizes = [observed, privileged, len(environment.action_low), 1, 1, observed, privileged]
        self._parts = adjoining(sizes)
        self._parts.append(slice(observed, self._parts[2].stop))
        blocks = math.ceil(min(settings.replay_size, settings.steps) / count)
        self._capacity = max(blocks, settings.lookahead) * count
        self.rows, self.added = environment.device.zeros(self._capacity, sum(sizes)), 0
        self.growing = environment.device.zeros(settings.lookahead - 1, count, dtype=bool)  # newest first
        self._discount = settings.discount

    def add(self, parts: list[Array], ended: Array) -> None:
        """The parts: both observations, the action, the reward, whether it goes on, and both that follow."""
        newest, count = np.concatenate(parts), len(ended)
        reward = self._parts[3].start
        for age, growing in enumerate(self.growing, 1):
            shorter, longer = self._block(self.added - age * count, count).T[reward:], newest[reward:].copy()
            weights = self._discount * shorter[1]
            longer[0], longer[1] = shorter[0] + weights * longer[0], weights * longer[1]
            np.copyto(shorter, longer, where=growing)
        self.growing[1:] = self.growing[:-1] & ~ended
        self.growing[:1] = ~ended
        self._block(self.added, count)[:] = newest.T
        self.added += count

    def _block(self, first: int, count: int) -> Array:
        first %= self._capacity
        return self.rows[first : first + count]

    def sample(self, rng: np.random.Generator, size: int) -> Transitions:
        chosen = rng.integers(0, min(self.added, self._capacity), size)
        columns = self.rows.take(chosen, 0).T.copy()
        return Transitions._make([columns[part] for part in self._parts])
