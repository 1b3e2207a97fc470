"""Training state that an earlier release stored, brought to today's version."""

from typing import Any

import numpy as np

from trainer.algorithms.learner import Learner
from trainer.arrays import Array
from trainer.environments import Quadrotor
from trainer.nn import Network
from trainer.optimisers import Adam
from trainer.runs.snapshots import places
from trainer.settings import ALGORITHMS, SETTINGS

STATE_VERSION = 4

# Version 1 kept a quadrotor's state as the rows of one array. None is a length that the settings give.
_QUADROTOR_ROWS_1 = {
    **{"position": 3, "velocity": 3, "rates": 3, "quaternion": 4, "action_change": 4, "rotation": 9},
    **{"rotors": 4, "lift": 1, "angular_acceleration": 3, "actions": None, "past_rates": None},
    **{"body_target": 3, "body_velocity": 3, "body_gravity": 3, "drift": 3, "response": 4, "gains": 4},
    **{"traits": 6, "delay": 1, "delay_weights": None, "rise": 5, "fall": 5, "noise": 1, "wind": 3},
    **{"path_peak": 3, "path_phase": 3, "path_turn": 3},
}
# What each version did, where the next has a setting that gives a choice.
_SETTINGS_BEFORE: dict[int, dict[str, Any]] = {
    2: {
        "actor_rate": 1.0,
        "whitening": False,
        "persistence": 0.0,
        "lookahead": 1,
        "critics": 2,
        "actor_interval": 1,
    },
    3: {"critic_epochs": 0, "least_squares": False, "learn_std": True, "reward_unit": "step", "repeats": 1},
    4: {"critic_delay": 0, "advantage_memory": 1},
}


def migrated_settings(settings: dict[str, Any], version: int) -> dict[str, Any]:
    scopes = ALGORITHMS[settings["algorithm"]]
    for later in range(version + 1, STATE_VERSION + 1):
        added = _SETTINGS_BEFORE[later].items()
        settings = {
            name: value for name, value in added if SETTINGS[name].metadata["scope"] in scopes
        } | settings
    if version < 4 and settings.get("entropy"):
        settings["learn_std"] = True  # a bonus implied it
    return settings


def migrated(arrays: dict[str, Array], version: int, learner: Learner) -> dict[str, Array]:
    if version < 2:
        environment = learner.environment
        arrays = {path.replace(".stages.", ".trainables."): array for path, array in arrays.items()}
        named = _named_rows(arrays, environment) if isinstance(environment, Quadrotor) else {}
        arrays |= named | {"replay.growing": np.zeros((0, environment.count), bool)}
    if version < 3:
        for path, owner, name in places(learner):
            network = owner.network if isinstance(owner, Adam) else owner
            is_flat = isinstance(network, Network) and name in ("parameters", "sums", "squares")
            if is_flat and np.shape(arrays.get(path, ())) == network.parameters.shape:
                arrays = arrays | {path: _with_biases_as_columns(arrays[path], network)}
    if version < 4:
        arrays = arrays | {
            path: np.zeros(()) for path, _, name in places(learner) if name == "advantage_variance"
        }
    return arrays


def _with_biases_as_columns(flat: Array, network: Network) -> Array:
    """Before version 3, biases followed their weights."""
    result, first = flat.copy(), 0
    for trainable, matrices in network.matrices(result).items():
        for view in trainable.named(matrices).values():
            view[...] = flat[first : (first := first + view.size)].reshape(view.shape)
    return result


def _named_rows(arrays: dict[str, Array], quadrotor: Quadrotor) -> dict[str, Array]:
    named = {}
    for path in (path for path in arrays if path.endswith("environment.state.all")):
        rows = arrays[path]
        for name, size in _QUADROTOR_ROWS_1.items():
            size = size or len(getattr(quadrotor.state, name))
            named[path.removesuffix("all") + name], rows = rows[:size], rows[size:]
    return named
