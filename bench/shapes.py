"""Seeded policies of the shapes that the benchmarks use."""

import numpy as np

from codegen.model import GRU, Activation, Dense, Example, Layer, Policy, Sequential, Standardize
from codegen.model.arrays import Floats

SHAPES = {
    "relu64": "13 64:RELU 64:RELU 4:IDENTITY",
    "l2f": "146 64:FAST_TANH 64:FAST_TANH 4:FAST_TANH",
    "tanh32": "18 32:TANH 32:TANH 4:IDENTITY",
    "gru16": "22 16:RELU 16:GRU 4:IDENTITY",
    "hover": "22 22:STANDARDIZE 128:RELU 4:IDENTITY",
    "tiny": "3 8:RELU 1:IDENTITY",
    "small": "7 16:RELU 16:RELU 3:IDENTITY",
    "relu32": "12 32:RELU 32:RELU 4:IDENTITY",
    "odd": "17 37:RELU 23:RELU 5:IDENTITY",
    "odd_fast": "11 29:FAST_TANH 31:FAST_TANH 3:FAST_TANH",
    "odd_gru": "9 13:TANH 11:GRU 3:IDENTITY",
    "deep": "16 24:RELU 24:RELU 24:RELU 24:RELU 24:RELU 24:RELU 4:IDENTITY",
    "shallow": "4 256:RELU 2:IDENTITY",
    "gru64": "30 64:RELU 64:GRU 4:IDENTITY",
    "wide": "48 128:RELU 128:RELU 12:IDENTITY",
    "elu": "48 128:ELU 128:ELU 128:ELU 12:IDENTITY",
    "wider": "48 256:RELU 256:RELU 12:IDENTITY",
    "walker": "48 512:ELU 256:ELU 128:ELU 12:IDENTITY",
}


def make(shape: str) -> Policy:
    """From the input size, then each layer as WIDTH:ACTIVATION, WIDTH:GRU or WIDTH:STANDARDIZE."""
    rng = np.random.default_rng(0)

    def draw(*size: int) -> Floats:
        return (rng.normal(size=size) / np.sqrt(size[1] if len(size) == 2 else 25)).astype(np.float32)

    first, *rest = shape.split()
    layers: list[Layer] = []
    for text, kind in (part.split(":") for part in rest):
        width, inputs = int(text), layers[-1].output_size if layers else int(first)
        if kind == "GRU":
            rows = 3 * width
            layers.append(GRU(draw(rows, inputs), draw(rows), draw(rows, width), draw(rows), draw(width)))
        elif kind == "STANDARDIZE":
            layers.append(Standardize(draw(width), 1 + draw(width)))
        else:
            layers.append(Dense(draw(width, inputs), draw(width), Activation(kind)))
    actor, observations = Sequential(layers), rng.normal(size=(24, 1, int(first))).astype(np.float32)
    return Policy(actor, Example(observations, actor.run(observations).astype(np.float32)))
