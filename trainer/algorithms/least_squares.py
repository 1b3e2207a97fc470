"""Least-squares temporal differences (Bradtke and Barto, 1996), for a critic's last layer.

A gradient step carries a reward back by one rollout at most. This solves for the values at which all the
rollout's steps agree, so that a new policy is judged over its whole horizon at once.
"""

import numpy as np

from trainer.algorithms.runner import Dataset
from trainer.nn import Network

_RELUCTANCE = 0.05  # as if the discount were this much lower, for the change alone
_RIDGE = 0.01  # in mean eigenvalues


def refit_last_layer(critic: Network, data: Dataset, discount: float, reward_scale: float) -> None:
    """Steps that a time limit cut are left out, since what follows them is another episode."""
    values = critic.forward(data.privileged, data.critic_memory, data.resets)[:, 0]
    last, tape = critic.taped[-1]
    features, carried = tape.inputs, np.float32(discount) * ~data.terminated
    errors = reward_scale * data.rewards + carried * values[1:] - values[:-1]
    counted = features[:-1] * (~data.truncated).astype(np.float32)[:, None]
    slopes = (1 + _RELUCTANCE) * features[:-1] - carried[:, None] * features[1:]
    matrix = (counted @ slopes.swapaxes(1, 2)).sum(0)
    diagonal = matrix.ravel()[:: len(matrix) + 1]
    diagonal += _RIDGE * np.abs(diagonal).sum() / len(matrix) + 1e-30
    critic.matrices(critic.gradient)[last][0][:] = np.linalg.solve(
        matrix, (counted @ errors[..., None]).sum(0)
    ).T
    critic.tie_gradient()
    critic.parameters += critic.gradient
    critic.zero_gradient()
