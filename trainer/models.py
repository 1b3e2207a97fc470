"""The networks that the settings ask for, and the learner that trains them."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Dense, Layer, MultiAgent, Policy, Sequential, Standardize
from codegen.model.containers import with_leaves
from trainer.algorithms.distillation import STUDENT_STD, Distillation, Informed
from trainer.algorithms.learner import Learner
from trainer.algorithms.ppo import PPO
from trainer.algorithms.sac import SAC
from trainer.arrays import CPU
from trainer.environments import Environment
from trainer.episodes import action_ends
from trainer.mirrors import Mirror
from trainer.nn import Network, dense, gru, mlp, standardize
from trainer.runs.fine_tuning import trainable

RAPTOR_WIDTH = 16
_CALM = 0.05  # the output layer's gain, so that a new policy starts near the resting action
_VALUE = Mirror.flipping(1)


def new_learner(environment: Environment, init: Policy | None = None) -> Learner:
    """`init` gives the actor, in place of a new one."""
    settings, device = environment.settings, environment.device
    rng, soft = CPU.generator(settings.seed, 0), settings.algorithm == "sac"
    environment.reset_all()
    layers = _actor(environment, rng) if init is None else trainable(init, environment)
    if settings.algorithm == "distill":
        student = Network(layers, std=STUDENT_STD, device=device)
        _tie(environment, None if init else student, [])
        teacher = new_learner(Informed(environment))
        assert isinstance(teacher, PPO)
        return Distillation(environment, student, teacher, track=init is None)
    actor = Network(layers, std=None if soft else settings.initial_std, device=device)
    if soft and actor.recurrent:
        raise CodegenError("SAC trains only feed-forward networks; use PPO for a recurrent one")
    critics = [Network(_critic(environment, rng), device=device) for _ in range(1 + soft)]
    _tie(environment, None if init else actor, critics)
    if soft:
        return SAC(environment, actor, critics, track=init is None)
    return PPO(environment, actor, critics[0], track=init is None)


def _actor(environment: Environment, rng: np.random.Generator) -> Layer:
    settings, agents = environment.settings, environment.agents
    sizes = environment.policy_sizes()
    if sizes[0] % agents or sizes[1] % agents:
        raise CodegenError(f"{agents} agents cannot share {sizes[0]} observations and {sizes[1]} actions")
    inputs, actions = sizes[0] // agents, sizes[1] // agents
    biases, std = np.zeros(actions), settings.initial_std
    if environment.resting_action is not None:
        rescale = action_ends(environment)[1]
        biases = ((environment.resting_action - rescale.offset) / rescale.scale)[:actions]
    soft, activation = settings.algorithm == "sac", settings.activation.upper()
    if soft:
        biases = np.concatenate([np.arctanh(biases.clip(-0.99, 0.99)), np.full(actions, np.log(std))])

    body: list[Layer]
    if settings.network == "mlp":
        widths = [inputs, *settings.hidden, len(biases)]
        body = [mlp(rng, widths, activation, output_gain=_CALM, std=None if soft else std)]
    else:
        hidden = list(settings.hidden)
        if settings.network == "raptor":
            hidden, activation = [RAPTOR_WIDTH], "RELU"
        body = [*_recurrent(rng, inputs, hidden, activation), dense(rng, hidden[-1], len(biases), gain=_CALM)]
    layers = Sequential([environment.observation_scaling or standardize(inputs), *body])
    *others, last = (leaf for leaf, _ in layers.leaves())
    assert isinstance(last, Dense)
    actor = with_leaves(layers, iter([*others, replace(last, biases=biases)]))
    return actor if agents == 1 else MultiAgent(actor, agents)


def _critic(environment: Environment, rng: np.random.Generator) -> Layer:
    settings, activation = environment.settings, environment.settings.activation.upper()
    scaling = environment.privileged_scaling or standardize(len(environment.observe_privileged()))
    if settings.algorithm == "sac":
        extra = (0, len(environment.action_low))
        scaling = Standardize(
            np.pad(scaling.mean, extra), np.pad(scaling.precision, extra, constant_values=1)
        )
    inputs, hidden = scaling.input_size, list(settings.critic_hidden)
    if settings.recurrent_critic:
        return Sequential([scaling, *_recurrent(rng, inputs, hidden, activation), dense(rng, hidden[-1], 1)])
    return Sequential([scaling, mlp(rng, [inputs, *hidden, 1], activation, output_gain=0.1)])


def _recurrent(rng: np.random.Generator, inputs: int, hidden: list[int], activation: str) -> list[Layer]:
    """Dense layers, then a GRU of the last width. A single width serves for one of each."""
    widths = [inputs, *(hidden[:-1] or hidden)]
    layers = [dense(rng, before, after, activation) for before, after in pairwise(widths)]
    return [*layers, gru(rng, widths[-1], hidden[-1])]


def _tie(environment: Environment, actor: Network | None, critics: list[Network]) -> None:
    symmetries, soft = environment.symmetries, environment.settings.algorithm == "sac"
    if not (symmetries and environment.settings.symmetry):
        return
    if environment.agents > 1 or not (environment.observation_scaling and environment.privileged_scaling):
        raise CodegenError("symmetries need one agent, and an environment that gives its own scalings")
    acting, valuing = [], []
    for observation, privileged, action in symmetries:
        # SAC's actor also gives log-stds, and its critics also take the action.
        acting.append((observation, Mirror.joined([action, action.unsigned()]) if soft else action))
        valuing.append((Mirror.joined([privileged, action]) if soft else privileged, _VALUE))
    if actor:
        actor.tie(acting)
    for critic in critics:
        critic.tie(valuing)
