"""Proximal policy optimisation: a rollout, its advantages, then minibatch updates."""

import math
from typing import NamedTuple

import numpy as np

from codegen.model import Layer
from codegen.model.arrays import clamped
from trainer.algorithms.learner import Learner
from trainer.algorithms.networks import new_actor, new_critic
from trainer.algorithms.runner import Dataset, Runner, log_probabilities, log_std_column
from trainer.arrays import CPU, Array, on_host
from trainer.environments import Environment
from trainer.nn import Network

_SMALL_CHANGE = 0.05
_PERSISTENT_SHARE = 0.1  # of a run


class Minibatch(NamedTuple):
    """Parts of a rollout, as [features, samples]. For recurrent networks the steps come first."""

    observations: Array
    privileged: Array
    actions: Array
    log_probabilities: Array
    advantages: Array
    targets: Array
    d_roughness: Array
    resets: Array | None = None
    actor_memory: Array | None = None
    critic_memory: Array | None = None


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

        batches, ratios = self._minibatches(data, advantages), np.ones_like(advantages)
        rng = CPU.generator(settings.seed, 5, runner.rollouts)
        for _ in range(settings.epochs):
            for index in rng.permutation(len(batches)):
                if runner.rollouts > settings.critic_warmup:
                    ratios = self._improve_actor(batches[index])
                self._improve_critic(batches[index])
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
        # Some rewards show only to a push that is held. That blurs the gradient, so it soon fades.
        renewal = (1 - self.settings.persistence) ** max(1 - self.progress / _PERSISTENT_SHARE, 0)
        data = self.runner.collect(1 - renewal)
        self.steps += data.rewards.size
        return data

    def _track(self, data: Dataset) -> None:
        if self._tracks_actor:
            self.actor.track(data.observations[:-1])
        if self.environment.privileged_scaling is None:
            self.critic.track(data.privileged[:-1])

    def _minibatches(self, data: Dataset, advantages: Array) -> list[Minibatch]:
        """Recurrent networks get whole sequences.

        Others get steps that lie far apart, from many environments, side by side as one wide step.
        """
        steps, count = advantages.shape
        parts, recurrent = (
            math.ceil(steps * count / self.settings.batch),
            self.actor.recurrent or self.critic.recurrent,
        )
        strides = 1 if recurrent else min(parts, steps)
        width = math.ceil(count / math.ceil(parts / strides))
        spans = [slice(left, left + width) for left in range(0, count, width)]
        arrays = [data.observations[:-1], data.privileged[:-1], data.actions]
        arrays += [each[:, None] for each in (data.log_probabilities, advantages, data.targets)]
        arrays.append(_d_roughness(data) if self.settings.smoothness else data.means[:, :1])
        if recurrent:
            arrays += [data.resets[:-1], data.actor_memory, data.critic_memory]
            return [Minibatch(*(array[..., span] for array in arrays)) for span in spans]
        return [
            Minibatch(*(_as_one_step(array[first::strides, :, span]) for array in arrays))
            for first in range(strides)
            for span in spans
        ]

    def _improve_actor(self, batch: Minibatch) -> Array:
        settings, actor, log_std = self.settings, self.actor, log_std_column(self.actor)
        precision, advantages = np.exp(-log_std), batch.advantages
        means = actor.forward(batch.observations, batch.actor_memory, batch.resets)
        noise = (batch.actions - means) * precision
        ratios: Array = np.exp(log_probabilities(noise, log_std) - batch.log_probabilities)

        # The loss is -min(ratio A, clip(ratio) A). Past the clip, on the side that gains, it is flat.
        gains, share = ratios * advantages, 1 / ratios.size
        unclipped = gains - advantages < settings.clip * np.abs(advantages)
        d_log_probabilities = gains * unclipped * -share
        weighted = noise * d_log_probabilities
        d_log_std = (weighted * noise - d_log_probabilities).reshape(-1, len(actor.log_std), means.shape[-1])
        actor.log_std_gradient += d_log_std.sum((0, 2)) - settings.entropy * self.environment.agents
        d_means = weighted * precision
        if settings.saturation:  # far past a bound, no exploration comes back to teach the mean
            d_means += (means - self._clipped(means)) * (settings.saturation * share)
        if settings.smoothness:
            d_means += batch.d_roughness * (settings.smoothness * share)
        actor.backward(d_means)
        self.optimisers[0].step()
        return ratios

    def _improve_critic(self, batch: Minibatch) -> None:
        errors = self.critic.forward(batch.privileged, batch.critic_memory, batch.resets) - batch.targets
        slopes = clamped(errors, -self.settings.huber, self.settings.huber)
        self.critic.backward(slopes / slopes.size)
        self.optimisers[1].step()


def _as_one_step(array: Array) -> Array:
    return array.swapaxes(0, 1).reshape(array.shape[1], -1)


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
