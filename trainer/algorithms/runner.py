"""The on-policy runner: steps the environments with a Gaussian policy, and fills a dataset."""

import math
from collections.abc import Iterator

import numpy as np

from codegen.errors import CodegenError
from trainer.arrays import Array
from trainer.environments import Environment
from trainer.episodes import Episodes
from trainer.nn import Network

_SAMPLES_AT_ONCE = 2048  # fewer would cost more in calls, and more would leave the cache
_ROUND_WIDTH = 64
_LOG_ROOT_TAU = math.log(math.tau) / 2


class Dataset:
    """One rollout. Arrays are [steps, features, environments] or [steps, environments].

    Actions are the network's, before the clip and the scale.
    """

    def __init__(self, environment: Environment, steps: int) -> None:
        zeros, count = environment.device.zeros, environment.count
        observed, privileged = len(environment.observe()), len(environment.observe_privileged())
        # These three also hold what follows the final step.
        self.observations = zeros(steps + 1, observed, count)
        self.privileged = zeros(steps + 1, privileged, count)
        self.resets = zeros(steps + 1, count, dtype=bool)  # true where an episode begins
        self.reached = zeros(steps, privileged, count)  # what each step led to, before any reset
        self.means, self.actions = zeros(2, steps, len(environment.action_low), count)
        self.log_probabilities, self.rewards, self.advantages, self.targets = zeros(4, steps, count)
        self.terminated, self.truncated = zeros(2, steps, count, dtype=bool)
        self.values = zeros(steps + 1, count)
        self.actor_memory = self.critic_memory = zeros(0, count)  # at the first step


class Runner:
    saved = ("episodes", "actor_memory", "critic_memory", "rollouts")

    def __init__(
        self,
        environment: Environment,
        actor: Network,
        critic: Network,
        steps: int,
        *,
        step_limit: int = 0,
        truncate_rollouts: bool = False,
        stride: int = 1,
    ) -> None:
        """With a `stride`, each step of the dataset is so many of the environment's, with the same noise."""
        if stride > 1 and actor.recurrent:
            raise CodegenError("a recurrent actor learns from every step, so its `stride` must be 1")
        self.environment, self.actor, self.critic = environment, actor, critic
        self.steps, self.truncate_rollouts, self.rollouts = steps, truncate_rollouts, 0
        self.stride = stride
        self.episodes = Episodes(environment, step_limit, stagger=not truncate_rollouts)
        self.dataset = Dataset(environment, steps)
        self.actor_memory, self.critic_memory = (n.memory(environment.count) for n in (actor, critic))

    def collect(self, persistence: float = 0) -> Dataset:
        """The noise's correlation from step to step goes from `persistence` to 0 over the environments."""
        data, environment, episodes = self.dataset, self.environment, self.episodes
        rng = environment.device.generator(environment.settings.seed, 4, self.rollouts)
        self.rollouts += 1
        noise = rng.standard_normal(data.actions.shape, dtype=np.float32)
        if persistence:
            _correlate(noise, environment.device.put(1 - np.geomspace(1 - persistence, 1, environment.count)))
        log_std = log_std_column(self.actor)
        data.log_probabilities[:] = log_probabilities(noise, log_std)[:, 0]
        noise *= np.exp(log_std)
        data.actor_memory, data.critic_memory = self.actor_memory.copy(), self.critic_memory.copy()

        self._observe(0)
        for step in range(self.steps):
            data.means[step] = means = self.actor.step(
                data.observations[step], self.actor_memory, episodes.ended
            )
            actions = np.add(means, noise[step], data.actions[step])
            cut = self.truncate_rollouts and step == self.steps - 1
            outcome = episodes.step(actions, self._further(noise[step]), cut=cut)
            data.rewards[step], data.terminated[step], data.truncated[step] = outcome
            data.reached[step] = environment.observe_privileged()
            episodes.restart()
            self._observe(step + 1)
        return data

    def _further(self, noise: Array) -> Iterator[Array]:
        for _ in range(1, self.stride):
            yield self.actor.step(self.environment.observe()) + noise

    def _observe(self, step: int) -> None:
        self.dataset.observations[step] = self.environment.observe()
        self.dataset.privileged[step] = self.environment.observe_privileged()
        self.dataset.resets[step] = self.episodes.ended

    def estimate(
        self, discount: float, gae_lambda: float, reward_scale: float = 1, *, values: Array | None = None
    ) -> None:
        """Fills in the generalised advantage estimates and value targets, from `values` or the critic's."""
        data, memories = self.dataset, None
        if self.critic.recurrent:
            memories = self._evaluate_in_turn()
        elif values is None:
            span = math.ceil(_SAMPLES_AT_ONCE / self.environment.count)
            for first in range(0, self.steps + 1, span):
                steps = slice(first, first + span)
                data.values[steps] = self.critic.evaluate(data.privileged[steps])[:, 0]
        else:
            data.values[:] = values
        following = self._following(memories)
        data.advantages[:] = reward_scale * data.rewards + discount * following - data.values[:-1]
        carried = np.float32(discount * gae_lambda) * ~data.resets[1:]
        later = data.advantages[-1]
        for step in reversed(range(self.steps - 1)):
            advantages = data.advantages[step]
            advantages += carried[step] * later
            later = advantages
        np.add(data.advantages, data.values[:-1], out=data.targets)

    def _evaluate_in_turn(self) -> Array:
        """Fills in a recurrent critic's values, and returns its memory after each step."""
        data, critic, memory = self.dataset, self.critic, self.critic_memory
        memory[:] = data.critic_memory
        memories = self.environment.device.zeros(self.steps, *memory.shape)
        for step in range(self.steps):
            data.values[step] = critic.step(data.privileged[step], memory, data.resets[step])[0]
            memories[step] = memory
        data.values[-1] = critic.step(data.privileged[-1], memory.copy(), data.resets[-1])[0]
        return memories

    def _following(self, memories: Array | None) -> Array:
        """The value of what each step led to. A time limit is no failure, so it keeps its value."""
        data = self.dataset
        following: Array = data.values[1:] * ~data.terminated
        rows, columns = np.nonzero(data.truncated)
        if len(rows):
            # Each new width costs the critic new buffers, so some are repeated to make a round number.
            width = math.ceil(len(rows) / _ROUND_WIDTH) * _ROUND_WIDTH
            padded = self.environment.device.put(np.arange(width) % len(rows), np.intp)
            rows, columns = rows[padded], columns[padded]
            recalled = None if memories is None else memories[rows, :, columns].T.copy()
            following[rows, columns] = self.critic.step(data.reached[rows, :, columns].T, recalled)[0]
        return following


def _correlate(noise: Array, correlations: Array) -> None:
    """Along the steps, in place. Each value stays a standard normal one."""
    noise[1:] *= np.sqrt(1 - correlations * correlations)
    for step in range(1, len(noise)):
        noise[step] += correlations * noise[step - 1]


def log_std_column(actor: Network) -> Array:
    """For all actions: agents share theirs."""
    agents = actor.trainables[-1].agents
    return (actor.log_std if agents == 1 else np.tile(actor.log_std, agents))[:, None]


def log_probabilities(noise: Array, log_std: Array) -> Array:
    """Of actions that lie `noise` standard deviations from their means, as one row."""
    each = -0.5 * noise * noise - (log_std + _LOG_ROOT_TAU)
    result: Array = each.sum(-2, keepdims=True) if len(log_std) > 1 else each
    return result
