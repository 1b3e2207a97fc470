"""Whether the default settings reach Gymnasium's own threshold, over 100 episodes of the finished policy.

Usage: python -m bench.training.gymnasium_tasks [--seeds 10] [ID ...]
The lander needs Gymnasium's box2d extra, and the inverted pendulum its mujoco extra.
"""

import time
from argparse import ArgumentParser

import gymnasium
import numpy as np

import trainer
from codegen.model import Policy

TASKS = ["MountainCarContinuous-v0", "LunarLanderContinuous-v3", "InvertedPendulum-v5"]
EPISODES = 100


def mean_return(policy: Policy, task: str) -> float:
    systems = gymnasium.make_vec(task, EPISODES)
    observations, returns, running = systems.reset(seed=0)[0], np.zeros(EPISODES), np.ones(EPISODES, bool)
    while running.any():
        actions = policy.run(observations[None])[0].astype(np.float32)
        observations, rewards, terminated, truncated, _ = systems.step(actions)
        returns += rewards * running
        running &= ~(terminated | truncated)
    return float(returns.mean())


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS, metavar="ID")
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    for task in given.tasks:
        for seed in range(given.seeds):
            began = time.process_time()
            policy = trainer.train(task, seed=seed).policy
            seconds, threshold = time.process_time() - began, gymnasium.spec(task).reward_threshold
            reached = f"{mean_return(policy, task):.1f} of {threshold:g}"
            print(f"{task}, seed {seed}: {reached}, in {seconds:.1f} CPU seconds", flush=True)
