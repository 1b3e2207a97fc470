"""Backpropagation through time: a quadrotor's cost is differentiated through the policy and the dynamics.

It needs no critic and no exploration, since each rollout gives the exact way downhill.
"""

import math

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.model import Layer
from trainer.algorithms.learner import Learner
from trainer.algorithms.networks import new_actor
from trainer.algorithms.soap import SOAP
from trainer.arrays import CPU
from trainer.environments import Environment, Quadrotor
from trainer.environments.quadrotor.differentiable.costs import Costs
from trainer.environments.quadrotor.differentiable.observation_gradient import without_gradient
from trainer.environments.quadrotor.differentiable.rollout import Rollout
from trainer.nn import Network
from trainer.nn.trainable_gru import TrainableGRU
from trainer.nn.unrolled import Unrolled
from trainer.settings import SETTINGS

_SQUARES_DECAY = 0.95  # Adam's beta 2
_MOST_SHARE = 1.5  # times the median aircraft's gradient; that of an unstable one grows without bound
_WARM_UP = 0.03  # the share of a run over which the rate rises; at once, it would saturate the GRU
_EASIEST, _EASED = 0.1, 0.2  # the first episodes' difficulty, and the share of a run over which it rises
_UPDATE_BIASES = (-1, 4)  # memories of one step to fifty; the slow ones become the integrators


class BPTT(Learner):
    saved = ("steps", "optimisers", "networks", "rollout", "memory")

    def __init__(self, environment: Environment, init: Layer | None = None) -> None:
        self.rollout = Rollout(_differentiable(environment))
        super().__init__(environment, init)
        self._is_new = init is None
        self.memory = self.actor.memory(environment.count)
        self._unrolled = Unrolled(self.actor, self.rollout.steps, environment.count)
        settings = self.settings
        betas = settings.momentum, _SQUARES_DECAY
        self.optimisers = [SOAP(self.actor, betas, settings.weight_decay, settings.gradient_norm)]

    def _new_networks(self, rng: np.random.Generator, init: Layer | None) -> list[Network]:
        actor = new_actor(self.environment, rng, self.head, init, std=None)
        for trainable in actor.trainables:
            if init is None and isinstance(trainable, TrainableGRU):
                size = trainable.layer.output_size
                # Mirror images pair the units within groups of four, so each group shares a value.
                groups = np.linspace(*_UPDATE_BIASES, math.ceil(size / 4))
                trainable.parameters["biases_hidden"][size : 2 * size, 0] = np.repeat(groups, 4)[:size]
        return [actor]

    @property
    def difficulty(self) -> float:
        return min(_EASIEST + self.progress / _EASED, 1) if self._is_new else 1

    def iterate(self) -> dict[str, float]:
        rate = self.settings.learning_rate * self.settings.actor_rate
        rate *= min(self.progress / _WARM_UP + 0.1, 1)
        self.optimisers[0].rate = rate * (1 + math.cos(math.pi * self.progress)) / 2
        with np.errstate(all="ignore"):  # divergence is reported from its results
            return self._iterate()

    def _iterate(self) -> dict[str, float]:
        costs = self.roll_out(CPU.generator(self.settings.seed, 6, self.steps), _MOST_SHARE)
        norm = float(self.actor.gradient_norm())
        if math.isfinite(norm):
            self.optimisers[0].step()
        else:  # an aircraft that tumbles can overflow its gradient
            self.actor.zero_gradient()
        self.steps += self.rollout.steps * self.environment.count
        reward, length = -float(costs.means.mean()), self.rollout.episode_steps
        episodes = {"episodes": self.rollout.episodes_begun, "return": reward * length, "length": length}
        return {"steps": self.steps, **episodes, "reward": reward, "gradient_norm": norm}

    def roll_out(self, rng: np.random.Generator, most_share: float = math.inf) -> Costs:
        """Flies on, and adds the gradient of the loss to the actor's."""
        rollout, network = self.rollout, self._unrolled
        np.copyto(self.memory, self.actor.memory(1), where=rollout.begin(rng, self.difficulty))
        network.begin(self.memory)
        for step in range(rollout.steps):
            rollout.advance(step, network.forward(step, rollout.observe(step)))
        network.turn(self.memory)
        costs = rollout.turn(network.outputs)
        for step in reversed(range(rollout.steps)):
            rollout.observe_backwards(step, network.backward(step, rollout.advance_backwards(step)))
        network.finish(most_share)
        return costs


def _differentiable(environment: Environment) -> Quadrotor:
    settings = environment.settings
    rewards = [name for name in SETTINGS if name.startswith("reward_")]
    if type(environment) is not Quadrotor:
        cause = f"knows the gradients of the built-in quadrotor only, and not of {type(environment).__name__}"
    elif unknown := without_gradient(environment.interface.inputs):
        cause = f"has no gradient for the observation {quoted(unknown[0].text)}"
    elif changed := [name for name in rewards if getattr(settings, name) != SETTINGS[name].default]:
        cause = f"has costs of its own, and would ignore `{changed[0]}`"
    elif settings.device != "cpu":
        cause = "runs only on the CPU"
    else:
        return environment
    raise CodegenError(f"bptt {cause}; set `algorithm` to ppo")
