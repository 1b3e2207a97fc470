import numpy as np

from codegen.model import Activation, Dense
from trainer.arrays import Array, Device
from trainer.mirrors import Mirror
from trainer.nn.slopes import SLOPES
from trainer.nn.trainable import Tape, TrainableLayer, differentiate, matrix_mirror


class TrainableDense(TrainableLayer):
    layer: Dense
    learned = (("weights", "biases"),)

    def __init__(self, layer: Dense, agents: int, device: Device, dtype: type) -> None:
        super().__init__(layer, agents, device, dtype)
        self._is_linear = layer.activation is Activation.IDENTITY
        self._rectifies = layer.activation is Activation.RELU
        self._size = layer.output_size

    def forward(self, x: Array, tape: Tape) -> None:
        if x is not tape.x:
            tape.x[...] = x
        y, sums = tape.y, _multiply(self.matrices[0], tape.inputs, self._sums(tape))
        if self._rectifies:
            np.maximum(y, tape["zeros", self._size], out=y)  # four times as fast as with a scalar
        elif not self._is_linear:
            y[...] = self.layer.activation(sums, self.layer.alpha)

    def backward(self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool) -> Array:
        if not self._is_linear:
            dy *= SLOPES[self.layer.activation](self._sums(tape), tape.y, self.layer.alpha)
        if to_parameters:
            differentiate(self.gradients[0], dy, tape.inputs)
        if not to_input:
            return dy
        matrix = self.matrices[0]  # whole, since a part of it would be copied
        return _multiply(matrix.T, dy, tape["d_inputs", matrix.shape[1]])[..., :-1, :]

    def mirrors(self, before: Mirror, after: Mirror) -> list[Mirror]:
        return [matrix_mirror(after, before)]

    def _sums(self, tape: Tape) -> Array:
        return tape.y if self._is_linear or self._rectifies else tape["sums", self._size]


def _multiply(matrix: Array, x: Array, out: Array) -> Array:
    result: Array = matrix.dot(x, out) if x.ndim == 2 else np.matmul(matrix, x, out=out)
    return result
