"""What tracing knows about a tensor that depends on an input."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codegen.formats.onnx.file import Array
from codegen.model import Layer

# An element's id is its signal's number, its row of the batch, and its place in the vector.
_ROW_BITS, _PLACE_BITS = 22, 25


@dataclass(frozen=True, eq=False)
class Signal:
    """One vector for each row of the batch: an input, a layer's result, or a part of a formula.

    One that has both a formula and a layer may turn out to be either.
    """

    number: int
    size: int
    origin: str
    parents: tuple[Signal, ...] = ()
    layer: Layer | None = None
    formula: Callable[..., Array] | None = None

    def ids(self, rows: Array, places: Array) -> Array:
        result: Array = (self.number << _ROW_BITS | rows) << _PLACE_BITS | places
        return result


class Flow(NamedTuple):
    """A tensor of ids. Reshapes and slices move them as they would move the values."""

    ids: Array

    @property
    def numbers(self) -> Array:
        return self.ids >> (_ROW_BITS + _PLACE_BITS)

    @property
    def rows(self) -> Array:
        return (self.ids >> _PLACE_BITS) & ((1 << _ROW_BITS) - 1)

    @property
    def without_rows(self) -> Array:
        return self.ids & ~(((1 << _ROW_BITS) - 1) << _PLACE_BITS)

    @property
    def places(self) -> Array:
        return self.ids & ((1 << _PLACE_BITS) - 1)

    def by_row(self, values: Array, batch: int) -> Array | None:
        """The vector that `values`, laid over this tensor, gives each row; None unless all get the same."""
        rows = self.rows.ravel()
        if (np.bincount(rows, minlength=batch) * batch != rows.size).any():
            return None
        vectors = values.ravel()[np.argsort(rows, kind="stable")].reshape(batch, -1)
        return vectors[0] if np.array_equal(vectors[1:], vectors[:-1], equal_nan=True) else None

    def of(self, signal: Signal, places: Array) -> Flow:
        """The same layout, in which each row holds these places of another signal."""
        ids = np.empty(self.ids.size, np.int64)
        rows = self.rows.ravel()
        order = np.argsort(rows, kind="stable")
        ids[order] = signal.ids(rows[order], np.resize(places, len(rows)))
        return Flow(ids.reshape(self.ids.shape))
