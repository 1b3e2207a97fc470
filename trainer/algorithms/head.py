"""What an actor's outputs mean."""

from codegen.model import Activation, Dense, Layer, SampleAndSquash, TD3Sampling
from trainer.arrays import Array
from trainer.mirrors import Mirror


class Head:
    """The plain one: each output is the mean of an action. An algorithm that needs more overrides it."""

    def means(self, outputs: Array, agents: int) -> Array:
        return outputs

    def action(self, means: Array) -> Array:
        return means

    def mean_for(self, action: Array) -> Array:
        """The inverse of `action`."""
        return action

    def first_outputs(self, action: Array, std: float) -> Array:
        """Of a new actor that explores by `std` around `action`."""
        return action

    def mirror(self, action: Mirror) -> Mirror:
        return action

    def attached(self, actor: Layer) -> Layer:
        """The layers that give the action."""
        return actor

    def detached(self, layers: list[Layer]) -> list[Layer]:
        """Of a finished policy's layers, those that give these outputs."""
        match layers:
            case [*body, TD3Sampling()]:
                return body
            case [*body, Dense(activation=Activation.IDENTITY) as last, SampleAndSquash(size=size)]:
                return [*body, Dense(last.weights[:size], last.biases[:size], Activation.TANH)]
        return layers
