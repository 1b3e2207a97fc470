"""Builds a graph by running a framework's operators once on stand-ins for the observation.

A traced tensor is a complex array. An element's imaginary part numbers a value of the graph, or is 0 for
a constant, which the real part holds. NumPy then slices, joins and overwrites it as the framework would.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codegen import limits
from codegen.errors import CodegenError
from codegen.formats import windows
from codegen.formats.activations import activation_layers
from codegen.formats.windows import Attributes, Shape
from codegen.model import (
    Clip,
    Combine,
    Convolution,
    Dense,
    Graph,
    GraphBuilder,
    Layer,
    Pool,
    Rescale,
    Select,
    Value,
    Window,
)

Tensor = NDArray[Any]


class ShapeError(CodegenError):
    """The sizes do not fit, which another size of observation might mend."""


def is_traced(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "c" and bool(x.imag.any())


def constant(x: ArrayLike) -> Tensor:
    if is_traced(x):
        raise CodegenError("it is only supported on constants, but this value depends on the observation")
    return np.real(np.asarray(x))


class Tracer:
    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        sizes = [math.prod(shape) for shape in shapes]
        if not sizes or min(sizes) < 1:
            raise CodegenError("it has no input, or an empty one")
        limits.require(sum(sizes), limits.WIDTH, "inputs")
        self.builder = GraphBuilder(sum(sizes))
        self._values: list[Value] = []
        self._starts = [1]
        parts = np.split(self.tensor(self.builder.input), np.cumsum(sizes)[:-1])
        self.inputs = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def tensor(self, value: Value) -> Tensor:
        limits.require(value.size, 4 * limits.WIDTH, "values in one tensor")
        limits.require(len(self._values), 8 * limits.LAYERS, "operations")
        self._values.append(value)
        self._starts.append(self._starts[-1] + value.size)
        return 1j * np.arange(*self._starts[-2:])

    def graph(self, action: Tensor) -> Graph:
        if not is_traced(action):
            raise CodegenError("its action does not depend on the observation")
        return self.builder.graph(self.value(action))

    def value(self, x: Tensor) -> Value:
        values = self._joined(x)
        size = sum(value.size for value in values)
        return values[0] if len(values) == 1 else self.builder.add(Select(size, range(size)), *values)

    def apply(self, layer: Layer, *inputs: Tensor) -> Tensor:
        """The layer's flat result."""
        if (size := sum(x.size for x in inputs)) != layer.input_size:
            raise ShapeError(f"it takes {layer.input_size} values, but is given {size}")
        return self.tensor(self.builder.add(layer, *(value for x in inputs for value in self._joined(x))))

    def by_row(self, layer: Layer, x: Tensor) -> Tensor:
        """Along the last axis."""
        if x.shape[-1:] != (layer.input_size,):
            raise ShapeError(f"it takes {layer.input_size} values, but is given {list(x.shape)}")
        rows = [self.apply(layer, row) for row in x.reshape(-1, layer.input_size)]
        return np.reshape(rows, (*x.shape[:-1], layer.output_size))

    def dense(self, x: Tensor, weights: ArrayLike, biases: ArrayLike | None = None) -> Tensor:
        matrix = constant(weights)
        if matrix.ndim != 2 or x.shape[-1:] != matrix.shape[1:]:
            raise ShapeError(f"weights of {list(matrix.shape)} do not fit {list(x.shape)}")
        offsets = np.zeros(len(matrix), np.float32) if biases is None else constant(biases).ravel()
        if (rows := x.size // x.shape[-1]) > 1:
            result = self.apply(Convolution(Dense(matrix, offsets), Window((1, rows, x.shape[-1]))), x)
        else:
            order = self._order(x)
            result = self.apply(Dense(matrix[:, order], offsets), x.ravel()[order])
        return result.reshape(*x.shape[:-1], len(matrix))

    def activate(self, x: Tensor, name: str) -> Tensor:
        for layer in activation_layers(name, x.size):
            x = self.each(partial(copy, layer), x)
        return x

    def clip(self, x: Tensor, low: ArrayLike | None, high: ArrayLike | None) -> Tensor:
        return self.each(Clip, x, -np.inf if low is None else low, np.inf if high is None else high)

    def each(self, build: Callable[..., Layer], x: Tensor, *constants: ArrayLike) -> Tensor:
        """A layer that treats each element alone, built from constants that are spread over the tensor."""
        size, (x, *spread) = x.size, broadcast(x, *map(constant, constants))
        if x.size > size and is_traced(x):  # or an observation of one value would fit any normaliser
            raise ShapeError(f"it takes {x.size} values, but is given {size}")
        order, result = self._order(x), np.empty(x.size, complex)
        layer = build(*(vector.ravel()[order] for vector in spread))
        flat = x.ravel()[order]
        result[order] = self.apply(layer, flat) if is_traced(x) else layer.run(constant(flat))
        return result.reshape(x.shape)

    def arithmetic(self, operation: str, a: ArrayLike, b: ArrayLike) -> Tensor:
        """A sum, difference, product or quotient, of which at least one side is traced."""
        a, b = np.asarray(a), np.asarray(b)
        if not is_traced(b):
            b = constant(b).astype(np.float64)
            if operation == "quotient":
                return self.each(Rescale, a, 1 / b, 0)
            if operation == "product":
                return self.each(Rescale, a, b, 0)
            return self.each(Rescale, a, 1, b if operation == "sum" else -b)
        if operation == "quotient":
            raise CodegenError("it divides by a value that depends on the observation")
        if not is_traced(a):
            return (
                self.each(Rescale, b, -1, a)
                if operation == "difference"
                else self.arithmetic(operation, b, a)
            )
        a, b = broadcast(a, b)
        order, result = self._order(a), np.empty(a.size, complex)
        result[order] = self.apply(Combine(a.size, operation), a.ravel()[order], b.ravel()[order])
        return result.reshape(a.shape)

    def convolve(
        self, x: Tensor, result: Shape, given: Attributes, weights: Tensor, biases: Tensor | None
    ) -> Tensor:
        """Shapes and attributes are as in `windows`."""
        arrays = constant(weights), None if biases is None else constant(biases)
        return self._slide(x, result, lambda: windows.convolution(given, x.shape, result, *arrays))

    def pool(self, x: Tensor, result: Shape, given: Attributes, operator: str) -> Tensor:
        return self._slide(x, result, lambda: windows.pool(operator, given, x.shape, result))

    def reduce(self, operation: str, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
        """The mean or the max."""
        axes = sorted(range(x.ndim)[axis] for axis in axes)
        moved = np.moveaxis(x, axes, range(len(axes)))
        count = math.prod(moved.shape[: len(axes)])
        pooled = self.apply(Pool(operation, Window((1, count, x.size // count), (1, count))), moved)
        result = pooled.reshape(moved.shape[len(axes) :])
        return np.expand_dims(result, tuple(axes)) if keep else result

    def _slide(self, x: Tensor, result: Shape, build: Callable[[], Layer]) -> Tensor:
        if x.ndim not in (3, 4) or len(x) != 1:
            raise ShapeError(f"it takes one image or one sequence, but is given {list(x.shape)}")
        try:
            layer = build()
        except CodegenError as error:
            raise ShapeError(str(error)) from None
        values = np.moveaxis(x, 1, -1)
        for leaf, _ in layer.leaves():
            values = self.apply(leaf, values)
        return np.moveaxis(values.reshape(1, *result[2:], result[1]), -1, 1)

    def _owners(self, ids: Tensor) -> Tensor:
        return np.searchsorted(self._starts, ids, side="right") - 1

    def _order(self, x: Tensor) -> Tensor:
        """The order in which the graph holds a transposed tensor, so that nothing need be moved."""
        ids = x.imag.ravel()
        order = np.argsort(ids)
        is_one_value = len(set(self._owners(ids))) == 1 and (np.diff(ids[order]) == 1).all()
        return order if is_one_value else np.arange(x.size)

    def _joined(self, x: Tensor) -> list[Value]:
        """Values that, end to end, hold the tensor."""
        limits.require(x.size, 4 * limits.WIDTH, "values in one tensor")
        if not x.size:
            raise ShapeError("it takes an empty tensor")
        ids = x.imag.ravel().astype(np.int64)
        owners = self._owners(ids)
        runs = np.split(np.arange(x.size), np.flatnonzero(np.diff(owners)) + 1)
        if ids.all() and len(runs) <= limits.NESTING:
            return [self._picked(ids[run], owners[run]) for run in runs]
        picked = self._picked(ids, owners)
        return [picked if ids.all() else self.builder.add(Rescale(np.ones(x.size), x.real.ravel()), picked)]

    def _picked(self, ids: Tensor, owners: Tensor) -> Value:
        sources: list[int] = np.unique(owners[owners >= 0]).tolist() or [0]
        known = np.concatenate([np.arange(*self._starts[source : source + 2]) for source in sources])
        if len(sources) == 1 and np.array_equal(ids, known):
            return self._values[sources[0]]
        select = Select(len(known), np.where(ids > 0, np.searchsorted(known, ids), -1).tolist())
        return self.builder.add(select, *(self._values[source] for source in sources))


def broadcast(*tensors: ArrayLike) -> tuple[Tensor, ...]:
    try:
        spread = np.broadcast_arrays(*tensors)
    except ValueError:
        raise ShapeError(f"the shapes {[list(np.shape(x)) for x in tensors]} do not fit") from None
    limits.require(spread[0].size, limits.PARAMETERS, "values in one tensor")
    return spread
