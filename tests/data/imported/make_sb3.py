"""Trains small Stable-Baselines3 models for a moment, and stores the actions that `predict` gives.

Needs stable-baselines3 and sb3-contrib. Usage: python tests/data/imported/make_sb3.py
"""

import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

FOLDER = Path(__file__).parent / "sb3"
MEAN, SPREAD = np.array([101325, -40, 0, 3, 0.5]), np.array([20, 5, 0.01, 1, 2])
SENSORS = spaces.Box(-np.inf, np.inf, (5,))
UNEVEN = spaces.Box(np.float32([-0.3, 0, -8]), np.float32([0.7, 0.9, -0.2]))
ON_POLICY = {"n_steps": 32, "batch_size": 32}
OFF_POLICY = {"learning_starts": 32, "batch_size": 8, "buffer_size": 100}


class Noise(gymnasium.Env):
    def __init__(self, observations=SENSORS, actions=UNEVEN):
        self.observation_space, self.action_space = observations, actions

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        sensors = (MEAN + SPREAD * self.np_random.normal(size=5)).astype(np.float32)
        observation = sensors if self.observation_space is SENSORS else self.observation_space.sample()
        return observation, self.np_random.normal(), False, False, {}


class Doubling(BaseFeaturesExtractor):
    """It has no weights, so only its name betrays it."""

    def __init__(self, space):
        super().__init__(space, 5)

    def forward(self, x):
        return 2 * x


# The algorithm, its options, the policy's options, and VecNormalize's if it is used.
MODELS = {
    "ppo": (PPO, ON_POLICY, {}, {"clip_obs": 4.0}),
    "ppo_raw": (PPO, ON_POLICY, {"activation_fn": nn.ELU, "share_features_extractor": False}, None),
    "ppo_squashed": (PPO, ON_POLICY | {"use_sde": True}, {"squash_output": True}, {"norm_obs": False}),
    "a2c": (A2C, {}, {"activation_fn": nn.GELU}, {"epsilon": 1e-3}),
    "sac": (SAC, OFF_POLICY, {}, {}),
    "sac_sde": (SAC, OFF_POLICY | {"use_sde": True}, {"activation_fn": nn.SiLU, "clip_mean": 1.5}, None),
    "td3": (TD3, OFF_POLICY, {"activation_fn": nn.LeakyReLU}, None),
    "recurrent": (RecurrentPPO, ON_POLICY, {"lstm_hidden_size": 5, "n_lstm_layers": 2}, {}),
}


def save(model, name):
    """Without the optimisers and the description of this machine."""
    path = FOLDER / f"{name}.zip"
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        kept = {entry: archive.read(entry) for entry in ("data", "policy.pth")}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, content in kept.items():
            archive.writestr(zipfile.ZipInfo(entry), content, zipfile.ZIP_DEFLATED)


def make(name, algorithm, options, policy_options, normalising):
    environment = DummyVecEnv([Noise])
    if normalising is not None:
        environment = VecNormalize(environment, **normalising)
    kind = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    model = algorithm(
        kind, environment, seed=0, policy_kwargs={"net_arch": [7, 6]} | policy_options, **options
    )
    model.learn(64)
    for parameter in model.policy.parameters():  # so that no bias is near zero, and every bound is reached
        parameter.data.normal_(std=0.6)
    save(model, name)
    observations = np.random.default_rng(0).normal(size=(40, 2, 5)) * [[1], [8]]
    if normalising is not None:
        environment.save(FOLDER / f"{name}.pkl")
    if getattr(environment, "norm_obs", False):
        observations = MEAN + SPREAD * observations
    observations, state, actions = observations.astype(np.float32), None, []
    for step in observations:
        seen = step if normalising is None else environment.normalize_obs(step)
        action, state = model.predict(seen, state, deterministic=True)
        actions.append(action)
    np.savez(FOLDER / f"{name}.npz", observations=observations, actions=actions)


def make_with_spaces(name, algorithm, options, observations, actions):
    """A Dict's keys are stated out of order, and its observations are recorded joined."""
    is_dict = isinstance(observations, spaces.Dict)
    environment = DummyVecEnv([lambda: Noise(observations, actions)])
    if is_dict:
        environment = VecNormalize(environment, norm_obs_keys=["speed"], clip_obs=2.0)
    kind = "MultiInputPolicy" if is_dict else "MlpPolicy"
    model = algorithm(kind, environment, seed=0, policy_kwargs={"net_arch": [7, 6]}, **options).learn(64)
    for parameter in model.policy.parameters():
        parameter.data.normal_(std=0.6)
    save(model, name)
    rows = 3 * np.random.default_rng(0).normal(size=(40, spaces.flatdim(observations))).astype(np.float32)
    seen = [spaces.unflatten(observations, row) for row in rows]
    if is_dict:
        environment.save(FOLDER / f"{name}.pkl")
        seen = map(environment.normalize_obs, seen)
    actions = [model.predict(each, deterministic=True)[0].reshape(1, -1) for each in seen]
    np.savez(FOLDER / f"{name}.npz", observations=rows[:, None], actions=actions)


def main():
    FOLDER.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    for name, recipe in MODELS.items():
        make(name, *recipe)
    parts = spaces.Dict([("speed", spaces.Box(-9, 9, (3,))), ("frames", spaces.Box(-9, 9, (2, 2)))])
    make_with_spaces("crossq", CrossQ, OFF_POLICY, spaces.Box(-9, 9, (5,)), UNEVEN)
    make_with_spaces("dict_sac", SAC, OFF_POLICY, parts, UNEVEN)
    make_with_spaces("dict_dqn", DQN, OFF_POLICY, parts, spaces.Discrete(4))
    make_with_spaces("discrete", PPO, ON_POLICY, spaces.Box(-9, 9, (5,)), spaces.Discrete(4))
    small = {"net_arch": []}
    for name, kind, environment, options in [
        ("choices", "MlpPolicy", Noise(actions=spaces.MultiDiscrete([3, 2])), small),
        ("images", "MlpPolicy", Noise(spaces.Box(0, 255, (3, 8, 8), np.uint8)), small),
        ("dict", "MultiInputPolicy", Noise(spaces.Dict(a=spaces.Discrete(2))), small),
        ("extractor", "MlpPolicy", Noise(), small | {"features_extractor_class": Doubling}),
        ("mish", "MlpPolicy", Noise(), {"net_arch": [2], "activation_fn": nn.Mish}),
    ]:
        save(PPO(kind, environment, seed=0, policy_kwargs=options), f"refused_{name}")


if __name__ == "__main__":
    import make_sb3  # a class of __main__ would be pickled with its code and this machine's paths

    make_sb3.main()
