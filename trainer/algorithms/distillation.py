"""Distillation: PPO trains a teacher that sees the privileged state, and the actor learns to act like it.

The actor flies and the teacher corrects it, so the lessons cover the actor's own mistakes. A recurrent actor
learns in this way to infer from its history what the teacher is told, such as the airframe.
"""

import math
from dataclasses import replace

import numpy as np

from codegen.model import Layer
from trainer.algorithms.learner import Learner
from trainer.algorithms.networks import new_actor
from trainer.algorithms.ppo import PPO
from trainer.algorithms.runner import Runner
from trainer.arrays import Array, on_host
from trainer.environments import Environment, Outcome
from trainer.nn import Network

_STUDENT_STD = 0.03
_SEQUENCE_STEPS = 64
_SEQUENCES = 64  # in a minibatch
_RATE_FACTOR = 2.5  # a lesson is far less noisy than a policy gradient
_HUBER = 0.2


class Informed(Environment):
    """The same environments, as the teacher sees them."""

    def __init__(self, inner: Environment) -> None:
        settings = inner.settings
        steps = math.ceil(settings.teacher_share * settings.steps)
        settings = replace(
            settings, algorithm="ppo", network="mlp", steps=steps, hidden=settings.teacher_hidden
        )
        super().__init__(settings, inner.action_low.tolist(), inner.action_high.tolist())
        self.inner, self.step_limit, self.resting_action = inner, inner.step_limit, inner.resting_action
        self.observation_scaling = self.privileged_scaling = inner.privileged_scaling
        self.symmetries = [each._replace(observation=each.privileged) for each in inner.symmetries]

    def advance(self, actions: Array) -> Outcome:
        return self.inner.advance(actions)

    def reset(self, which: Array) -> None:
        self.inner.reset(which)

    def observe(self) -> Array:
        return self.inner.observe_privileged()


class Distillation(Learner):
    saved = (*Learner.saved, "teacher", "runner", "environment")

    def __init__(self, environment: Environment, init: Layer | None = None) -> None:
        super().__init__(environment, init)
        self.teacher = PPO(Informed(environment))
        self.runner = Runner(environment, self.actor, self.teacher.actor, _SEQUENCE_STEPS)
        self.episodes = self.runner.episodes = self.teacher.episodes

    def _new_networks(self, rng: np.random.Generator, init: Layer | None) -> list[Network]:
        return [new_actor(self.environment, rng, self.head, init, _STUDENT_STD)]

    def _iterate(self) -> dict[str, float]:
        if self.teacher.finished:
            return self._imitate()
        metrics = self.teacher.iterate()
        self.steps = self.teacher.steps
        return {name: metrics[name] for name in ("episodes", "return", "length", "reward")} | {
            "imitation": math.nan
        }

    def _imitate(self) -> dict[str, float]:
        actor, optimiser, data = self.actor, self.optimisers[0], self.runner.collect()
        optimiser.rate *= _RATE_FACTOR / (1 - self.settings.teacher_share)
        self.steps += data.rewards.size
        if self._tracks_actor:
            actor.track(data.observations)
        wanted = self._clipped(np.stack([self.teacher.actor.step(step) for step in data.privileged[:-1]]))
        width = max(_SEQUENCES, self.environment.count // 8)
        for left in range(0, self.environment.count, width):
            columns = slice(left, left + width)
            observations, lesson = data.observations[:-1, :, columns], wanted[:, :, columns]
            errors = (
                actor.forward(observations, data.actor_memory[:, columns], data.resets[:-1, columns]) - lesson
            )
            # Past a bound that the teacher has reached, the clip makes the two the same.
            errors *= ~(((lesson == self._high) & (errors > 0)) | ((lesson == self._low) & (errors < 0)))
            actor.backward(np.clip(errors, -_HUBER, _HUBER) / errors.size)
            optimiser.step()
        return {
            "reward": float(on_host(data.rewards.mean())),
            "imitation": float(on_host(np.abs(errors).mean())),
        }
