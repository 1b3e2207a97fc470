"""The actor as it will be flown: without exploration, and trimmed."""

import numpy as np

from codegen.model import Activation, Layer, MultiAgent, SampleAndSquash
from codegen.model.containers import appended
from trainer.arrays import Array
from trainer.environments import Environment
from trainer.episodes import action_ends
from trainer.nn import Network

_SETTLING_STEPS = 300


class Deployed:
    """Holds a copy of the actor. Its actions come before the clip and the scale."""

    def __init__(self, actor: Network, environment: Environment) -> None:
        self.network, self._agents = actor.copy(), environment.agents
        self._squashed = environment.settings.algorithm == "sac"
        if environment.settings.trim and environment.equilibrium is not None:
            self._trim(environment, *environment.equilibrium)

    def act(self, observations: Array, memory: Array | None = None) -> Array:
        means = self._means(observations, memory)
        return np.tanh(means) if self._squashed else means

    def layers(self) -> Layer:
        actor = self.network.frozen()
        if not self._squashed:
            return actor
        head = SampleAndSquash(self.network.stages[-1].layer.output_size // 2)
        if isinstance(actor, MultiAgent):
            return MultiAgent(appended(actor.content, head), actor.agents)
        return appended(actor, head)

    def _means(self, observations: Array, memory: Array | None) -> Array:
        outputs, batch = self.network.step(observations, memory), observations.shape[1]
        return outputs.reshape(self._agents, 2, -1)[:, 0].reshape(-1, batch) if self._squashed else outputs

    def _trim(self, environment: Environment, observation: Array, action: Array) -> None:
        """Shifts the output so that the policy, at rest on its target, gives the action that keeps it there.

        Training leaves an offset. Rotors speed up faster than they slow down, so exploration adds lift.
        """
        last, put = self.network.stages[-1], environment.device.put
        if getattr(last.layer, "activation", None) is not Activation.IDENTITY:
            return
        rescale, memory = action_ends(environment)[1], self.network.memory(1)
        wanted = (action - rescale.offset) / rescale.scale
        for _ in range(_SETTLING_STEPS if self.network.recurrent else 1):
            means = self._means(put(observation[:, None]), memory)
        wanted = np.arctanh(wanted) if self._squashed else wanted
        last.parameters["biases"][: len(wanted)] += put(wanted[:, None]) - means
