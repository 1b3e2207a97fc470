import numpy as np

from codegen.model import Activation, Dense
from trainer.arrays import Array
from trainer.mirrors import Mirror
from trainer.nn.slopes import SLOPES
from trainer.nn.stage import Stage, Tape


class DenseStage(Stage):
    layer: Dense
    learned = ("weights", "biases")

    def forward(self, x: Array, tape: Tape) -> Array:
        weights, activation = self.parameters["weights"], self.layer.activation
        sums = y = np.matmul(weights, x, out=tape("sums", (*x.shape[:-2], len(weights), x.shape[-1])))
        sums += self.parameters["biases"]
        if activation is Activation.RELU:
            np.maximum(sums, tape("zeros", sums.shape), out=sums)  # three times as fast as with a scalar
        elif activation is not Activation.IDENTITY:
            y = activation(sums, self.layer.alpha)
        return y

    def backward(self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool) -> Array:
        if self.layer.activation is not Activation.IDENTITY:
            dy *= SLOPES[self.layer.activation](tape("sums", dy.shape), tape.y, self.layer.alpha)
        if to_parameters:
            self.differentiate("weights", "biases", dy, tape.x, tape)
        if not to_input:
            return dy
        product = np.multiply if dy.shape[-2] == 1 else np.matmul  # matmul is slow at sums of one term
        result: Array = product(self.parameters["weights"].T, dy, out=tape("dx", tape.x.shape))
        return result

    def mirrors(self, before: Mirror, after: Mirror) -> dict[str, Mirror]:
        return {"weights": after.outer(before), "biases": after}
