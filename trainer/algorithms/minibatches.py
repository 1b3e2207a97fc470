"""How PPO divides a rollout among its gradient steps."""

import math
from typing import NamedTuple

import numpy as np

from trainer.arrays import CPU, Array, adjoining
from trainer.settings import Settings


class Minibatch(NamedTuple):
    """Part of a rollout, as [features, samples]. For recurrent networks the steps come first."""

    arrays: list[Array]
    memory: Array | None = None
    resets: Array | None = None


class Minibatches:
    """Recurrent networks get whole sequences.

    Others get steps that lie far apart, from many environments, side by side as one wide step.
    """

    def __init__(self, settings: Settings, rollout: int, *, recurrent: bool) -> None:
        steps, count = settings.rollout_steps, settings.environments
        parts = math.ceil(steps * count / settings.batch)
        self._recurrent, self._apart = recurrent, 1 if recurrent else min(parts, steps)
        width = math.ceil(count / math.ceil(parts / self._apart))
        self._spans = [slice(left, left + width) for left in range(0, count, width)]
        size, epochs = self._apart * len(self._spans), max(settings.epochs, settings.critic_epochs)
        self._orders = [[0]] * epochs
        if size > 1:
            rng = CPU.generator(settings.seed, 5, rollout)
            self._orders = [rng.permutation(size).tolist() for _ in range(epochs)]

    def shuffled(self, arrays: list[Array], memory: Array, resets: Array, epochs: int) -> list[Minibatch]:
        batches = self._split(arrays, memory, resets)
        return [batches[index] for order in self._orders[:epochs] for index in order]

    def _split(self, arrays: list[Array], memory: Array, resets: Array) -> list[Minibatch]:
        if self._recurrent:
            return [
                Minibatch([a[..., span] for a in arrays], memory[:, span], resets[:, span])
                for span in self._spans
            ]
        joined, rows = np.concatenate(arrays, 1).swapaxes(0, 1), adjoining(a.shape[1] for a in arrays)
        wide = (
            joined[:, first :: self._apart, span].reshape(len(joined), -1)
            for first in range(self._apart)
            for span in self._spans
        )
        return [Minibatch([each[part] for part in rows]) for each in wide]
