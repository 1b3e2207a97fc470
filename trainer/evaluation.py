"""How well a policy does on fresh episodes, without exploration."""

from dataclasses import dataclass

import numpy as np

from trainer.arrays import on_host
from trainer.deployed import Deployed
from trainer.environments import Environment
from trainer.episodes import Episodes

SUCCESS_RADIUS = 0.2  # in the unit of the task's errors


@dataclass(frozen=True)
class Score:
    """The last two are for tasks with a target. An episode succeeds if it lasts, and ends near it."""

    episodes: int
    mean_return: float
    success: float | None = None
    final_error: float | None = None  # the median

    def __str__(self) -> str:
        text = f"return {self.mean_return:.1f}"
        if self.success is not None:
            text += f", {self.success:.1%} success, median final error {self.final_error:.3f}"
        return text


def score(actor: Deployed, environment: Environment) -> Score:
    """Plays one episode in each of the environments."""
    episodes, device = Episodes(environment, stagger=False), environment.device
    memory, returns = actor.network.memory(environment.count), device.zeros(environment.count)
    running, failed = episodes.ended.copy(), ~episodes.ended
    with np.errstate(all="ignore"):
        while running.any():
            rewards, terminated, _ = episodes.step(actor.act(environment.observe(), memory))
            returns += np.where(running, rewards, 0)
            failed |= running & terminated
            running &= ~episodes.ended
            errors = environment.errors()
            episodes.restart()
    mean_return = float(on_host(returns).mean())
    if errors is None:
        return Score(environment.count, mean_return)
    final = np.where(on_host(failed), np.inf, on_host(errors))
    return Score(
        environment.count, mean_return, float((final < SUCCESS_RADIUS).mean()), float(np.median(final))
    )
