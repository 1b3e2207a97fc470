"""Swing a pendulum up and hold it, as in Gymnasium's Pendulum-v1."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from codegen.model import Standardize
from codegen.model.arrays import clamped
from trainer.arrays import Array, Draws
from trainer.environments.base import Environment, Outcome
from trainer.mirrors import Mirror, Symmetry
from trainer.settings import Settings

DT = 0.05
MAX_TORQUE = 2.0
MAX_SPEED = 8.0
FROM_GRAVITY = 15.0  # 3 g / 2 l
FROM_TORQUE = 3.0  # 3 / m l^2

_SIDEWAYS = Mirror.flipping(1, -1, -1)
_PPO = {
    "steps": 40_000,
    "environments": 48,
    "step_limit": 190,
    "hidden": (32,),
    "critic_hidden": (56,),
    "discount": 0.947,
    "learning_rate": 0.02,
    "actor_rate": 4.0,  # with larger steps or fewer units, one seed in a hundred ends stuck
    "momentum": 0.72,
    "gradient_norm": 1.0,
    "batch": 240,
    "initial_std": 4.0,  # so wide that it pushes with all its torque, one way or the other
    "final_std": 1.5,
    "entropy": 0.0,
    "persistence": 0.0,
    "rollout_steps": 15,
    "epochs": 3,
    "critic_epochs": 1,
    "reward_unit": "step",
    "gae_lambda": 0.82,
    "advantage_memory": 1,
    "clip": 0.88,
    "saturation": 0.03,
    "huber": 0.3,
}
_SAC = {
    "steps": 24_000,
    "environments": 96,
    "step_limit": 80,
    "hidden": (20,),
    "critic_hidden": (20, 12),
    "discount": 0.948,
    "learning_rate": 0.038,
    "actor_rate": 4.5,
    "momentum": 0.65,
    "gradient_norm": 1.0,
    "batch": 176,
    "initial_std": 0.3,
    "random_steps": 480,
    "updates": 1,
    "repeats": 2,
    "lookahead": 3,
    "critics": 1,
    "target_rate": 0.32,
    "temperature": 0.17,
}


class Pendulum(Environment):
    name = "pendulum"
    saved = ("state", "starts")
    step_limit = 200
    control_hz = 1 / DT
    action_meaning = "torque in N m"
    error_unit = "rad"
    symmetries = (Symmetry(_SIDEWAYS, _SIDEWAYS, Mirror.flipping(-1)),)
    observation_scaling = privileged_scaling = Standardize(np.zeros(3), np.array([1, 1, 0.3]))

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, [-MAX_TORQUE], [MAX_TORQUE])
        self._table = self.device.zeros(5, self.count)  # cosine, sine, speed, angle, torque
        self.state = self._table[:4]
        self.starts = Draws(_starts, self.count, self.device, settings.seed, 1)
        self._rows, self._seen = list(self._table), self.state[:3]
        self._costs = self.device.put([0, 0, -0.1, -1, -0.001])  # of each row's square
        self._speeding = self.device.put([0, FROM_GRAVITY * DT, 1, 0, FROM_TORQUE * DT])
        self._numbers = [self.device.put(number) for number in (-MAX_SPEED, MAX_SPEED, DT)]
        self._never = self.device.zeros(self.count, dtype=bool)

    @classmethod
    def presets(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return _SAC if chosen.get("algorithm") == "sac" else _PPO | {"learn_std": bool(chosen.get("entropy"))}

    def reset(self, which: Array) -> None:
        np.copyto(self.state, self.starts(), where=which)

    def advance(self, actions: Array) -> Outcome:
        table, (cosine, sine, speed, angle, torque) = self._table, self._rows
        slowest, fastest, dt = self._numbers
        torque[...] = actions[0]
        rewards = self._costs.dot(table * table)
        speed[...] = clamped(self._speeding.dot(table), slowest, fastest)
        angle += dt * speed
        np.cos(angle, cosine)
        np.sin(angle, sine)
        np.arctan2(sine, cosine, angle)
        return Outcome(rewards, self._never)

    def observe(self) -> Array:
        return self._seen

    def errors(self) -> Array:
        """From upright."""
        result: Array = np.abs(self.state[3])
        return result


def _starts(rng: np.random.Generator, count: int) -> Array:
    angle = rng.uniform(-np.pi, np.pi, count)
    return np.stack([np.cos(angle), np.sin(angle), rng.uniform(-1, 1, count), angle])
