"""The actor as it will be flown: without exploration, and trimmed."""

from codegen.model import Activation, Layer
from trainer.algorithms.head import Head
from trainer.arrays import Array
from trainer.environments import Environment
from trainer.episodes import action_ends
from trainer.nn import Network

_SETTLING_STEPS = 300


class Deployed:
    """Holds a copy of the actor. Its actions come before the clip and the scale."""

    def __init__(self, actor: Network, head: Head, environment: Environment) -> None:
        self.network, self._head, self._agents = actor.copy(), head, environment.agents
        if environment.settings.trim and environment.equilibrium is not None:
            self._trim(environment, *environment.equilibrium)

    def act(self, observations: Array, memory: Array | None = None) -> Array:
        return self._head.action(self._means(observations, memory))

    def layers(self) -> Layer:
        return self._head.attached(self.network.frozen())

    def _means(self, observations: Array, memory: Array | None) -> Array:
        return self._head.means(self.network.step(observations, memory), self._agents)

    def _trim(self, environment: Environment, observation: Array, action: Array) -> None:
        """Shifts the output so that the policy, at rest on its target, gives the action that keeps it there.

        Training leaves an offset. Rotors speed up faster than they slow down, so exploration adds lift.
        """
        last, put = self.network.trainables[-1], environment.device.put
        if getattr(last.layer, "activation", None) is not Activation.IDENTITY:
            return
        rescale, memory = action_ends(environment)[1], self.network.memory(1)
        wanted = self._head.mean_for((action - rescale.offset) / rescale.scale)
        for _ in range(_SETTLING_STEPS if self.network.recurrent else 1):
            means = self._means(put(observation[:, None]), memory)
        last.parameters["biases"][: len(wanted)] += put(wanted[:, None]) - means
