"""Soft actor-critic: a replay buffer, a few critics, and a temperature that tunes itself."""

import math
from functools import reduce

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Layer, MultiAgent, SampleAndSquash
from codegen.model.arrays import clamped
from codegen.model.containers import appended
from trainer.algorithms.head import Head
from trainer.algorithms.learner import Learner
from trainer.algorithms.networks import new_actor, new_critic
from trainer.arrays import Array, on_host
from trainer.environments import Environment
from trainer.episodes import Episodes
from trainer.mirrors import Mirror
from trainer.nn import Network

_LOG_STD_RANGE = (-20, 2)  # RLtools' and the paper's
_STEPS_PER_ITERATION = 8


class Replay:
    """Transitions as rows, since a random row is one cache line or two and a random column is many.

    A transition grows with its episode, until it spans `lookahead` steps.
    """

    saved = ("rows", "added", "growing")

    def __init__(self, environment: Environment) -> None:
        settings, count = environment.settings, environment.count
        observed, privileged = len(environment.observe()), len(environment.observe_privileged())
        sizes = [observed, privileged, len(environment.action_low), 1, 1, observed, privileged]
        ends = np.cumsum(sizes).tolist()
        self._parts = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        blocks = math.ceil(min(settings.replay_size, settings.steps) / count)
        self._capacity = max(blocks, settings.lookahead) * count
        self.rows, self.added = environment.device.zeros(self._capacity, ends[-1]), 0
        self.growing = environment.device.zeros(settings.lookahead - 1, count, dtype=bool)  # newest first
        self._discount = settings.discount

    def add(self, parts: list[Array], ended: Array) -> None:
        """The parts: both observations, the action, the reward, whether it goes on, and both that follow."""
        newest, count = np.concatenate(parts).T, len(ended)
        reward, going = self._parts[3].start, self._parts[4].start
        for age, growing in enumerate(self.growing, 1):
            rows = self._block(self.added - age * count, count)
            weights = self._discount * rows[:, going]
            longer = newest[:, reward:].copy()
            longer[:, :2] *= weights[:, None]
            longer[:, 0] += rows[:, reward]
            np.copyto(rows[:, reward:], longer, where=growing[:, None])
        self.growing[1:] = self.growing[:-1] & ~ended
        self.growing[:1] = ~ended
        self._block(self.added, count)[:] = newest
        self.added += count

    def _block(self, first: int, count: int) -> Array:
        first %= self._capacity
        return self.rows[first : first + count]

    def sample(self, rng: np.random.Generator, size: int) -> list[Array]:
        chosen = rng.integers(0, min(self.added, self._capacity), size)
        columns = self.rows.take(chosen, 0).T.copy()
        return [columns[None, part] for part in self._parts]


class SquashedHead(Head):
    """Each agent's means, then its log-stds. The action is the tanh of a sample."""

    def means(self, outputs: Array, agents: int) -> Array:
        return outputs.reshape(agents, 2, -1)[:, 0].reshape(-1, outputs.shape[1])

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
        for _ in range(_STEPS_PER_ITERATION):
            rewards.append(self._collect(rng))
            if self.steps >= settings.random_steps:
                if not self.reward_scale:
                    self._calibrate(rng)
                for _ in range(settings.updates):
                    self._update(rng)
        metrics = {"reward": np.stack(rewards).mean(), "temperature": np.exp(self.log_temperature[0])}
        return {name: float(on_host(value)) for name, value in metrics.items()}

    def _collect(self, rng: np.random.Generator) -> Array:
        environment = self.environment
        observed, privileged = environment.observe().copy(), environment.observe_privileged().copy()
        if self.reward_scale:
            actions = self._sample(self.actor.evaluate(observed[None]), rng)[0][0]
        else:
            actions = 2 * rng.random((len(environment.action_low), environment.count), dtype=np.float32) - 1
        rewards, terminated, _ = self.episodes.step(actions)
        reached = environment.observe().copy(), environment.observe_privileged()
        parts = [observed, privileged, actions, rewards[None], ~terminated[None], *reached]
        self.replay.add(parts, self.episodes.ended)
        self.episodes.restart()
        self.steps += environment.count
        return rewards.copy()

    def _calibrate(self, rng: np.random.Generator) -> None:
        """Takes the scales of the rewards and the inputs from the random steps, and keeps them."""
        observed, privileged, actions, rewards, going, *_ = self.replay.sample(rng, 4096)
        self.reward_scale = 1 / self.usual_reward(rewards)
        scale = (1 - self.settings.discount) * self.reward_scale
        self._centre([*self.critics, *self.targets], scale * rewards, going)
        if self._tracks_actor:
            self.actor.track(observed)
        if self.environment.privileged_scaling is None:
            for critic in (*self.critics, *self.targets):
                critic.track(np.concatenate([privileged, actions], 1))

    def _sample(self, outputs: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Squashed actions, their log-probabilities, and how far the noise moved them before the squash."""
        means, log_std = self._halves(outputs)
        log_std = clamped(log_std, _LOG_STD_RANGE[0], _LOG_STD_RANGE[1])
        noise = rng.standard_normal(means.shape, dtype=np.float32)
        spread = noise * np.exp(log_std)
        actions = np.tanh(means + spread)
        surprise = 0.5 * noise * noise + log_std + np.log(1.000001 - actions * actions)
        shape = (1, -1, outputs.shape[-1])
        log_probabilities = -(surprise + math.log(2 * math.pi) / 2).reshape(shape).sum(1, keepdims=True)
        return actions.reshape(shape), log_probabilities, spread.reshape(shape)

    def _halves(self, outputs: Array) -> Array:
        return outputs.reshape(self.environment.agents, 2, -1, outputs.shape[-1]).swapaxes(0, 1)

    def _update(self, rng: np.random.Generator) -> None:
        settings, size = self.settings, self.settings.batch
        observed, privileged, taken, rewards, going, *reached = self.replay.sample(rng, size)
        # Values are in units of a usual reward that goes on for ever.
        horizon = 1 - settings.discount
        temperature = horizon * np.exp(self.log_temperature)

        actions, log_probabilities, _ = self._sample(self.actor.evaluate(reached[0]), rng)
        inputs = np.concatenate([reached[1], actions], 1)
        following = reduce(np.minimum, (target.evaluate(inputs) for target in self.targets))
        following -= temperature * log_probabilities
        wanted = horizon * self.reward_scale * rewards + settings.discount * going * following
        inputs = np.concatenate([privileged, taken], 1)
        for critic, target, optimiser in zip(self.critics, self.targets, self.optimisers[1:], strict=True):
            critic.backward((critic.forward(inputs) - wanted) / size)
            optimiser.step()
            target.parameters += settings.target_rate * (critic.parameters - target.parameters)

        if self.optimisers[1].steps % settings.actor_interval == 0:
            self._improve_actor(observed, privileged, temperature, rng)

    def _improve_actor(
        self, observed: Array, privileged: Array, temperature: Array, rng: np.random.Generator
    ) -> None:
        """Lowers temperature * log-probability - min(Q)."""
        size = observed.shape[-1]
        outputs = self.actor.forward(observed)
        actions, log_probabilities, spread = self._sample(outputs, rng)
        inputs = np.concatenate([privileged, actions], 1)
        values = [critic.forward(inputs) for critic in self.critics]
        lowest, d_actions = reduce(np.minimum, values), np.zeros_like(actions)
        for critic, value in zip(self.critics, values, strict=True):
            slope = critic.backward(value == lowest, to_input=True, to_parameters=False)
            assert slope is not None
            d_actions += slope[:, privileged.shape[1] :]
        d_sums = 2 * temperature * actions - d_actions * (1 - actions * actions)
        d_means, d_log_std = self._halves(d_outputs := np.empty_like(outputs))
        log_std = self._halves(outputs)[1]
        inside = (log_std > _LOG_STD_RANGE[0]) & (log_std < _LOG_STD_RANGE[1])
        d_means[...] = d_sums.reshape(d_means.shape)
        d_log_std[...] = (d_sums * spread - temperature).reshape(d_means.shape) * inside
        self.actor.backward(d_outputs / size)
        self.optimisers[0].step()

        # The temperature rises while the entropy is under -1 for each action, and falls while it is over.
        shortfall = log_probabilities.sum() / actions.size - 1
        self.log_temperature += self.optimisers[0].rate * np.tanh(shortfall)
