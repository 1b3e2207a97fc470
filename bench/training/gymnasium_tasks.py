"""CPU seconds to Gymnasium's own threshold, for our default settings and for Stable-Baselines3's tuned PPO.

Usage: python -m bench.training.gymnasium_tasks [--seeds 10] [--peer-seeds 10] [--finish] [ID ...]
Needs stable-baselines3, and Gymnasium's box2d and mujoco extras. One judge scores both, outside their times.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from itertools import accumulate
from math import ceil, inf, sqrt
from statistics import mean, median

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from trainer.arrays import Array
from trainer.environments import Recipe
from trainer.episodes import action_scaler
from trainer.models import new_learner

EPISODES = 50
PATIENCE = 5  # the peer is stopped at this many times what eight in ten of our seeds need
SPACING = 1.2  # between the times of two evaluations

# From rl-zoo3 2.9.2, which lists the inverted pendulum under its id of v2.
ZOO = {
    "MountainCarContinuous-v0": {
        **{"n_envs": 1, "normalize": True, "n_steps": 8, "batch_size": 256, "n_epochs": 10, "gamma": 0.9999},
        **{"learning_rate": 7.77e-5, "ent_coef": 0.00429, "clip_range": 0.1, "gae_lambda": 0.9},
        **{"max_grad_norm": 5, "vf_coef": 0.19, "use_sde": True},
        "policy_kwargs": {"log_std_init": -3.29, "ortho_init": False},
    },
    "InvertedPendulum-v5": {
        **{"n_envs": 1, "normalize": True, "n_steps": 32, "batch_size": 64, "n_epochs": 5, "gamma": 0.999},
        **{"learning_rate": 0.000222425, "ent_coef": 1.37976e-7, "clip_range": 0.4, "gae_lambda": 0.9},
        **{"max_grad_norm": 0.3, "vf_coef": 0.19816},
    },
    "LunarLanderContinuous-v3": {
        **{"n_envs": 16, "normalize": False, "n_steps": 1024, "batch_size": 64, "n_epochs": 4},
        **{"gamma": 0.999, "ent_coef": 0.01, "gae_lambda": 0.98},
    },
}

Act = Callable[[Array], Array]  # one raw observation to one action


def returns(task: str, act: Act) -> Iterator[float]:
    with gymnasium.make(task) as system:
        for seed in range(EPISODES):
            observation, total, ended = system.reset(seed=seed)[0], 0.0, False
            while not ended:
                observation, reward, terminated, truncated, _ = system.step(act(observation))
                total, ended = total + reward, terminated or truncated
            yield total


def passes(task: str, act: Act) -> bool:
    """It gives up early on a mean that is far too low."""
    threshold = gymnasium.spec(task).reward_threshold
    for count, total in enumerate(accumulate(returns(task, act)), 1):
        if total / count < threshold * (1 - 0.7 / sqrt(count)):
            return False
    return total / count >= threshold


class Stopwatch:
    """Counts the time between calls to `lap`, and judges the policy now and then until it passes."""

    def __init__(self, task: str, limit: float = inf) -> None:
        self.task, self.limit, self.passed_at = task, limit, inf
        self.seconds, self._due, self._began = 0.0, 0.1, time.process_time()

    def lap(self, policy: Callable[[], Act]) -> bool:
        """Whether the race goes on."""
        self.seconds += time.process_time() - self._began
        if self.seconds >= min(self._due, self.limit):
            self._due = SPACING * self.seconds
            if passes(self.task, policy()):
                self.passed_at = self.seconds
        self._began = time.process_time()
        return self.passed_at == inf and self.seconds < self.limit


def ours(task: str, seed: int, *, finish: bool) -> float:
    recipe, watch = Recipe(task), Stopwatch(task)
    learner = new_learner(recipe.build(recipe.settings({"seed": seed})))

    def policy() -> Act:
        actor, scaled = learner.deployed(), action_scaler(learner.environment)
        return lambda observation: scaled(actor.act(observation[:, None]).clip(-1, 1))[:, 0]

    while True:
        learner.iterate()
        if learner.finished:
            watch.limit = 0  # so that the last policy is judged
        if not watch.lap(policy):
            break
    if finish:
        while not learner.finished:
            learner.iterate()
        print(f"{task}, seed {seed}: ours ends at a return of {mean(returns(task, policy())):.0f}")
    return watch.passed_at


def peer(task: str, seed: int, limit: float) -> float:
    settings = dict(ZOO[task])
    systems = make_vec_env(task, settings.pop("n_envs"), seed)
    normalises = settings.pop("normalize")
    systems = VecNormalize(systems, norm_obs=normalises, norm_reward=normalises, gamma=settings["gamma"])
    model = PPO("MlpPolicy", systems, seed=seed, device="cpu", **settings)

    def act(observation: Array) -> Array:
        return model.predict(systems.normalize_obs(observation), deterministic=True)[0]

    watch = Stopwatch(task, limit)
    model.learn(10**6, ConvertCallback(lambda *_: watch.lap(lambda: act)))
    return watch.passed_at


def run(task: str, seeds: int, peer_seeds: int, *, finish: bool) -> None:
    times = []
    for seed in range(seeds):
        times.append(ours(task, seed, finish=finish))
        print(f"{task}, seed {seed}: ours passes at {times[-1]:.2f} s")
    print(f"{task}: {sum(each < inf for each in times)} of {seeds} pass, at a median {median(times):.2f} s")
    limit = PATIENCE * sorted(times)[ceil(0.8 * seeds) - 1]
    for seed in range(peer_seeds):
        taken = peer(task, seed, limit)
        verdict = f"passes at {taken:.2f} s" if taken < inf else f"has not passed by {limit:.2f} s"
        print(f"{task}, seed {seed}: Stable-Baselines3 {verdict}")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(ZOO), metavar="ID")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peer-seeds", type=int, default=10)
    parser.add_argument("--finish", action="store_true", help="also score our runs at their end")
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.tasks:
        run(name, given.seeds, given.peer_seeds, finish=given.finish)
