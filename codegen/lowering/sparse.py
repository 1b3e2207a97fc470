"""A dense layer that skips about half of a ReLU's values, in constant time.

Let the layer before compute z = V x + c. Then W relu(z) is the sum over the positive z, and also
(W V) x + W c less the sum over the negative z. One of the two has at most half as many columns as z and x
have values, so a list of that length always serves.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from codegen.lowering.fixed_ops import Block, FixedDense
from codegen.lowering.ops import CALL_BYTES, Array, Op, Sweep
from codegen.lowering.products import FULL, WORDS
from codegen.lowering.registers import LISTING, LISTING_POOL
from codegen.lowering.tiling import Tiling, Tuning, plan_listed

_LINE_WORDS = 4  # of flash; a column that fills whole lines waits for as many as any other
_MOST_ROWS = 1020  # the step from a column to the next must fit in an instruction
_CYCLES_TO_LIST, _CYCLES_TO_CALL = 9, 60
_LEAST_GAIN = 0.1
_MOST_ADDED_SHARE, _FREE_WORDS = 0.2, 256  # of the two layers' weights, as the limit on flash allows


@dataclass(frozen=True, eq=False, kw_only=True)
class ActiveColumns(Sweep):
    """Sorts the columns that a `SparseDense` needs to the front of its list. The others get a zero."""

    template, bytes_each, pool, named = "active_columns", 30, LISTING_POOL, LISTING

    earlier: int  # values of x
    rows: int

    @property
    def length(self) -> int:
        return (self.size + self.earlier) // 2

    @property
    def kernel(self) -> str:
        return f"active_columns_{self.size}_or_{self.earlier}_of_{self.rows}"

    @property
    def sweeps(self) -> tuple[Sweep, Sweep]:
        return self, replace(self, size=self.earlier)

    @property
    def code_bytes(self) -> int:
        return 64 + sum(sweep.walk.cost.code_bytes for sweep in self.sweeps)

    @property
    def scratch_size(self) -> int:
        return 1 + 2 * (self.size + self.earlier)

    def run(self, value: Array) -> tuple[Array, Array]:
        """Whether it takes the negative side, and every column's value."""
        z, x = np.split(value, [self.size], axis=1)
        is_flipped = (z >= 0).sum(axis=1, keepdims=True) > self.length
        side, earlier = np.where(is_flipped, -z, z), np.where(is_flipped, -x, 0)
        active = np.maximum(side, 0)
        return is_flipped, np.hstack([active, earlier])


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseDense(FixedDense):
    """It reads z before the ReLU, and x. A sum may wrap around on the way, but ends within its bounds."""

    is_sparse = True

    columns: ActiveColumns
    linear_weights: Array  # -W V, since the list negates x
    linear_biases: Array  # W c, added to the biases

    @property
    def kernel(self) -> str:
        return f"sparse_{self.columns.length}_of_{super().kernel}"

    @property
    def parts(self) -> tuple[Op, ...]:
        return self.columns, self

    @property
    def code_bytes(self) -> int:
        return super().code_bytes + CALL_BYTES

    @cached_property
    def tiling(self) -> Tiling:
        arithmetic = WORDS.arithmetic._replace(row_bytes=self.row_bytes)
        return plan_listed(self.size, self.columns.length, arithmetic, self.tuning)

    @property
    def input_words(self) -> int:
        return 1 + 2 * self.columns.length

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return self.columns.size, self.columns.earlier

    @property
    def scratch_size(self) -> int:
        return self.size + self.columns.scratch_size

    @property
    def constants(self) -> Array:
        """Column after column."""
        return np.column_stack([self.biases, self.linear_biases, self.weights, self.linear_weights]).T.ravel()

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        matrix = words.reshape(-1, self.size).T
        weights, linear = np.split(matrix[:, 2:], [self.inputs], axis=1)
        biases: dict[str, Any] = {"biases": matrix[:, 0], "linear_biases": matrix[:, 1]}
        return replace(self, weights=weights, linear_weights=linear, **biases)

    def sums(self, value: Block) -> Array:
        is_flipped, values = self.columns.run(value.integers)
        biases = np.where(is_flipped, self.linear_biases, self.biases) >> np.minimum(value.shift, 31)
        return WORDS.add(biases, np.hstack([self.weights, self.linear_weights]), values)


def sparse(first: FixedDense, second: FixedDense, tuning: Tuning) -> list[Op]:
    """The two layers, changed if that pays and the new weights fit."""
    rows, earlier = second.size, first.inputs
    if not (first.relu and first.product is second.product is WORDS) or first.is_sparse or second.curve:
        return [first, second]
    columns = ActiveColumns(label=second.label, size=first.size, tuning=tuning, earlier=earlier, rows=rows)
    tiling = plan_listed(rows, columns.length, second.tiling[0].schedule.arithmetic, tuning)
    cycles = sum(tile.cost.cycles for tile in tiling) + _CYCLES_TO_LIST * (first.size + earlier)
    pays = cycles + _CYCLES_TO_CALL < (1 - _LEAST_GAIN) * sum(tile.cost.cycles for tile in second.tiling)
    room = _MOST_ADDED_SHARE * (first.weights.size + second.weights.size) + _FREE_WORDS
    if not pays or rows * (1 + earlier) > room or rows % _LINE_WORDS or rows > _MOST_ROWS:
        return [first, second]
    scaled = second.weights / 2.0**32
    weights, biases = np.rint(-scaled @ first.weights), np.rint(scaled @ first.biases) + second.biases
    if max(np.abs(weights).max(), np.abs(biases).max()) >= FULL:
        return [first, second]
    same: dict[str, Any] = {field.name: getattr(second, field.name) for field in fields(second)}
    same |= {"linear_weights": weights.astype(np.int64), "linear_biases": biases.astype(np.int64)}
    return [replace(first, relu=False, returns="negatives"), SparseDense(**same, columns=columns)]
