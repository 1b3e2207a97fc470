"""Flattens a policy's tree, and fuses it down to matrix steps (dense, GRU) and steps on floats."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from codegen.model import (
    GRU,
    LSTM,
    Activate,
    Activation,
    Clip,
    Dense,
    Layer,
    Policy,
    Rescale,
    SampleAndSquash,
    Standardize,
    TD3Sampling,
)
from codegen.model.algebra import as_rescale, chained, clip_after, fold_backward, fold_forward


class Step(NamedTuple):
    label: str
    layer: Layer

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.layer, Dense | GRU)


class LabelledLeaf(NamedTuple):
    label: str
    layer: Layer
    agents: int

    def __str__(self) -> str:
        each = f", for each of {self.agents} agents" if self.agents > 1 else ""
        return f"{self.layer}, {self.layer.input_size} -> {self.layer.output_size}{each}"


def labelled_leaves(policy: Policy) -> list[LabelledLeaf]:
    """Every elementary layer, by the name that it has in generated code and in reports."""
    return [
        *(LabelledLeaf(name, layer, 1) for name, layer in policy.before.items()),
        *(LabelledLeaf(f"layer_{index}", *leaf) for index, leaf in enumerate(policy.actor.leaves())),
        *(LabelledLeaf(name, layer, 1) for name, layer in policy.after.items()),
    ]


def stages(policy: Policy) -> list[tuple[int, list[Step]]]:
    """Runs of steps, each with the number of agents that it is repeated for."""
    return [
        (agents, fused(Step(leaf.label, part) for leaf in leaves for part in _simplified(leaf.layer)))
        for agents, leaves in groupby(labelled_leaves(policy), lambda leaf: leaf.agents)
    ]


def _simplified(layer: Layer) -> Iterator[Layer]:
    size = layer.output_size
    match layer:
        case Standardize():
            yield as_rescale(layer)
        case TD3Sampling():
            yield Clip(-np.ones(size), np.ones(size))
        case Dense(activation=Activation.SIGMOID):
            yield Dense(layer.weights / 2, layer.biases / 2, Activation.TANH)
            yield Rescale(np.full(size, 0.5), np.full(size, 0.5))
        case Dense(activation=Activation.SOFTSIGN):  # it flattens too slowly for a table
            yield Dense(layer.weights, layer.biases)
            yield Activate(size, layer.activation)
        case _:
            yield layer


def fused(steps: Iterable[Step]) -> list[Step]:
    done: list[Step] = []
    for step in steps:
        _append(done, step)
    return done


def _append(done: list[Step], step: Step) -> None:
    match [earlier.layer for earlier in done[-2:]], step.layer:
        case [*_, Rescale() as first], Rescale() as second:
            _append(done, Step(done.pop().label, chained(first, second)))
        case [*_, Clip() as clip], Rescale() as rescale:
            # Clipping last keeps a large mean out of the bounds, and an action inside them.
            label = done.pop().label
            _append(done, step)
            done.append(Step(label, clip_after(clip, rescale)))
        case [*_, Dense(activation=Activation.IDENTITY) as linear], Rescale() as rescale:
            done.append(Step(done.pop().label, fold_backward(linear, rescale)))
        case [Dense() | GRU() | LSTM(), Rescale() as rescale], Dense() | GRU() | LSTM() as matrix:
            # Only between layers: on sensor values, folding would cancel the digits of a large mean.
            done[-1] = Step(step.label, fold_forward(rescale, matrix))
        case [*_, Dense(activation=Activation.IDENTITY) as linear], SampleAndSquash(size=size):
            means = replace(linear, weights=linear.weights[:size], biases=linear.biases[:size])
            done.append(Step(done.pop().label, replace(means, activation=Activation.TANH)))
        case _, SampleAndSquash(size=size):
            _append(done, Step(step.label, Dense(np.eye(size, 2 * size), np.zeros(size), Activation.TANH)))
        case _:
            done.append(step)
