"""Least-squares temporal differences (Bradtke and Barto, 1996), for a critic's last layer.

Gradient steps carry a reward back only a few steps at a time. This solves for the values at which all
transitions agree, so that a new policy is judged over its whole horizon at once.
"""

import numpy as np

from trainer.algorithms.runner import Dataset
from trainer.nn import Network

_RELUCTANCE = 0.05  # as if the discount were this much lower, for the change alone
_RIDGE = 0.01  # in mean eigenvalues


def refit_last_layer(
    critic: Network, data: Dataset, discount: float, reward_scale: float, share: float = 1
) -> None:
    """It goes `share` of the way. Steps that a time limit cut are left out, since another episode follows."""
    values = critic.forward(data.privileged, data.critic_memory, data.resets)[:, 0]
    (last, tape), discounts = [*critic.passes.tapes.items()][-1], np.float32(discount) * ~data.terminated
    errors = reward_scale * data.rewards + discounts * values[1:] - values[:-1]
    differences = (1 + _RELUCTANCE) * tape.inputs[:-1] - discounts[:, None] * tape.inputs[1:]
    features = tape.inputs[:-1] * (~data.truncated).astype(np.float32)[:, None]
    matrix = (features @ differences.swapaxes(1, 2)).sum(0)
    diagonal = matrix.ravel()[:: len(matrix) + 1]
    diagonal += _RIDGE * np.abs(diagonal).sum() / len(matrix) + 1e-30
    (change,) = critic.matrices(critic.gradient)[last]
    change[:] = np.linalg.solve(matrix, (features @ errors[..., None]).sum(0)).T
    critic.tie_gradient()
    critic.parameters += share * critic.gradient
    critic.zero_gradient()
