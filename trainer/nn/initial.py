"""New layers, with seeded weights."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from codegen.model import GRU, MLP, Activation, Dense, Standardize


def dense(
    rng: np.random.Generator, inputs: int, outputs: int, activation: str = "IDENTITY", gain: float = 1.0
) -> Dense:
    weights = rng.normal(0, gain / np.sqrt(inputs), (outputs, inputs))
    return Dense(weights, np.zeros(outputs), Activation.named(activation))


def gru(rng: np.random.Generator, inputs: int, size: int, *, fast: bool = False) -> GRU:
    driven, recalled = dense(rng, inputs, 3 * size), dense(rng, size, 3 * size, gain=0.5)
    return GRU(driven.weights, driven.biases, recalled.weights, recalled.biases, np.zeros(size), fast)


def mlp(
    rng: np.random.Generator,
    widths: Sequence[int],
    activation: str = "RELU",
    *,
    output_gain: float = 1.0,
    std: float | None = None,
) -> MLP:
    """`widths` runs from the input to the output. With `std`, the MLP also learns a `log_std`."""
    hidden = [dense(rng, inputs, outputs, activation) for inputs, outputs in pairwise(widths[:-1])]
    log_std = None if std is None else np.full(widths[-1], np.log(std))
    return MLP([*hidden, dense(rng, widths[-2], widths[-1], gain=output_gain)], log_std)


def standardize(size: int) -> Standardize:
    return Standardize(np.zeros(size), np.ones(size))
