import numpy as np

from codegen.model import Activation, Dense
from trainer.arrays import Array
from trainer.mirrors import Mirror
from trainer.nn.slopes import SLOPES
from trainer.nn.trainable import Tape, TrainableLayer


class TrainableDense(TrainableLayer):
    layer: Dense
    learned = ("weights", "biases")

    def forward(self, x: Array, tape: Tape) -> Array:
        weights, activation = self.parameters["weights"], self.layer.activation
        sums = y = np.matmul(weights, x, out=tape["sums", len(weights)])
        sums += self.parameters["biases"]
        if activation is Activation.RELU:
            np.maximum(sums, tape["zeros", len(weights)], out=sums)  # three times as fast as with a scalar
        elif activation is not Activation.IDENTITY:
            y = activation(sums, self.layer.alpha)
        return y

    def backward(self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool) -> Array:
        weights, activation = self.parameters["weights"], self.layer.activation
        outputs, inputs = weights.shape
        if activation is not Activation.IDENTITY:
            dy *= SLOPES[activation](tape["sums", outputs], tape.y, self.layer.alpha)
        if to_parameters:
            self.differentiate("weights", "biases", dy, tape.x, tape)
        if not to_input:
            return dy
        product = np.dot if dy.ndim == 2 else np.matmul  # matmul is slow at sums of one term
        result: Array = product(weights.T, dy, out=tape["dx", inputs])
        return result

    def mirrors(self, before: Mirror, after: Mirror) -> dict[str, Mirror]:
        return {"weights": after.outer(before), "biases": after}
