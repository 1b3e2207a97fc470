"""Soft actor-critic: a replay buffer, a few critics, and a temperature that tunes itself."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Layer, MultiAgent, SampleAndSquash
from codegen.model.arrays import clamped
from codegen.model.containers import appended
from trainer.algorithms.head import Head
from trainer.algorithms.learner import Learner
from trainer.algorithms.networks import new_actor, new_critic
from trainer.algorithms.replay import Replay, Transitions
from trainer.algorithms.runner import log_probabilities
from trainer.arrays import Array
from trainer.environments import Environment
from trainer.episodes import Episodes
from trainer.mirrors import Mirror
from trainer.nn import Network

_LOG_STD_RANGE = (-20, 2)  # RLtools' and the paper's
_STEPS_PER_ITERATION = 8


class Sample(NamedTuple):
    """Squashed actions, and how far their noise moved them before the squash."""

    actions: Array
    noise: Array
    spread: Array
    log_std: Array

    def slopes(self) -> Array:
        """Of the squash."""
        result: Array = 1.000001 - self.actions * self.actions
        return result

    def surprise(self, slopes: Array) -> Array:
        """Minus the log-probability, as one row."""
        return -log_probabilities(self.noise, self.log_std + np.log(slopes))


class SquashedHead(Head):
    """Each agent's means, then its log-stds. The action is the tanh of a sample."""

    def means(self, outputs: Array, agents: int) -> Array:
        return _halves(outputs, agents)[0]

    def action(self, means: Array) -> Array:
        return np.tanh(means)

    def mean_for(self, action: Array) -> Array:
        return np.arctanh(action.clip(-0.99, 0.99))

    def first_outputs(self, action: Array, std: float) -> Array:
        return np.concatenate([self.mean_for(action), np.full(len(action), np.log(std))])

    def mirror(self, action: Mirror) -> Mirror:
        return Mirror.joined([action, action.unsigned()])

    def attached(self, actor: Layer) -> Layer:
        if isinstance(actor, MultiAgent):
            return MultiAgent(self.attached(actor.content), actor.agents)
        return appended(actor, SampleAndSquash(actor.output_size // 2))

    def detached(self, layers: list[Layer]) -> list[Layer]:
        if not isinstance(layers[-1], SampleAndSquash):
            raise CodegenError("SAC fine-tunes only a policy that SAC trained; use PPO")
        return layers[:-1]


class SAC(Learner):
    """Its critics see the privileged observation and the action."""

    saved = (*Learner.saved, "episodes", "replay", "targets", "log_temperature", "reward_scale")
    head = SquashedHead()

    def __init__(self, environment: Environment, init: Layer | None = None) -> None:
        super().__init__(environment, init)
        self.critics = self.networks[1:]
        self.targets = [critic.copy() for critic in self.critics]
        self.episodes = Episodes(environment, self.settings.step_limit)
        self.replay = Replay(environment)
        self.log_temperature = environment.device.put([math.log(self.settings.temperature)])
        self._log_std_range = [environment.device.put(bound) for bound in _LOG_STD_RANGE]
        self.reward_scale = 0.0  # set when learning starts

    def _new_networks(self, rng: np.random.Generator, init: Layer | None) -> list[Network]:
        actor = new_actor(self.environment, rng, self.head, init, std=None)
        if actor.recurrent:
            raise CodegenError("SAC trains only feed-forward networks; use PPO for a recurrent one")
        critics = (new_critic(self.environment, rng, sees_action=True) for _ in range(self.settings.critics))
        return [actor, *critics]

    def _iterate(self) -> dict[str, float]:
        settings = self.settings
        rng = self.environment.device.generator(settings.seed, 4, self.steps)
        rewards = []
        for _ in range(0, _STEPS_PER_ITERATION, settings.stride):
            rewards.append(self._collect(rng))
            if self.steps >= settings.random_steps:
                if not self.reward_scale:
                    self._calibrate(rng)
                for _ in range(settings.updates):
                    self._update(rng)
        metrics = {"reward": np.concatenate(rewards).mean(), "temperature": np.exp(self.log_temperature[0])}
        return {name: float(value) for name, value in metrics.items()}

    def _collect(self, rng: np.random.Generator) -> Array:
        environment = self.environment
        observed, privileged = environment.observe().copy(), environment.observe_privileged().copy()
        actions = self._explore(observed, rng)
        first = next(actions)
        rewards, terminated, _ = self.episodes.step(first, actions)
        reached = environment.observe().copy(), environment.observe_privileged()
        parts = [observed, privileged, first, rewards[None], ~terminated[None], *reached]
        self.replay.add(parts, self.episodes.ended)
        self.episodes.restart()
        self.steps += environment.count * self.settings.stride
        return rewards.copy()

    def _explore(self, observed: Array, rng: np.random.Generator) -> Iterator[Array]:
        """The actions of one stride."""
        environment, stride = self.environment, self.settings.stride
        if not self.reward_scale:
            shares = rng.random((len(environment.action_low), environment.count), dtype=np.float32)
            yield from [2 * shares - 1] * stride
            return
        sample = self._sample(self.actor.step(observed), rng)
        yield sample.actions
        for _ in range(1, stride):
            means, _ = _halves(self.actor.step(environment.observe()), environment.agents)
            yield np.tanh(means + sample.spread)

    def _calibrate(self, rng: np.random.Generator) -> None:
        """Takes the scales of the rewards and the inputs from the random steps, and keeps them."""
        batch = self.replay.sample(rng, 4096)
        self.reward_scale = 1 / self.usual_reward(batch.rewards)
        scale = (1 - self.settings.discount) * self.reward_scale
        self._centre([*self.critics, *self.targets], scale * batch.rewards, batch.going)
        if self._tracks_actor:
            self.actor.track(batch.observed[None])
        if self.environment.privileged_scaling is None:
            for critic in (*self.critics, *self.targets):
                critic.track(batch.judged[None])

    def _sample(self, outputs: Array, rng: np.random.Generator) -> Sample:
        means, log_std = _halves(outputs, self.environment.agents)
        log_std = clamped(log_std, *self._log_std_range)
        noise = rng.standard_normal(means.shape, dtype=np.float32)
        spread = noise * np.exp(log_std)
        return Sample(np.tanh(means + spread), noise, spread, log_std)

    def _update(self, rng: np.random.Generator) -> None:
        settings = self.settings
        batch = self.replay.sample(rng, settings.batch)
        # Values are in units of a usual reward that goes on for ever.
        horizon = 1 - settings.discount
        temperature = horizon * float(np.exp(self.log_temperature[0]))

        sample = self._sample(self.actor.evaluate(batch.next_observed), rng)
        inputs = np.concatenate([batch.next_privileged, sample.actions])
        following = reduce(np.minimum, [target.evaluate(inputs) for target in self.targets])
        following += temperature * sample.surprise(sample.slopes())
        wanted = horizon * self.reward_scale * batch.rewards + settings.discount * batch.going * following
        for critic, target, optimiser in zip(self.critics, self.targets, self.optimisers[1:], strict=True):
            for _ in range(settings.repeats):
                critic.backward((critic.forward(batch.judged) - wanted) / settings.batch)
                optimiser.step()
            target.parameters += settings.target_rate * (critic.parameters - target.parameters)
        if self.optimisers[1].steps % (settings.repeats * settings.actor_interval) == 0:
            self._improve_actor(batch, temperature, rng)

    def _improve_actor(self, batch: Transitions, temperature: float, rng: np.random.Generator) -> None:
        """Lowers temperature * log-probability - min(Q)."""
        outputs = self.actor.forward(batch.observed)
        actions, _, spread, log_std = sample = self._sample(outputs, rng)
        inputs = np.concatenate([batch.privileged, actions])
        values = [critic.forward(inputs) for critic in self.critics]
        lowest, d_sums, slopes = reduce(np.minimum, values), 2 * temperature * actions, sample.slopes()
        for critic, value in zip(self.critics, values, strict=True):
            d_inputs = critic.backward(value == lowest, to_input=True, to_parameters=False)
            assert d_inputs is not None
            d_sums -= d_inputs[-len(actions) :] * slopes
        d_log_std = (d_sums * spread - temperature) * (
            log_std == _halves(outputs, self.environment.agents)[1]
        )
        each = (self.environment.agents, -1)
        d_outputs = np.concatenate([d_sums.reshape(each), d_log_std.reshape(each)], 1)
        self.actor.backward(d_outputs.reshape(outputs.shape) / self.settings.batch)
        self.optimisers[0].step()

        # The temperature rises while the entropy is under -1 for each action, and falls while it is over.
        shortfall = -float(sample.surprise(slopes).sum()) / actions.size - 1
        self.log_temperature += self.optimisers[0].rate * math.tanh(shortfall)


def _halves(outputs: Array, agents: int) -> tuple[Array, Array]:
    """Every agent's means, and every agent's log-stds."""
    if agents == 1:
        return outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]
    halves = outputs.reshape(agents, 2, -1)
    return halves[:, 0].reshape(-1, outputs.shape[1]), halves[:, 1].reshape(-1, outputs.shape[1])
