"""Checkpoints that RLtools wrote, and seeded policies of any shape."""

from dataclasses import replace
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import codegen
from codegen.model import (
    GRU,
    LSTM,
    MLP,
    Activate,
    Activation,
    Clip,
    Dense,
    LayerNorm,
    MultiAgent,
    Policy,
    Rescale,
    SampleAndSquash,
    Sequential,
    Standardize,
    TD3Sampling,
)

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
IMPORTED = DATA / "imported"
ONNX, SB3, TORCH, TFLITE = (IMPORTED / name for name in ("onnx", "sb3", "torch", "tflite"))
WRITTEN_BY_RLTOOLS = sorted((DATA / "rltools").glob("*.h5"))
_KINDS = [
    *["dense"] * 6,
    "gru",
    "gru",
    "standardize",
    "squash",
    "clamp",
    "agents",
    "lstm",
    "norm",
    "activate",
]


def checkpoint(name):
    return DATA / "rltools" / name


class Seeded:
    """Layers with every weight and bias random."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def values(self, *shape, scale=1.0):
        return (scale * self.rng.normal(size=shape)).astype(np.float32)

    def dense(self, inputs, outputs, activation="IDENTITY"):
        return Dense(
            self.values(outputs, inputs, scale=inputs**-0.5), self.values(outputs, scale=0.3), activation
        )

    def gru(self, inputs, units, fast=False, initial=0.3):
        driven, recalled = self.dense(inputs, 3 * units), self.dense(units, 3 * units)
        start = self.values(units, scale=initial)
        return GRU(driven.weights, driven.biases, recalled.weights, recalled.biases, start, fast)

    def lstm(self, inputs, units, initial=0.3):
        driven, recalled = self.dense(inputs, 4 * units), self.dense(units, 4 * units)
        start = self.values(2, units, scale=initial)
        return LSTM(driven.weights, driven.biases, recalled.weights, recalled.biases, *start)

    def layer_norm(self, size):
        return LayerNorm(1 + self.values(size, scale=0.3), self.values(size, scale=0.3))

    def standardize(self, size):
        return Standardize(self.values(size), np.exp(self.values(size)))

    def chain(self, inputs, *layers):
        """Each layer is (width, activation or "GRU" or "LSTM")."""
        built = []
        for width, kind in layers:
            recurrent = {"GRU": self.gru, "LSTM": self.lstm}.get(kind)
            built.append(recurrent(inputs, width) if recurrent else self.dense(inputs, width, kind))
            inputs = width
        return Sequential(built)


@cache
def raptor():
    """The published flight policy, from its authors' package."""
    return codegen.load(distribution("foundation-policy").locate_file("foundation_policy/blob/checkpoint.h5"))


def raptor_shaped():
    return Policy(Seeded().chain(22, (16, "RELU"), (16, "GRU"), (4, "IDENTITY")))


@cache
def with_every_layer():
    """Uses every kernel of each family."""
    seeded = Seeded(1)
    content = Sequential(
        [
            seeded.standardize(5),
            seeded.dense(5, 13, "RELU"),
            seeded.dense(13, 9, "GELU"),
            seeded.gru(9, 7),
            MLP([seeded.dense(7, 11, "FAST_TANH"), seeded.dense(11, 6, "SIGMOID")], seeded.values(6)),
            seeded.gru(6, 4, fast=True, initial=3),
            seeded.dense(4, 70, "RELU"),
            seeded.dense(70, 70),
            seeded.dense(70, 6),
            SampleAndSquash(3),
            TD3Sampling(3),
        ]
    )
    ones = np.ones(6, np.float32)
    return Policy(
        MultiAgent(content, 2),
        observation_clip=Clip(np.full(10, -4, np.float32), np.full(10, 5, np.float32)),
        action_clip=Clip(-0.5 * ones, 0.75 * ones),
        action_scale=Rescale(seeded.values(6), seeded.values(6)),
    )


@cache
def with_imported_layers():
    """Uses every kind of layer that RLtools lacks, beside a GRU."""
    seeded = Seeded(2)
    content = Sequential(
        [
            seeded.lstm(5, 6),
            seeded.chain(6, (13, "ELU"), (9, "LEAKY_RELU"), (8, "SILU"), (9, "GELU_ERF"), (21, "GELU_TANH")),
            seeded.layer_norm(21),
            Activate(21, "ELU", 0.5),
            Clip(np.full(21, -0.25, np.float32), np.full(21, 1.5, np.float32)),
            replace(seeded.dense(21, 7, "ELU"), alpha=1.75),
            replace(seeded.dense(7, 7, "LEAKY_RELU"), alpha=0.6),
            seeded.gru(7, 5),
            Rescale(seeded.values(5), seeded.values(5)),
            seeded.lstm(5, 4, initial=2),
            seeded.dense(4, 3, "SOFTSIGN"),
        ]
    )
    return Policy(MultiAgent(content, 2))


@st.composite
def policies(draw, widest=41):
    seeded, widths = Seeded(draw(st.integers(0, 2**16))), st.integers(1, widest)
    size, layers = draw(widths), []
    for _ in range(draw(st.integers(1, 5))):
        kind = draw(st.sampled_from(_KINDS))
        if kind == "gru":
            layer = seeded.gru(size, draw(widths), draw(st.booleans()), draw(st.sampled_from([0, 0.3, 5])))
        elif kind == "lstm":
            layer = seeded.lstm(size, draw(widths), draw(st.sampled_from([0, 0.3, 5])))
        elif kind == "norm":
            layer = seeded.layer_norm(size)
        elif kind == "activate" and layers:
            layer = Activate(size, draw(st.sampled_from(Activation)))
        elif kind == "standardize":
            layer = seeded.standardize(size)
        elif kind == "squash" and size % 2 == 0:
            layer = SampleAndSquash(size // 2)
        elif kind == "clamp":
            layer = TD3Sampling(size)
        elif kind == "agents" and size % 2 == 0:
            layer = MultiAgent(
                seeded.chain(size // 2, (draw(widths), draw(st.sampled_from(["GRU", "LSTM", "RELU"])))), 2
            )
        else:
            layer = seeded.dense(size, draw(widths), draw(st.sampled_from(Activation)))
        layers.append(layer)
        size = layer.output_size
    actor = Sequential(layers)
    if draw(st.integers(0, 4)) == 0:
        actor = MultiAgent(actor, draw(st.integers(1, 3)))

    def clip(size):
        return Clip(-np.abs(seeded.values(size)), np.abs(seeded.values(size)))

    ends = {
        "observation_clip": clip(actor.input_size),
        "action_clip": clip(actor.output_size),
        "action_scale": Rescale(seeded.values(actor.output_size), seeded.values(actor.output_size)),
    }
    return Policy(actor, **{name: layer for name, layer in ends.items() if draw(st.integers(0, 3)) == 0})


@st.composite
def shapes(draw):
    """Plain stacks with one activation, from narrow to wide."""
    widths = st.integers(1, 40) | st.integers(1, 200)
    activation = draw(st.sampled_from(Activation))
    hidden = [(width, activation) for width in draw(st.lists(widths, min_size=1, max_size=4))]
    recurrent = [(width, "GRU") for width in draw(st.lists(st.integers(1, 70), max_size=1))]
    return Policy(Seeded().chain(draw(widths), *hidden, *recurrent, (draw(st.integers(1, 12)), "IDENTITY")))
