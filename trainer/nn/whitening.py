"""Steps for dense layers, as if their inputs were uncorrelated.

A layer's inputs, ReLUs above all, vary along a few directions far more than along the rest. Adam scales each
weight alone, so it is slow to fit those others. A critic whose steps are whitened needs fewer samples.
"""

import math

import numpy as np

from trainer.arrays import Array, side_by_side
from trainer.nn.network import Network
from trainer.nn.trainable_dense import TrainableDense

_DAMPING = 0.1  # in mean eigenvalues
_MOST_INPUTS = 256  # past this, the eigenvectors would cost more than they gain


class _Whitener:
    """Of one layer. Its bias counts as the weight of one more input, which is 1."""

    saved = ("products", "matrix")

    def __init__(self, network: Network, trainable: TrainableDense, change: Array) -> None:
        self.trainable, self.change = trainable, change
        self.products, self.matrix = network.device.zeros(2, change.shape[1], change.shape[1])

    def refresh(self, inputs: Array) -> None:
        inputs = side_by_side(inputs)
        products = self.products / 2 + inputs @ inputs.T
        self.products[:] = np.where(np.isfinite(products), products, 0)  # divergence is reported elsewhere
        values, vectors = np.linalg.eigh(self.products)
        self.matrix[:] = (vectors / np.sqrt(values * (len(values) / values.sum()) + _DAMPING)) @ vectors.T


class Whitening:
    saved = ("layers", "calls")

    def __init__(self, network: Network) -> None:
        self.network, self.calls = network, 0
        self.layers = [
            _Whitener(network, trainable, matrices[0])
            for trainable, matrices in network.matrices(network.gradient).items()
            if isinstance(trainable, TrainableDense) and trainable.layer.input_size <= _MOST_INPUTS
        ]

    def apply(self) -> None:
        """To the gradient. It heeds the last `forward`'s inputs ever more rarely, as they settle."""
        if self.calls == 4 * math.isqrt(self.calls // 4) ** 2:
            for layer in self.layers:
                layer.refresh(self.network.passes.tapes[layer.trainable].inputs)
        self.calls += 1
        for layer in self.layers:
            layer.change[...] = layer.change.dot(layer.matrix)
