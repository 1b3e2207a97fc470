"""The return in Gymnasium of each seed's compiled header. Usage: python -m bench.training.pendulums"""

import gymnasium

import trainer
from bench.training.compiled import compiled
from codegen.model import Policy

SEEDS, EPISODES = 10, 100


def gymnasium_return(policy: Policy) -> float:
    pendulums, act = gymnasium.make_vec("Pendulum-v1", EPISODES), compiled(policy)(EPISODES)
    observations, total = pendulums.reset(seed=0)[0], 0.0
    for _ in range(200):
        observations, rewards, *_ = pendulums.step(act(observations))
        total += rewards.mean()
    return total


if __name__ == "__main__":
    for algorithm in ("ppo", "sac"):
        runs = (trainer.train("pendulum", algorithm=algorithm, seed=seed) for seed in range(SEEDS))
        returns = [gymnasium_return(run.policy) for run in runs]
        print(f"{algorithm}: {SEEDS} seeds end from {min(returns):.0f} to {max(returns):.0f}")
