"""The actors and critics that the settings describe."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Dense, Layer, MultiAgent, Sequential, Standardize, raptor
from codegen.model.containers import with_leaves
from trainer.algorithms.head import Head
from trainer.environments import Environment
from trainer.episodes import action_ends
from trainer.mirrors import Mirror, Symmetry
from trainer.nn import Network, dense, gru, mlp, standardize
from trainer.nn.products import Products

_CALM = 0.05  # the output layer's gain, so that a new policy starts near the resting action
_FIRST_BIASES = 0.45  # their spread; least squares needs units that bend in different places
_VALUE = Mirror.flipping(1)


def new_actor(
    environment: Environment, rng: np.random.Generator, head: Head, init: Layer | None, std: float | None
) -> Network:
    """`init` gives the layers in place of new ones. With `std`, it learns one spread for each action."""
    if init is not None:
        return Network(init, std=std, device=environment.device)
    actor = Network(_actor_layers(environment, rng, head, std), std=std, device=environment.device)
    actor.tie([(each.observation, head.mirror(each.action)) for each in _symmetries(environment)])
    return actor


def new_critic(environment: Environment, rng: np.random.Generator, *, sees_action: bool = False) -> Network:
    """It takes the privileged observation and, with `sees_action`, the action after it."""
    settings, activation = environment.settings, environment.settings.activation.upper()
    scaling = environment.privileged_scaling or standardize(len(environment.observe_privileged()))
    if sees_action:
        extra = (0, len(environment.action_low))
        scaling = Standardize(
            np.pad(scaling.mean, extra), np.pad(scaling.precision, extra, constant_values=1)
        )
    inputs, hidden = scaling.input_size, list(settings.critic_hidden)
    mirrors = [
        Mirror.joined([privileged, action]) if sees_action else privileged
        for _, privileged, action in _symmetries(environment)
    ]
    if settings.quadratic_critic:
        if settings.recurrent_critic:
            raise CodegenError("a critic is quadratic or recurrent, and not both")
        products = Products.unchanged_by(mirrors, inputs)
        last = dense(rng, products.output_size, 1, gain=0)
        return Network(Sequential([scaling, products, last]), device=environment.device)
    body: list[Layer]
    if settings.recurrent_critic:
        body = [*_recurrent(rng, inputs, hidden, activation), dense(rng, hidden[-1], 1)]
    else:
        body = [mlp(rng, [inputs, *hidden, 1], activation, output_gain=0.1)]
    critic = Network(Sequential([scaling, *body]), device=environment.device)
    if settings.least_squares and not sees_action:
        biases = critic.trainables[1].parameters["biases"]
        biases[:] = environment.device.put(rng.normal(0, _FIRST_BIASES, biases.shape))
    critic.tie([(mirror, _VALUE) for mirror in mirrors])
    return critic


def _actor_layers(environment: Environment, rng: np.random.Generator, head: Head, std: float | None) -> Layer:
    settings, agents = environment.settings, environment.agents
    sizes = environment.policy_sizes()
    if sizes[0] % agents or sizes[1] % agents:
        raise CodegenError(f"{agents} agents cannot share {sizes[0]} observations and {sizes[1]} actions")
    inputs, actions = sizes[0] // agents, sizes[1] // agents
    resting = np.zeros(actions)
    if environment.resting_action is not None:
        rescale = action_ends(environment)[1]
        resting = ((environment.resting_action - rescale.offset) / rescale.scale)[:actions]
    biases, activation = head.first_outputs(resting, settings.initial_std), settings.activation.upper()

    body: list[Layer]
    if settings.network == "mlp":
        body = [mlp(rng, [inputs, *settings.hidden, len(biases)], activation, output_gain=_CALM, std=std)]
    else:
        hidden = list(settings.hidden)
        if settings.network == "raptor":
            hidden, activation = [raptor.WIDTH], "RELU"
        body = [*_recurrent(rng, inputs, hidden, activation), dense(rng, hidden[-1], len(biases), gain=_CALM)]
    layers = Sequential([environment.observation_scaling or standardize(inputs), *body])
    *others, last = (leaf for leaf, _ in layers.leaves())
    assert isinstance(last, Dense)
    actor = with_leaves(layers, iter([*others, replace(last, biases=biases)]))
    return actor if agents == 1 else MultiAgent(actor, agents)


def _recurrent(rng: np.random.Generator, inputs: int, hidden: list[int], activation: str) -> list[Layer]:
    """Dense layers, then a GRU of the last width. A single width serves for one of each."""
    widths = [inputs, *(hidden[:-1] or hidden)]
    layers = [dense(rng, before, after, activation) for before, after in pairwise(widths)]
    return [*layers, gru(rng, widths[-1], hidden[-1])]


def _symmetries(environment: Environment) -> list[Symmetry]:
    if not (environment.symmetries and environment.settings.symmetry):
        return []
    if environment.agents > 1 or not (environment.observation_scaling and environment.privileged_scaling):
        raise CodegenError("symmetries need one agent, and an environment that gives its own scalings")
    return list(environment.symmetries)
