"""A network's passes over inputs of one shape, as lists of NumPy calls that are bound to their buffers.

A small layer's sums take less time than Python takes to find and slice its arrays, so that is done once.
"""

import math
from functools import partial

import numpy as np

from codegen.errors import CodegenError
from trainer.arrays import Array, Device
from trainer.nn.trainable import Call, Tape, TrainableLayer


class Passes:
    def __init__(
        self, trainables: list[TrainableLayer], device: Device, dtype: type, shape: tuple[int, ...]
    ) -> None:
        """Each agent's slice gets an axis, which matrix products pass over."""
        inputs = trainables[0].agents * trainables[0].layer.input_size
        if len(shape) not in (2, 3) or shape[-2] != inputs:
            raise CodegenError(f"the input is {list(shape)}, not [steps, {inputs}, batch]")
        steps = math.prod(shape[:-2])
        time = [steps] if steps > 1 or any(trainable.memory_size for trainable in trainables) else []

        self.tapes: dict[TrainableLayer, Tape] = {}
        self._forward: list[Call] = []
        following: Tape | None = None
        for trainable in reversed(trainables):
            agents = [trainable.agents] if trainable.agents > 1 else []
            tape = Tape(device, dtype, (*time, *agents, trainable.layer.output_size, shape[-1]), following)
            if following is None:
                self._y = tape.y.reshape(*shape[:-2], -1, shape[-1])
            elif tape.y is not following.x:
                self._forward.insert(0, partial(np.copyto, following.x, tape.y.reshape(following.x.shape)))
            self._forward[:0] = trainable.forward(tape)
            self.tapes, following = {trainable: tape} | self.tapes, tape
        self._x, self._shape = tape.x, shape
        self._backward: dict[tuple[bool, bool], tuple[Array, list[Call], Array]] = {}

    def forward(self, x: Array) -> Array:
        self._x[...] = x if self._x.shape == self._shape else x.reshape(self._x.shape)
        for call in self._forward:
            call()
        return self._y.copy()

    def backward(self, dy: Array, to_input: bool, to_parameters: bool) -> Array | None:
        if (to_input, to_parameters) not in self._backward:
            self._backward[to_input, to_parameters] = self._bind_backward(to_input, to_parameters)
        first, calls, dx = self._backward[to_input, to_parameters]
        if dy.shape != first.shape:
            raise CodegenError(f"the gradient is {list(dy.shape)}, but the output was {list(first.shape)}")
        first[...] = dy
        for call in calls:
            call()
        return dx.reshape(self._shape).copy() if to_input else None

    def _bind_backward(self, to_input: bool, to_parameters: bool) -> tuple[Array, list[Call], Array]:
        calls: list[Call] = []
        first = dy = np.zeros_like(self._y)
        remaining = list(self.tapes)
        while remaining and (to_input or any(each.learned for each in remaining)):
            trainable = remaining.pop()
            tape, goes_on = self.tapes[trainable], to_input or any(each.learned for each in remaining)
            if dy.shape != tape.y.shape:
                regrouped = tape.zeros()
                calls.append(partial(np.copyto, regrouped.reshape(dy.shape), dy))
                dy = regrouped
            own, dy = trainable.backward(dy, tape, goes_on, to_parameters)
            calls += own
        return first, calls, dy
