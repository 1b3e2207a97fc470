from functools import partial

import numpy as np

from codegen.model import Activation, Dense
from trainer.arrays import Array
from trainer.mirrors import Mirror
from trainer.nn.slopes import SLOPES
from trainer.nn.trainable import Call, Tape, TrainableLayer, matrix_gradient, matrix_mirror, product


class TrainableDense(TrainableLayer):
    layer: Dense
    learned = (("weights", "biases"),)

    def forward(self, tape: Tape) -> list[Call]:
        layer, y = self.layer, tape.y
        tape.take_inputs(layer.input_size)
        multiply = partial(product, self.matrices[0], tape.inputs)
        if layer.activation is Activation.IDENTITY:
            return [multiply(y)]
        if layer.activation is Activation.RELU:
            return [multiply(y), partial(np.maximum, y, tape.table(), out=y)]
        (sums,) = tape.kept = [tape.zeros()]
        return [multiply(sums), lambda: np.copyto(y, layer.activation(sums, layer.alpha))]

    def backward(
        self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool
    ) -> tuple[list[Call], Array]:
        calls = self._through_activation(dy, tape)
        if to_parameters:
            calls.append(matrix_gradient(dy, tape.inputs, self.gradients[0]))
        if not to_input:
            return calls, dy
        d_inputs = tape.zeros(self.layer.input_size + 1)  # by the whole matrix, since a part would be copied
        return [*calls, product(self.matrices[0].T, dy, d_inputs)], d_inputs[..., :-1, :]

    def _through_activation(self, dy: Array, tape: Tape) -> list[Call]:
        layer, y = self.layer, tape.y
        if layer.activation is Activation.IDENTITY:
            return []
        if layer.activation is Activation.RELU:
            # Read as integers, the bits give a slope of 0 or 1, and take it, in half the time of a mask.
            bits = f"u{y.dtype.itemsize}"
            ones, slopes, d_bits = tape.table().view(bits), tape.zeros().view(bits), dy.view(bits)
            ones[:] = 1
            return [
                partial(np.minimum, y.view(bits), ones, out=slopes),
                partial(np.multiply, d_bits, slopes, d_bits),
            ]
        slope, (sums,) = SLOPES[layer.activation], tape.kept
        return [lambda: np.multiply(dy, slope(sums, y, layer.alpha), dy)]

    def mirrors(self, before: Mirror, after: Mirror) -> list[Mirror]:
        return [matrix_mirror(after, before)]
