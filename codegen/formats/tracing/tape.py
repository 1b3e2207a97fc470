"""Records layers as they are applied to traced tensors.

A traced tensor is a complex array. An element's imaginary part numbers an element of a recorded value, or is
0 for a constant, which the real part holds. NumPy then slices, joins and overwrites it as a framework would.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codegen import limits
from codegen.errors import CodegenError, at
from codegen.model import GRU, LSTM, Layer, MultiAgent, Node, Rescale, Select, Value

Tensor = NDArray[Any]
Outcome = Tensor | CodegenError  # a refusal only counts if the action depends on it

KEEP_STATE = "export one step, with each state as an extra input and output"


class ShapeError(CodegenError):
    """The sizes do not fit, which another size of observation might mend."""


def is_traced(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "c" and bool(x.imag.any())


def constant(x: ArrayLike) -> Tensor:
    if is_traced(x):
        raise CodegenError("it is only supported on constants, but this value depends on the observation")
    return np.real(np.asarray(x))


def known[Result](outcome: Result | CodegenError) -> Result:
    if isinstance(outcome, CodegenError):
        raise outcome
    return outcome


def broadcast(*tensors: ArrayLike) -> tuple[Tensor, ...]:
    try:
        spread = np.broadcast_arrays(*tensors)
    except ValueError:
        raise ShapeError(f"the shapes {[list(np.shape(x)) for x in tensors]} do not fit") from None
    limits.require(spread[0].size, limits.PARAMETERS, "values in one tensor")
    return spread


def padded(x: Tensor, sides: Sequence[Sequence[int]], **options: Any) -> Tensor:
    sizes = (size + sum(side) for size, side in zip(x.shape, sides, strict=True))
    limits.require(math.prod(sizes), 4 * limits.WIDTH, "values in one tensor")
    result: Tensor = np.pad(x, np.array(sides), **options)
    return result


class Tape:
    def __init__(self) -> None:
        self.nodes: dict[Value, Node] = {}  # in running order, each labelled with its place in the file
        self.initial: dict[Value, Tensor] = {}  # what each input or buffer starts as, if it is a state
        self.cells: dict[Value, list[Value]] = {}  # for a GRU's or an LSTM's result, where its state lies
        self.successors: dict[complex, complex] = {}  # the next value of each element of those states
        self._values: list[Value] = []
        self._starts = [1]
        self._gathered: dict[bytes, Value] = {}
        self._place = ""

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        self._place = place
        with at(place):
            yield

    def input(self, shape: Sequence[int], initial: ArrayLike = 0) -> Tensor:
        if min(shape, default=1) < 1:
            raise CodegenError("it has an empty input or state")
        elements = self._numbered(value := Value(math.prod(shape)))
        self.initial[value] = np.broadcast_to(initial, shape).ravel()
        return elements.reshape(shape)

    def apply(self, layer: Layer, *inputs: Tensor) -> Tensor:
        """The layer's flat result."""
        if (size := sum(x.size for x in inputs)) != layer.input_size:
            raise ShapeError(f"it takes {layer.input_size} values, but is given {size}")
        if not any(map(is_traced, inputs)):
            return layer.run(np.concatenate(inputs, axis=None).real[None, None]).ravel().astype(complex)
        return self._numbered(self._add(layer, *map(self.value, inputs)))

    def each(self, build: Callable[..., Layer], x: Tensor, *constants: ArrayLike) -> Tensor:
        """A layer that treats each element alone, built from constants that are spread over the tensor."""
        x, *spread = broadcast(x, *map(constant, constants))
        order = self.stored_order(x)
        return self.in_order(order, build(*(vector.ravel()[order] for vector in spread)), x)

    def in_order(self, order: Tensor, layer: Layer, *inputs: Tensor) -> Tensor:
        result = np.empty(len(order), complex)
        result[order] = self.apply(layer, *(x.ravel()[order] for x in inputs))
        return result.reshape(inputs[0].shape)

    def along(self, axis: int, layer: Layer, x: Tensor) -> Tensor:
        """The same layer on each vector that lies along one axis."""
        if (rows := np.moveaxis(x, axis, -1)).shape[-1] != layer.input_size or not x.size:
            raise ShapeError(f"it takes {layer.input_size} values, but is given {list(x.shape)}")
        count = x.size // layer.input_size
        result = self.apply(MultiAgent(layer, count) if count > 1 else layer, rows)
        return np.moveaxis(result.reshape(*rows.shape[:-1], -1), -1, axis).copy()

    def cell(self, x: Tensor, states: Sequence[Tensor], *parameters: Tensor) -> list[Tensor]:
        """One step of a GRU or, with two states, of an LSTM. The layer keeps its states itself."""
        kind: Callable[..., Layer] = GRU if len(states) == 1 else LSTM
        layer = kind(*map(constant, parameters), *map(self._start_of, states))
        if x.size != layer.input_size:
            raise ShapeError(f"it takes {layer.input_size} values, but is given {x.size}")
        hidden = self._add(layer, self.value(x))
        self.cells[hidden] = [source for state in states for source in self.sources(state)]
        results = [self._numbered(value) for value in [hidden, Value(hidden.size)][: len(states)]]
        for state, result in zip(states, results, strict=True):
            self.successors.update(zip(state.ravel().tolist(), result.tolist(), strict=True))
        return [result.reshape(state.shape) for state, result in zip(states, results, strict=True)]

    def stored_order(self, x: Tensor) -> Tensor:
        """Working in this order spares a transposed or shuffled tensor from being moved."""
        if not x.size:
            raise ShapeError("it takes an empty tensor")
        _, firsts, groups = np.unique(self._owners(x), return_index=True, return_inverse=True)
        return np.lexsort((x.imag.ravel(), firsts[groups]))

    def sources(self, x: Tensor) -> list[Value]:
        """The values that its elements belong to."""
        return [self._values[owner] for owner in dict.fromkeys(self._owners(x).tolist()) if owner >= 0]

    def behind(
        self,
        values: Iterable[Value],
        through: Callable[[Layer], bool] = lambda _: True,
        links: Mapping[Value, Sequence[Value]] | None = None,
    ) -> set[Value]:
        """These values, and all that they are computed from or linked to."""
        seen, pending = set[Value](), list(values)
        while pending:
            if (value := pending.pop()) not in seen:
                seen.add(value)
                pending += links.get(value, ()) if links else ()
                if (node := self.nodes.get(value)) and through(node.layer):
                    pending += node.inputs
        return seen

    def value(self, x: Tensor) -> Value:
        """The value that holds the tensor's elements in their order."""
        limits.require(x.size, 4 * limits.WIDTH, "values in one tensor")
        if not is_traced(x):
            raise CodegenError("it does not depend on the observation")
        if (key := x.tobytes()) not in self._gathered:
            self._gathered[key] = self._gather(x.ravel())
        return self._gathered[key]

    def _gather(self, x: Tensor) -> Value:
        """A span of each value that the elements come from, joined, and reordered only if need be."""
        ids, owners = x.imag.astype(np.int64), self._owners(x)
        spans, indices = list[Value](), np.full(x.size, -1)
        for owner in dict.fromkeys(owners[owners >= 0].tolist()):
            places = ids[is_here := owners == owner] - self._starts[owner]
            indices[is_here] = places - places.min() + sum(span.size for span in spans)
            spans.append(self._picked([self._values[owner]], range(places.min(), places.max() + 1)))
        picked = self._picked(spans, indices.tolist())
        return self._add(Rescale(np.ones(x.size), x.real), picked) if x.real.any() else picked

    def _picked(self, values: list[Value], indices: Sequence[int]) -> Value:
        size = sum(value.size for value in values)
        is_all = len(values) == 1 and list(indices) == list(range(size))
        return values[0] if is_all else self._add(Select(size, indices), *values)

    def _add(self, layer: Layer, *inputs: Value) -> Value:
        limits.require(len(self.nodes), 16 * limits.LAYERS, "operations")
        value = Value(layer.output_size)
        self.nodes[value] = Node(layer, inputs, value, self._place)
        return value

    def _numbered(self, value: Value) -> Tensor:
        limits.require(value.size, 4 * limits.WIDTH, "values in one tensor")
        self._values.append(value)
        self._starts.append(self._starts[-1] + value.size)
        return 1j * np.arange(*self._starts[-2:])

    def _owners(self, x: Tensor) -> Tensor:
        """For each element, the index of its value, or -1 for a constant."""
        return np.searchsorted(self._starts, x.imag.ravel(), side="right") - 1

    def _start_of(self, state: Tensor) -> Tensor:
        sources, elements = self.sources(state), state.ravel().tolist()
        is_unused = len(set(elements) - self.successors.keys()) == state.size
        if len(sources) != 1 or sources[0] not in self.initial or not state.imag.all() or not is_unused:
            raise CodegenError(
                "its state does not come straight from an input or a buffer, so it would forget at every"
                f" step; {KEEP_STATE}"
            )
        places = state.imag.ravel().astype(np.int64) - self._starts[self._values.index(sources[0])]
        initial = self.initial[sources[0]][places]
        return np.asarray(initial, np.float64)
