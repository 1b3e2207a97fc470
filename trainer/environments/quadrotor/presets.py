"""Settings that train a quadrotor well."""

from collections.abc import Mapping
from typing import Any

_MLP = {
    "steps": 2_000_000,
    "environments": 256,
    "step_limit": 300,  # shorter than a judged episode, for more of the hard starts
    "hidden": (64,),
    "critic_hidden": (128, 32),
    "learning_rate": 0.01,
    "momentum": 0.8,
    "batch": 256,
    "discount": 0.985,
    "initial_std": 1.0,
    "final_std": 0.08,
    "rollout_steps": 16,
    "epochs": 1,
    "clip": 0.3,
    "smoothness": 0.12,
    "huber": 0.015,  # or the rare failures would take all of the critic's attention
}
_RECURRENT = {"steps": 3_000_000, "hidden": (32,), "rollout_steps": 32, "batch": 1024}
_FAMILY = {"steps": 30_000_000, "environments": 512, "batch": 2048}
_SAC = {
    "steps": 300_000,
    "environments": 64,
    "hidden": (64,),
    "critic_hidden": (128, 64),
    "learning_rate": 0.005,
    "discount": 0.985,
    "step_limit": 300,
    "random_steps": 4096,
}


def presets(chosen: Mapping[str, Any]) -> dict[str, Any]:
    if chosen.get("algorithm") == "sac":
        return _SAC
    recurrent = _RECURRENT if chosen.get("network", "mlp") != "mlp" or chosen.get("recurrent") else {}
    return _MLP | recurrent | (_FAMILY if chosen.get("family") else {})
