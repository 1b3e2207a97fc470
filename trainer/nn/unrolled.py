"""A network in a closed loop: each step's input depends on the last output, so both passes go step by step.

NumPy's cost is in its calls. Each layer is one matrix product a step, and whatever does not depend on the
order of the steps is done for all of them at once.
"""

import math

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Activation
from trainer.arrays import Array, Device
from trainer.nn.network import Network
from trainer.nn.slopes import SLOPES
from trainer.nn.trainable import TrainableLayer
from trainer.nn.trainable_dense import TrainableDense
from trainer.nn.trainable_gru import TrainableGRU
from trainer.nn.trainable_standardize import TrainableStandardize


class _Layer:
    """`sums` = `matrix` @ `inputs`, whose last row is 1. Other arrays are [steps, rows, batch]."""

    matrix: Array
    outputs: Array  # a view of the next layer's inputs

    def __init__(self, device: Device, dtype: type, steps: int, batch: int, inputs: int, sums: int) -> None:
        self.inputs = device.zeros(steps + 1, inputs + 1, batch, dtype=dtype)
        self.inputs[:, -1] = 1
        self.sums, self.d_sums = (device.zeros(steps, sums, batch, dtype=dtype) for _ in range(2))

    def matrix_gradient(self) -> Array:
        result: Array = (self.d_sums @ self.inputs[:-1].swapaxes(1, 2)).sum(0)
        return result


class _Dense(_Layer):
    def __init__(
        self, trainable: TrainableDense, device: Device, dtype: type, steps: int, batch: int
    ) -> None:
        super().__init__(device, dtype, steps, batch, trainable.layer.input_size, trainable.layer.output_size)
        self.trainable, self._zeros = trainable, np.zeros_like(self.sums[0])
        (self.matrix,) = trainable.matrices

    def forward(self, step: int) -> None:
        layer, sums = self.trainable.layer, np.dot(self.matrix, self.inputs[step], out=self.sums[step])
        if layer.activation is Activation.RELU:
            np.maximum(sums, self._zeros, out=self.outputs[step])
        else:
            self.outputs[step] = layer.activation(sums, layer.alpha)

    def turn(self) -> None:
        layer = self.trainable.layer
        self.d_sums[:] = SLOPES[layer.activation](self.sums, self.outputs, layer.alpha)
        self._back = self.matrix[:, :-1].T.copy()

    def backward(self, step: int, dy: Array) -> Array:
        d_sums = self.d_sums[step]
        d_sums *= dy
        result: Array = np.dot(self._back, d_sums)
        return result

    def finish(self) -> None:
        self.trainable.gradients[0][:] = self.matrix_gradient()


class _GRU(_Layer):
    """The inputs are x, then the memory. The sums are half of the reset gate's and of the update gate's,
    then the candidate's share from the memory, then its share from x. A sigmoid is (1 + tanh(x / 2)) / 2."""

    def __init__(self, trainable: TrainableGRU, device: Device, dtype: type, steps: int, batch: int) -> None:
        size = trainable.layer.output_size
        super().__init__(device, dtype, steps, batch, trainable.layer.input_size + size, 4 * size)
        self.trainable, self.memories = trainable, self.inputs[:, -size - 1 : -1]
        self.matrix = device.zeros(4 * size, self.inputs.shape[1], dtype=dtype)
        self._gates = device.zeros(steps, 2, size, batch, dtype=dtype)
        self._candidates = np.zeros_like(self._gates[:, 0])
        self._blocks, self._d_blocks = (a.reshape(steps, 4, size, batch) for a in (self.sums, self.d_sums))
        rows = np.arange(4 * size).reshape(4, size)
        driven, recalled = (device.put(rows[blocks].ravel(), np.intp) for blocks in ([0, 1, 3], [0, 1, 2]))
        self._places = {
            "weights_input": (driven, slice(-size - 1)),
            "weights_hidden": (recalled, slice(-size - 1, -1)),
            "biases_input": (driven, slice(-1, None)),
            "biases_hidden": (recalled, slice(-1, None)),
        }
        self._halves = device.put(np.repeat([0.5, 0.5, 1, 1], size)[:, None], dtype)

    def begin(self) -> None:
        self.matrix[:] = 0
        for name, place in self._places.items():
            self.matrix[place] += self._halves[place[0]] * self.trainable.parameters[name]

    def forward(self, step: int) -> None:
        np.dot(self.matrix, self.inputs[step], out=self.sums[step])
        sums, gates, tanh = self._blocks[step], self._gates[step], self.trainable.layer.activation
        np.multiply(tanh(sums[:2]), 0.5, out=gates)
        gates += 0.5
        sums[3] += gates[0] * sums[2]
        candidate = self._candidates[step] = tanh(sums[3])
        change = self.memories[step] - candidate
        change *= gates[1]
        output = self.outputs[step]
        np.add(candidate, change, out=output)
        self.memories[step + 1] = output

    def turn(self) -> None:
        slope, sums, slopes = SLOPES[self.trainable.layer.activation], self._blocks, self._d_blocks
        reset, update = self._gates[:, 0], self._gates[:, 1]
        np.multiply(slope(sums[:, :2], 2 * self._gates - 1, None), 0.5, out=slopes[:, :2])
        np.multiply(1 - update, slope(sums[:, 3], self._candidates, None), out=slopes[:, 3])
        np.multiply(slopes[:, 3], reset, out=slopes[:, 2])
        slopes[:, 0] *= slopes[:, 3] * sums[:, 2]
        slopes[:, 1] *= self.memories[:-1] - self._candidates
        self._back, self._d_memory = self.matrix[:, :-1].T.copy(), np.zeros_like(self.memories[0])

    def backward(self, step: int, dy: Array) -> Array:
        size = len(dy)
        dy = dy + self._d_memory
        self._d_blocks[step] *= dy
        d_inputs: Array = np.dot(self._back, self.d_sums[step])
        dy *= self._gates[step, 1]
        np.add(dy, d_inputs[-size:], out=self._d_memory)
        return d_inputs[:-size]

    def finish(self) -> None:
        gradient, views = (
            self.matrix_gradient() * self._halves,
            self.trainable.named(self.trainable.gradients),
        )
        for name, place in self._places.items():
            views[name][:] = gradient[place]


class Unrolled:
    """Call `begin`, `forward` for each step, `turn`, `backward` for each step from the last, and `finish`.

    The gradient stops at the first step, so the memory that an episode starts with is not learned.
    """

    def __init__(self, network: Network, steps: int, batch: int) -> None:
        self._network, first = network, network.trainables[0]
        self._scaling = first if isinstance(first, TrainableStandardize) else None
        trainables = network.trainables[1:] if self._scaling else network.trainables
        sizes = network.device, network.parameters.dtype.type, steps, batch
        self._layers = [_unrolled(trainable, *sizes) for trainable in trainables]
        self._recurrent = [layer for layer in self._layers if isinstance(layer, _GRU)]
        self.outputs = network.device.zeros(steps, trainables[-1].layer.output_size, batch, dtype=sizes[1])
        inputs = [layer.inputs[:-1, : layer.trainable.layer.input_size] for layer in self._layers]
        self._inputs = inputs[0]
        for layer, outputs in zip(self._layers, [*inputs[1:], self.outputs], strict=True):
            layer.outputs = outputs

    def begin(self, memory: Array) -> None:
        for layer in self._recurrent:
            layer.begin()
            layer.memories[0], memory = np.split(memory, [layer.trainable.memory_size])

    def forward(self, step: int, x: Array) -> Array:
        if self._scaling:
            centred, scaled = x - self._scaling.mean, self._inputs[step]
            np.multiply(centred, self._scaling.precision, out=scaled)
        else:
            self._inputs[step] = x
        for layer in self._layers:
            layer.forward(step)
        result: Array = self.outputs[step]
        return result

    def turn(self, memory: Array) -> None:
        """Writes the memory that the last step left."""
        for layer in self._layers:
            layer.turn()
        if self._recurrent:
            np.concatenate([layer.memories[-1] for layer in self._recurrent], out=memory)

    def backward(self, step: int, dy: Array) -> Array:
        for layer in reversed(self._layers):
            dy = layer.backward(step, dy)
        return dy * self._scaling.precision if self._scaling else dy

    def finish(self, most: float = math.inf) -> None:
        """Adds to the network's gradient. No sequence's share may be over `most` times the median one."""
        if most < math.inf:
            sizes = np.nan_to_num(np.abs(self._layers[-1].d_sums).sum((0, 1)), nan=np.inf, posinf=np.inf)
            limit = most * np.median(sizes) + 1e-30
            shares = limit / np.maximum(sizes, limit)
            for layer in self._layers:
                layer.d_sums *= shares
                layer.d_sums[..., shares == 0] = layer.inputs[..., :-1, shares == 0] = 0
        for layer in self._layers:
            layer.finish()
        self._network.add_layer_gradients()


def _unrolled(
    trainable: TrainableLayer, device: Device, dtype: type, steps: int, batch: int
) -> _Dense | _GRU:
    if trainable.agents == 1 and isinstance(trainable, TrainableDense):
        return _Dense(trainable, device, dtype, steps, batch)
    if trainable.agents == 1 and isinstance(trainable, TrainableGRU):
        return _GRU(trainable, device, dtype, steps, batch)
    raise CodegenError(f"bptt cannot train the layer '{trainable.layer}' there; use `algorithm='ppo'`")
