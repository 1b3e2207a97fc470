"""The maths that the frameworks share, on traced tensors."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from codegen.errors import CodegenError
from codegen.formats.activations import activation_layers
from codegen.formats.tracing import windows
from codegen.formats.tracing.formulas import Formula
from codegen.formats.tracing.tape import ShapeError, Tape, Tensor, broadcast, constant, is_traced
from codegen.formats.tracing.windows import Attributes, Shape
from codegen.model import (
    Activate,
    Activation,
    Argmax,
    Clip,
    Combine,
    Convolution,
    Dense,
    Layer,
    LayerNorm,
    Pool,
    Rescale,
    Softmax,
    Window,
)
from codegen.model.activations import erf

# These have no kernel. They may be part of a layer that is spelt out, or scale noise that is taken as zero.
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "exp": np.exp,
    "log": np.log,
    "erf": erf,
    "softplus": lambda x: np.logaddexp(x, 0),
}


class Tracer(Tape):
    def add(self, a: ArrayLike, b: ArrayLike) -> Tensor:
        return self._arithmetic("sum", a, b)

    def subtract(self, a: ArrayLike, b: ArrayLike) -> Tensor:
        return self._arithmetic("difference", a, b)

    def multiply(self, a: ArrayLike, b: ArrayLike) -> Tensor:
        if not (np.any(a) and np.any(b)):  # then the other side needs no kernel
            return np.zeros(broadcast(a, b)[0].shape, complex)
        return self._arithmetic("product", a, b)

    def divide(self, a: ArrayLike, b: ArrayLike) -> Tensor:
        if is_traced(b):
            return self.multiply(a, self.function("reciprocal", np.asarray(b)))
        if not np.all(b):
            raise CodegenError(f"it divides value {np.argmin(constant(b) != 0)} by zero")
        return self.multiply(a, 1 / constant(b).astype(np.float64))

    def power(self, x: Tensor, exponent: ArrayLike) -> Tensor:
        if np.ptp(exponents := constant(exponent)):
            raise CodegenError("only one exponent for all values is supported")
        if (number := float(exponents.flat[0])) in (2, 3):
            return self.multiply(x, x if number == 2 else self.multiply(x, x))
        return self.each(lambda: Formula(x.size, x.size, lambda values: values**number), x)

    def function(self, name: str, x: Tensor) -> Tensor:
        return self.each(lambda: Formula(x.size, x.size, FUNCTIONS[name]), x)

    def clip(self, x: Tensor, low: ArrayLike | None = None, high: ArrayLike | None = None) -> Tensor:
        return self.each(Clip, x, -np.inf if low is None else low, np.inf if high is None else high)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        if is_traced(a) and is_traced(b):
            return self.reduce("max", np.stack(broadcast(a, b)), [0])
        return self.clip(b, a) if is_traced(b) else self.clip(a, b)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        if is_traced(a) and is_traced(b):
            return self.negate(self.maximum(self.negate(a), self.negate(b)))
        return self.clip(b, None, a) if is_traced(b) else self.clip(a, None, b)

    def negate(self, x: Tensor) -> Tensor:
        return self.multiply(x, -1)

    def absolute(self, x: Tensor) -> Tensor:
        return self.maximum(x, self.negate(x))

    def activate(self, name: str, x: Tensor) -> Tensor:
        """By PyTorch's name."""
        match name:
            case "hardsigmoid":
                return self.clip(self.add(self.multiply(x, 1 / 6), 0.5), 0, 1)
            case "hardswish":
                return self.multiply(x, self.activate("hardsigmoid", x))
            case "mish":  # tanh(softplus(x)) is 1 - 2 softsign(sigmoid(-x)²)
                squared = self.power(self.activate("sigmoid", self.negate(x)), 2)
                return self.multiply(
                    x, self.subtract(1, self.multiply(self.activate("softsign", squared), 2))
                )
        for layer in activation_layers(name, x.size):
            x = self.each(partial(copy, layer), x)
        return x

    def elu(self, x: Tensor, alpha: float = 1) -> Tensor:
        return self.each(lambda: Activate(x.size, Activation.ELU, alpha), x)

    def leaky_relu(self, x: Tensor, slopes: ArrayLike = 0.01) -> Tensor:
        if (slopes := constant(slopes)).size == 1 and 0 <= (slope := slopes.item()) < 1:
            return self.each(lambda: Activate(x.size, Activation.LEAKY_RELU, slope), x)
        return self.add(self.multiply(self.activate("relu", x), 1 - slopes), self.multiply(x, slopes))

    def dense(self, x: Tensor, weights: ArrayLike, biases: ArrayLike | None = None) -> Tensor:
        matrix = constant(weights)
        if matrix.ndim != 2 or x.shape[-1:] != matrix.shape[1:] or not x.size:
            raise ShapeError(f"weights of {list(matrix.shape)} do not fit {list(x.shape)}")
        offsets = np.zeros(len(matrix), np.float32) if biases is None else constant(biases).ravel()
        if (rows := x.size // x.shape[-1]) > 1:
            result = self.apply(Convolution(Dense(matrix, offsets), Window((1, rows, x.shape[-1]))), x)
        else:
            order = self.stored_order(x)
            result = self.apply(Dense(matrix[:, order], offsets), x.ravel()[order])
        return result.reshape(*x.shape[:-1], len(matrix))

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if b.ndim == 1:
            return self.matmul(a, b[:, None]).squeeze(-1)
        if b.ndim == 2 and not is_traced(b):
            return self.dense(a, b.T)
        if a.ndim == 2 and not is_traced(a):
            return self.dense(b.mT, a).mT
        if a.ndim == 1 or a.shape[-1] != b.shape[-2]:
            raise ShapeError(f"the matrices {list(a.shape)} and {list(b.shape)} do not fit")
        return self.reduce("sum", self.multiply(a[..., None, :], b.mT[..., None, :, :]), [-1])

    def reduce(self, operation: str, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
        """The mean, max, sum, length or logsumexp. No axes stand for all."""
        axes = sorted({range(x.ndim)[axis] for axis in axes} or range(x.ndim))
        if not x.size:
            raise ShapeError("it takes an empty tensor")
        count = math.prod(x.shape[axis] for axis in axes)
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, count)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        return self._of_rows(operation, rows).reshape(shape)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return self.along(axis, Softmax(x.shape[axis]), x)

    def log_softmax(self, x: Tensor, axis: int) -> Tensor:
        return self.subtract(x, self.reduce("logsumexp", x, [axis], keep=True))

    def argmax(self, x: Tensor, axis: int, keep: bool = False) -> Tensor:
        index = self.along(axis, Argmax(x.shape[axis]), x)
        return index if keep else index.squeeze(axis)

    def is_index(self, x: Tensor) -> bool:
        nodes = map(self.nodes.get, self.sources(x))
        return all(node and isinstance(node.layer, Argmax) for node in nodes)

    def layer_norm(
        self, x: Tensor, axis: int, epsilon: float, scale: Tensor | None = None, offset: Tensor | None = None
    ) -> Tensor:
        """Over this axis and all later ones."""
        rows, shape = x.reshape(*x.shape[:axis], -1), x.shape[axis:]
        given = 1 if scale is None else scale, 0 if offset is None else offset
        *vectors, _ = (constant(each).ravel() for each in broadcast(*given, np.zeros(shape)))
        return self.along(-1, LayerNorm(vectors[0], vectors[1], epsilon), rows).reshape(x.shape)

    def rms_norm(self, x: Tensor, axis: int, epsilon: float, scale: Tensor | None) -> Tensor:
        power = self.reduce("mean", self.power(x, 2), range(x.ndim)[axis:], keep=True)
        normalised = self.multiply(x, self.function("rsqrt", self.add(power, epsilon)))
        return normalised if scale is None else self.multiply(normalised, scale)

    def by_channel(self, x: Tensor, scale: ArrayLike | None, offset: ArrayLike | None) -> Tensor:
        """The channels are the second axis."""
        given = 1 if scale is None else scale, 0 if offset is None else offset
        if any(np.shape(each) not in ((), x.shape[1:2]) for each in given):
            raise ShapeError(f"its weights do not fit the channels of {list(x.shape)}")
        return self.each(Rescale, x.swapaxes(1, -1), *given).swapaxes(1, -1)

    def batch_norm(self, x: Tensor, epsilon: float, *parameters: Tensor | None) -> Tensor:
        """The parameters are the scale, the offset, the mean and the variance."""
        given = zip(parameters, (1, 0, 0, 1), strict=True)
        scale, offset, mean, variance = broadcast(
            *(usual if p is None else constant(p) for p, usual in given)
        )
        factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
        return self.by_channel(x, factor, offset - mean * factor)

    def convolve(
        self, x: Tensor, result: Shape, given: Attributes, weights: Tensor, biases: Tensor | None = None
    ) -> Tensor:
        """Shapes and attributes are as in `windows`."""
        arrays = constant(weights), None if biases is None else constant(biases)
        return self._slide(x, result, lambda: windows.convolution(given, x.shape, result, *arrays))

    def pool(self, operation: str, x: Tensor, result: Shape, given: Attributes) -> Tensor:
        return self._slide(x, result, lambda: windows.pool(operation, given, x.shape, result))

    def _arithmetic(self, operation: str, first: ArrayLike, second: ArrayLike) -> Tensor:
        a, b = np.asarray(first), np.asarray(second)
        if is_traced(a) and is_traced(b):
            wider = int(b.size > a.size)
            both = broadcast(a, b)
            return self.in_order(self.stored_order(both[wider]), Combine(both[0].size, operation), *both)
        x, number = (b, constant(a)) if is_traced(b) else (a, constant(b))
        if operation == "difference":
            return self.each(Rescale, x, -1, number) if x is b else self.each(Rescale, x, 1, -1.0 * number)
        return self.each(Rescale, x, *((1, number) if operation == "sum" else (number, 0)))

    def _of_rows(self, operation: str, rows: Tensor) -> Tensor:
        kept, count = rows.shape
        match operation:
            case "sum":
                return self.multiply(self._of_rows("mean", rows), count)
            case "length":
                return self.function("sqrt", self._of_rows("sum", self.power(rows, 2)))
            case "logsumexp":
                return self.along(
                    -1, Formula(count, 1, partial(np.logaddexp.reduce, axis=-1, keepdims=True)), rows
                )
        if (np.diff(rows.imag.ravel()) < 0).any():  # then the rows lie side by side, as channels do
            return self.apply(Pool(operation, Window((1, count, kept), (1, count))), rows.T)
        return self.apply(Pool(operation, Window((kept, count, 1), (1, count))), rows)

    def _slide(self, x: Tensor, result: Shape, build: Callable[[], Layer]) -> Tensor:
        if x.ndim < 3:
            raise ShapeError(f"it takes images or sequences, but is given {list(x.shape)}")
        try:
            layer = build()
        except CodegenError as error:
            raise ShapeError(str(error)) from None
        images = np.moveaxis(x, 1, -1).reshape(len(x), -1)
        for leaf, _ in layer.leaves():
            images = self.along(-1, leaf, images)
        return np.moveaxis(images.reshape(len(x), *result[2:], result[1]), -1, 1).copy()
