"""Settings that train a quadrotor well."""

from collections.abc import Mapping
from typing import Any

_MLP = {
    "steps": 3_000_000,
    "environments": 256,
    "step_limit": 300,
    "hidden": (32, 32),
    "critic_hidden": (32, 32),
    "learning_rate": 0.005,
    "batch": 512,
    "rollout_steps": 32,
    "epochs": 2,
}


def presets(chosen: Mapping[str, Any]) -> dict[str, Any]:
    return _MLP
