"""Proximal policy optimisation: a rollout, its advantages, then minibatch updates."""

import math
from functools import partial
from typing import Any

import numpy as np

from codegen.model import Layer
from codegen.model.arrays import clamped
from trainer.algorithms.learner import Learner
from trainer.algorithms.least_squares import LeastSquares
from trainer.algorithms.minibatches import Minibatch, Minibatches
from trainer.algorithms.networks import new_actor, new_critic
from trainer.algorithms.runner import Dataset, Runner, log_probabilities, log_std_column
from trainer.arrays import Array
from trainer.environments import Environment
from trainer.nn import Network

_WHOLE_REFITS = 10  # rollouts
_LEAST_SHARE = 0.001  # of a refit; less is not worth its time
_SMALL_CHANGE = 0.05
_PERSISTENT_SHARE = 0.1  # of a run


class PPO(Learner):
    """Agents of one environment share the actor, the reward and one critic, which sees them all."""

    saved = (*Learner.saved, "runner", "advantage_variance")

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
            stride=settings.stride,
        )
        self.episodes = self.runner.episodes
        self.advantage_variance = 0.0
        self._least_squares = LeastSquares(self.critic, settings.discount) if settings.least_squares else None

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
        # Rewards that are rare or that cancel add up to small values, which a critic's steps would drown.
        usual = self.usual_reward(data.rewards.mean(0) if settings.reward_unit == "rollout" else data.rewards)
        scale = (1 - settings.discount) / usual
        if self.reward_batches == 1:
            self._centre([self.critic], scale * data.rewards, ~data.terminated)
        recurrent = self.actor.recurrent or self.critic.recurrent
        minibatches = Minibatches(settings, runner.rollouts, recurrent=recurrent)
        explained = self._learn_values(data, scale, minibatches)
        is_warm = runner.rollouts > settings.critic_warmup
        ratios = self._learn_actions(data, minibatches) if is_warm else np.ones_like(data.rewards[0])
        self._track(data)  # only now, because it changes the probabilities of the actions taken

        metrics = {
            "reward": _mean(data.rewards),
            "std": np.exp(_mean(self.actor.log_std)),
            "kl": _mean(ratios - 1 - np.log(ratios + 1e-30)),
            "clipped": _mean(np.abs(ratios - 1) > settings.clip),
            "explained_variance": explained,
        }
        return {name: float(value) for name, value in metrics.items()}

    def _learn_values(self, data: Dataset, reward_scale: float, minibatches: Minibatches) -> Any:
        """Fills in the advantages. Returns the share of the targets' variance that was explained."""
        settings, values = self.settings, None
        estimate = partial(self.runner.estimate, settings.discount, settings.gae_lambda, reward_scale)
        # One rollout shows few of the rare rewards, so it must not outweigh all that went before.
        share = min(_WHOLE_REFITS / self.reward_batches, 1) ** 2
        if self._least_squares and share > _LEAST_SHARE:
            values = self._least_squares.refit(data, reward_scale, share)
        estimate(values=values)
        explained = 1 - _variance(data.advantages) / (_variance(data.targets) + 1e-30)
        if values is None or self.reward_batches > settings.critic_delay:
            arrays = [data.privileged[:-1], data.targets[:, None]]
            epochs = settings.critic_epochs or settings.epochs
            for batch in minibatches.shuffled(arrays, data.critic_memory, data.resets[:-1], epochs):
                self._improve_critic(batch)
            if settings.critic_epochs:
                estimate()
        return explained

    def _learn_actions(self, data: Dataset, minibatches: Minibatches) -> Array:
        """Returns the last minibatch's probability ratios."""
        # By its own spread, a rollout with a rare crash would count for no more than one with only noise.
        rollouts = min(self.reward_batches, self.settings.advantage_memory) if self.advantage_variance else 1
        self.advantage_variance += (float(_variance(data.advantages)) - self.advantage_variance) / rollouts
        advantages = _centred(data.advantages) / (math.sqrt(self.advantage_variance) + 1e-8)
        arrays = self._actor_arrays(data, advantages[:, None])
        for batch in minibatches.shuffled(arrays, data.actor_memory, data.resets[:-1], self.settings.epochs):
            ratios = self._improve_actor(batch)
        return ratios

    def _actor_arrays(self, data: Dataset, advantages: Array) -> list[Array]:
        # The loss is -min(ratio A, clip(ratio) A). Past the clip, on the side that gains, it is flat.
        most_gains = advantages + self.settings.clip * np.abs(advantages)
        arrays = [
            data.observations[:-1],
            data.actions,
            data.log_probabilities[:, None],
            advantages,
            most_gains,
        ]
        if self.settings.smoothness:
            arrays.append(self.settings.smoothness * _d_roughness(data))
        return arrays

    def _collect(self) -> Dataset:
        # Some rewards show only to a push that is held. That blurs the gradient, so it soon fades.
        renewal = (1 - self.settings.persistence) ** max(1 - self.progress / _PERSISTENT_SHARE, 0)
        data = self.runner.collect(1 - renewal)
        self.steps += data.rewards.size * self.settings.stride
        return data

    def _track(self, data: Dataset) -> None:
        if self._tracks_actor:
            self.actor.track(data.observations[:-1])
        if self.environment.privileged_scaling is None:
            self.critic.track(data.privileged[:-1])

    def _improve_actor(self, batch: Minibatch) -> Array:
        settings, actor, log_std = self.settings, self.actor, log_std_column(self.actor)
        observations, actions, before, advantages, most_gains, *d_roughness = batch.arrays
        means, precision = actor.forward(observations, batch.memory, batch.resets), np.exp(-log_std)
        noise = (actions - means) * precision
        ratios: Array = np.exp(log_probabilities(noise, log_std) - before)
        gains, share = ratios * advantages, 1 / ratios.size
        gains *= gains < most_gains
        weighted = noise * gains
        if settings.learn_std:
            d_log_std = (
                (gains - weighted * noise).reshape(-1, len(actor.log_std), means.shape[-1]).sum((0, 2))
            )
            actor.log_std_gradient += share * d_log_std - settings.entropy * self.environment.agents
        d_means = weighted * -precision
        if settings.saturation:  # far past a bound, no exploration comes back to teach the mean
            d_means += (means - self._clipped(means)) * settings.saturation
        actor.backward(sum(d_roughness, d_means) * share)
        self.optimisers[0].step()
        return ratios

    def _improve_critic(self, batch: Minibatch) -> None:
        privileged, targets = batch.arrays
        errors = self.critic.forward(privileged, batch.memory, batch.resets) - targets
        self.critic.backward(clamped(errors, -self.settings.huber, self.settings.huber) / errors.size)
        self.optimisers[1].step()


def _mean(values: Array) -> Any:
    """NumPy's own takes several times as long on small arrays, and so does its variance."""
    return values.sum() / values.size


def _centred(values: Array) -> Array:
    result: Array = values - _mean(values)
    return result


def _variance(values: Array) -> Any:
    deviations = _centred(values).ravel()
    return deviations.dot(deviations) / values.size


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
