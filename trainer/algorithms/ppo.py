"""Proximal policy optimisation: a rollout, its advantages, then minibatch updates."""

import math
from collections.abc import Iterator

import numpy as np

from codegen.model import Layer
from trainer.algorithms.learner import Learner
from trainer.algorithms.networks import new_actor, new_critic
from trainer.algorithms.runner import Dataset, Runner, log_probabilities, log_std_column
from trainer.arrays import CPU, Array, on_host
from trainer.environments import Environment
from trainer.nn import Network

_SMALL_CHANGE = 0.05


class PPO(Learner):
    """Agents of one environment share the actor, the reward and one critic, which sees them all."""

    saved = (*Learner.saved, "runner")

    def __init__(self, environment: Environment, init: Layer | None = None) -> None:
        super().__init__(environment, init)
        self.critic, settings = self.networks[1], self.settings
        self.runner = Runner(
            environment,
            self.actor,
            self.critic,
            settings.rollout_steps,
            step_limit=settings.step_limit,
            truncate_rollouts=settings.truncate_rollouts,
        )
        self.episodes = self.runner.episodes

    def _new_networks(self, rng: np.random.Generator, init: Layer | None) -> list[Network]:
        actor = new_actor(self.environment, rng, self.head, init, self.settings.initial_std)
        return [actor, new_critic(self.environment, rng)]

    def _iterate(self) -> dict[str, float]:
        settings, runner = self.settings, self.runner
        if self.steps == 0 and (self._tracks_actor or self.environment.privileged_scaling is None):
            self._track(self._collect())
        if settings.final_std:
            first, last = math.log(settings.initial_std), math.log(settings.final_std)
            np.minimum(self.actor.log_std, first + (last - first) * self.progress, out=self.actor.log_std)
        data = self._collect()
        scale = (1 - settings.discount) / self.usual_reward(data.rewards)
        if self.reward_batches == 1:
            self._centre([self.critic], scale * data.rewards, ~data.terminated)
        runner.estimate(settings.discount, settings.gae_lambda, scale)
        unexplained = data.advantages.var()
        advantages = (data.advantages - data.advantages.mean()) / (np.sqrt(unexplained) + 1e-8)

        if settings.smoothness:
            self._d_roughness = _d_roughness(data)

        ratios = np.ones_like(advantages)
        for steps, columns in self._minibatches():
            if runner.rollouts > settings.critic_warmup:
                ratios = self._improve_actor(data, advantages[steps, columns], steps, columns)
            self._improve_critic(data, steps, columns)
        self._track(data)  # only now, because it changes the probabilities of the actions taken

        metrics = {
            "reward": data.rewards.mean(),
            "std": np.exp(self.actor.log_std.mean()),
            "kl": (ratios - 1 - np.log(ratios + 1e-30)).mean(),
            "clipped": (np.abs(ratios - 1) > settings.clip).mean(),
            "explained_variance": 1 - unexplained / (data.targets.var() + 1e-30),
        }
        return {name: float(on_host(value)) for name, value in metrics.items()}

    def _collect(self) -> Dataset:
        # Some rewards show only to a push that is held. That blurs the gradient, so it is gone by half time.
        renewal = (1 - self.settings.persistence) ** max(1 - 2 * self.progress, 0)
        data = self.runner.collect(1 - renewal)
        self.steps += data.rewards.size
        return data

    def _track(self, data: Dataset) -> None:
        if self._tracks_actor:
            self.actor.track(data.observations[:-1])
        if self.environment.privileged_scaling is None:
            self.critic.track(data.privileged[:-1])

    def _minibatches(self) -> Iterator[tuple[slice, slice]]:
        """Slices of steps and of environments, which need no copy.

        Recurrent networks get whole sequences. Others get steps that lie far apart, from many environments.
        """
        settings, steps, count = self.settings, self.runner.steps, self.environment.count
        parts = math.ceil(steps * count / settings.batch)
        strides = 1 if self.actor.recurrent or self.critic.recurrent else min(parts, steps)
        width = math.ceil(count / math.ceil(parts / strides))
        batches = [
            (slice(first, steps, strides), slice(left, left + width))
            for first in range(strides)
            for left in range(0, count, width)
        ]
        rng = CPU.generator(settings.seed, 5, self.runner.rollouts)
        for _ in range(settings.epochs):
            yield from (batches[index] for index in rng.permutation(len(batches)))

    def _improve_actor(self, data: Dataset, advantages: Array, steps: slice, columns: slice) -> Array:
        actor, log_std = self.actor, log_std_column(self.actor)
        precision = np.exp(-log_std)
        observations, resets = data.observations[steps, :, columns], data.resets[steps, columns]
        means = actor.forward(observations, data.actor_memory[:, columns], resets)
        noise = (data.actions[steps, :, columns] - means) * precision
        ratios: Array = np.exp(log_probabilities(noise, log_std) - data.log_probabilities[steps, columns])

        # The loss is -min(ratio A, clip(ratio) A). Past the clip, on the side that gains, it is flat.
        gains = ratios * advantages
        unclipped = gains - advantages < self.settings.clip * np.abs(advantages)
        d_log_probabilities = gains * unclipped * (-1 / gains.size)
        weighted = noise * d_log_probabilities[:, None]
        d_log_std = (weighted * noise).sum((0, 2)) - (d_log_probabilities.sum() + self.settings.entropy)
        actor.log_std_gradient += d_log_std.reshape(-1, len(actor.log_std)).sum(0)
        d_means = weighted * precision
        if self.settings.saturation:  # far past a bound, no exploration comes back to teach the mean
            d_means += (means - self._clipped(means)) * (self.settings.saturation / gains.size)
        if self.settings.smoothness:
            d_means += self._d_roughness[steps, :, columns] * (self.settings.smoothness / gains.size)
        actor.backward(d_means)
        self.optimisers[0].step()
        return ratios

    def _improve_critic(self, data: Dataset, steps: slice, columns: slice) -> None:
        privileged, resets = data.privileged[steps, :, columns], data.resets[steps, columns]
        errors = self.critic.forward(privileged, data.critic_memory[:, columns], resets)
        errors -= data.targets[steps, None, columns]
        slopes = np.minimum(np.maximum(errors, -self.settings.huber), self.settings.huber)
        self.critic.backward(slopes / slopes.size)
        self.optimisers[1].step()


def _d_roughness(data: Dataset) -> Array:
    """The gradient of a Huber loss on the means' changes, which spares the large ones of a recovery.

    A reward for calm actions teaches far less: exploration drowns what the sensors' noise adds to them.
    """
    changes = (data.means[1:] - data.means[:-1]) * ~data.resets[1:-1, None]
    slopes = np.clip(changes / _SMALL_CHANGE, -1, 1)
    gradient: Array = np.zeros_like(data.means)
    gradient[1:] += slopes
    gradient[:-1] -= slopes
    return gradient
