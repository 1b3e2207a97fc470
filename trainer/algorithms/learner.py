"""What the learning algorithms share."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from codegen.model import Layer
from codegen.model.arrays import clamped
from trainer.algorithms.deployed import Deployed
from trainer.algorithms.head import Head
from trainer.arrays import CPU, Array, on_host
from trainer.environments import Environment
from trainer.episodes import Episodes, action_ends
from trainer.nn import Network
from trainer.optimisers import Adam, WhitenedAdam

_FULL_RATE_INPUTS = 16


class Learner(ABC):
    """Its settings are the environment's, and its first network is the actor."""

    saved: ClassVar[tuple[str, ...]] = ("steps", "optimisers", "networks", "reward_squares", "reward_batches")
    head: ClassVar[Head] = Head()
    episodes: Episodes

    def __init__(self, environment: Environment, init: Layer | None = None) -> None:
        """`init` gives the actor's layers, whose statistics then stay as they are."""
        self.environment, self.settings = environment, environment.settings
        self.networks = networks = self._new_networks(CPU.generator(self.settings.seed, 0), init)
        self.actor, clip = networks[0], action_ends(environment)[0]
        self._tracks_actor = init is None and environment.observation_scaling is None
        self._low, self._high = (environment.device.put(bound[:, None]) for bound in (clip.low, clip.high))
        options = {"weight_decay": self.settings.weight_decay, "gradient_norm": self.settings.gradient_norm}
        betas, for_critics = (self.settings.momentum, 0.99), WhitenedAdam if self.settings.whitening else Adam
        self.optimisers = [Adam(self.actor, betas=betas, **options)]
        self.optimisers += [for_critics(critic, betas=betas, **options) for critic in networks[1:]]
        for optimiser in self.optimisers:
            optimiser.shares = optimiser.network.step_shares(_FULL_RATE_INPUTS)
        self.steps, self.reward_squares, self.reward_batches = 0, 0.0, 0

    @property
    def progress(self) -> float:
        return min(self.steps / self.settings.steps, 1)

    @property
    def finished(self) -> bool:
        return self.progress == 1

    def iterate(self) -> dict[str, float]:
        """Collects some steps and learns from them. Returns the metrics."""
        for optimiser in self.optimisers:
            optimiser.rate = self.settings.learning_rate * (1 - self.progress)
        self.optimisers[0].rate *= self.settings.actor_rate
        with np.errstate(all="ignore"):  # divergence is reported from its results
            metrics = self._iterate()
        return {"steps": self.steps, **self.episodes.statistics(), **metrics}

    @abstractmethod
    def _new_networks(self, rng: np.random.Generator, init: Layer | None) -> list[Network]: ...

    @abstractmethod
    def _iterate(self) -> dict[str, float]: ...

    def _clipped(self, actions: Array) -> Array:
        return clamped(actions, self._low, self._high)

    def _centre(self, critics: list[Network], rewards: Array, going: Array) -> None:
        """Starts new critics at the mean value, which bootstrapping would take many updates to reach."""
        for critic in critics:
            critic.trainables[-1].parameters["biases"] += rewards.mean() / (
                1 - self.settings.discount * going.mean()
            )

    def deployed(self) -> Deployed:
        return Deployed(self.actor, self.head, self.environment)

    def usual_reward(self, rewards: Array) -> float:
        """The root mean square of all rewards so far. In this unit, one set of settings suits any task."""
        self.reward_batches += 1
        self.reward_squares += float(on_host((rewards.astype(np.float64) ** 2).mean()))
        return math.sqrt(self.reward_squares / self.reward_batches) or 1.0
