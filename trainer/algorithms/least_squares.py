"""Least-squares temporal differences (Bradtke and Barto, 1996), for a critic's last layer.

Gradient steps carry a reward back only a few steps at a time. This solves for the values at which all
transitions agree, so that a new policy is judged over its whole horizon at once.
"""

import numpy as np

from trainer.algorithms.runner import Dataset
from trainer.arrays import Array, side_by_side
from trainer.nn import Network

_RELUCTANCE = 0.05  # as if the discount were this much lower, for the change alone
_RIDGE = 0.004  # in mean eigenvalues


class LeastSquares:
    def __init__(self, critic: Network, discount: float) -> None:
        self._critic, self._discount, self._last = critic, np.float32(discount), critic.trainables[-1]
        self._groups = critic.tied_groups(self._last)

    def refit(self, data: Dataset, reward_scale: float, share: float = 1) -> Array:
        """Goes `share` of the way, and returns the new values.

        Steps that a time limit cut are left out, since another episode follows.
        """
        critic, count = self._critic, data.rewards.shape[1]
        inputs = data.privileged if critic.recurrent else side_by_side(data.privileged)
        values = critic.forward(inputs, data.critic_memory, data.resets).ravel()
        features = side_by_side(critic.passes.tapes[self._last].inputs)
        if self._groups is not None:
            features = self._groups.dot(features)

        now, discounts = features[:, :-count], self._discount * ~data.terminated.ravel()
        errors = reward_scale * data.rewards.ravel() + discounts * values[count:] - values[:-count]
        differences = features[:, count:] * (discounts / -(1 + _RELUCTANCE))
        differences += now
        (cut,) = np.nonzero(data.truncated.ravel())
        differences[:, cut] = errors[cut] = 0
        matrix = now @ differences.T
        diagonal = matrix.ravel()[:: len(matrix) + 1]
        diagonal += _RIDGE / len(matrix) * np.abs(diagonal).sum() + 1e-30
        change = np.linalg.solve(matrix, now @ errors) * (share / (1 + _RELUCTANCE))

        self._last.matrices[0] += change if self._groups is None else change.dot(self._groups)
        result: Array = values + change.dot(features)
        return result.reshape(-1, count)
