"""The return in Gymnasium of each seed's compiled header. Usage: python -m bench.training.pendulums"""

import gymnasium

import trainer
from bench.training.compiled import compiled
from codegen.model import Policy

EPISODES = 100


def gymnasium_return(policy: Policy) -> float:
    pendulums, act = gymnasium.make_vec("Pendulum-v1", EPISODES), compiled(policy)(EPISODES)
    observations, total = pendulums.reset(seed=0)[0], 0.0
    for _ in range(200):
        observations, rewards, *_ = pendulums.step(act(observations))
        total += rewards.mean()
    return total


if __name__ == "__main__":
    for algorithm, seeds in (("ppo", 50), ("sac", 20)):
        runs = (trainer.train("pendulum", algorithm=algorithm, seed=seed) for seed in range(seeds))
        returns = [gymnasium_return(run.policy) for run in runs]
        print(f"{algorithm}: {seeds} seeds end from {min(returns):.0f} to {max(returns):.0f}")
