"""Steps for dense layers, as if their inputs were uncorrelated.

A layer's inputs, ReLUs above all, vary along a few directions far more than along the rest. Adam scales each
weight alone, so it is slow to fit those others. A critic whose steps are whitened needs fewer samples.
"""

import math

import numpy as np

from trainer.arrays import Array
from trainer.nn.network import Network
from trainer.nn.trainable import Tape
from trainer.nn.trainable_dense import TrainableDense

_DAMPING = 0.1  # in mean eigenvalues
_MOST_INPUTS = 256  # past this, the eigenvectors would cost more than they gain


class _Whitener:
    """Of one layer. Its bias counts as the weight of one more input, which is 1."""

    saved = ("products", "matrix")

    def __init__(self, network: Network, tape: Tape, first: int, outputs: int, inputs: int) -> None:
        weights, biases = np.split(first + np.arange(outputs * (inputs + 1)), [outputs * inputs])
        self.places = network.device.put(np.column_stack([weights.reshape(outputs, inputs), biases]), np.intp)
        self.products, self.matrix = network.device.zeros(2, inputs + 1, inputs + 1)
        self._tape = tape

    def refresh(self) -> None:
        inputs = self._tape.x.swapaxes(0, -2).reshape(len(self.products) - 1, -1)
        inputs = np.concatenate([inputs, np.ones_like(inputs[:1])])
        self.products[:] = np.nan_to_num(self.products / 2 + inputs @ inputs.T, posinf=0, neginf=0)
        values, vectors = np.linalg.eigh(self.products)
        self.matrix[:] = (vectors / np.sqrt(values / values.mean() + _DAMPING)) @ vectors.T


class Whitening:
    saved = ("layers", "calls")

    def __init__(self, network: Network) -> None:
        self.network, self.calls = network, 0
        self.layers: list[_Whitener] = []
        first = 0
        for trainable, tape in network.taped:
            if isinstance(trainable, TrainableDense) and trainable.layer.input_size <= _MOST_INPUTS:
                self.layers.append(_Whitener(network, tape, first, *trainable.layer.weights.shape))
            first += sum(array.size for array in trainable.parameters.values())

    def apply(self, change: Array) -> None:
        """In place, by the inputs of the last `forward`. It heeds them ever more rarely, as they settle."""
        is_due = self.calls == 4 * math.isqrt(self.calls // 4) ** 2
        self.calls += 1
        for layer in self.layers:
            if is_due:
                layer.refresh()
            change[layer.places] = np.dot(change[layer.places], layer.matrix)
