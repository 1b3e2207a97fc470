"""The calls on integers that lie between matrices: joins, sums, products, scales and activations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from codegen.lowering.curves import multiply_high
from codegen.lowering.fixed_ops import Activating, Block, Tally
from codegen.lowering.ops import NO_SHIFT, Array, Op, Sweep
from codegen.lowering.registers import COMBINING, SAVED_INTEGERS


class Operand(NamedTuple):
    """A block's shift, as it counts once its unit is made 2^coarser times larger."""

    shift: str
    coarser: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Shift(Op):
    """Sets a variable to the largest of some shifts, or to their sum. It has no kernel."""

    template, code_bytes, parts = "shift", 0, ()
    largest = 255  # of a sum, past which the step ends

    variable: str = "shift"
    operands: tuple[Operand, ...]
    adds: bool = False

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.variable,)

    @property
    def shifts(self) -> tuple[str, ...]:
        return tuple(operand.shift for operand in self.operands)

    @property
    def compares_shifts(self) -> bool:
        return not self.adds and (len(self.operands) > 1 or self.operands[0].coarser > 0)

    def run(self, value: Block) -> Block:
        beyond = value.shift - [operand.coarser for operand in self.operands]
        each = np.maximum(beyond, 0)
        if self.adds and each.sum(axis=1).max() > self.largest:
            raise OverflowError
        return Block(value.integers, (each.sum if self.adds else each.max)(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class ShiftRight(Sweep):
    """Brings one part of a join to the shift that they all share."""

    template, writes, bytes_each, pool = "shift_right", "fixed", 1, SAVED_INTEGERS[:4]

    shifted: bool
    operand: Operand

    @property
    def shifts(self) -> tuple[str, ...]:
        return "shift" if self.shifted else NO_SHIFT, self.operand.shift

    def run(self, value: Block) -> Array:
        shared, own = np.split(value.shift, 2, axis=1)
        behind = shared + self.operand.coarser - own
        bits = np.minimum(behind, 31)
        result: Array = value.integers >> bits
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedCombine(Sweep):
    """A sum brings both sides to the larger shift, and to one unit by `multipliers`. A product has none."""

    template, writes, helpers, group, bytes_each = "fixed_combine", "fixed", ("product",), 2, 28
    pool, named, operands = SAVED_INTEGERS[:6], COMBINING, 2

    multipliers: Array | None  # [size, 2], in 2^-32
    sides: tuple[str, ...]  # their shifts
    shifted: bool
    returns: Tally | None = None

    @property
    def kernel(self) -> str:
        name = "product" if self.multipliers is None else "sum"
        return "_".join(filter(None, [f"fixed_{name}_{self.size}", self.returns]))

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.returns,) if self.returns else ()

    @property
    def shifts(self) -> tuple[str, ...]:
        return self.sides

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return self.size, self.size

    @property
    def constants(self) -> Array | None:
        return None if self.multipliers is None else self.multipliers.ravel()

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, multipliers=words.reshape(-1, 2))

    def run(self, value: Block) -> Array:
        sides = np.split(value.integers, 2, axis=1)
        if self.multipliers is None:
            return multiply_high(*sides)
        gaps = value.shift.max(axis=1, keepdims=True) - value.shift
        behind = np.minimum(gaps, 31)
        left, right = (multiply_high(sides[i] >> behind[:, [i]], self.multipliers[:, i]) for i in (0, 1))
        result: Array = left + right
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedMap(Activating):
    """(offset >> shift) + input * multiplier / 2^32, then an activation."""

    template, has_assembly, code_bytes = "fixed_map", False, 200

    columns: Array  # a multiplier and an offset for each value

    @property
    def kernel(self) -> str:
        return "_".join([f"map_{self.size}", *self.variants])

    @property
    def constants(self) -> Array:
        return self.columns.ravel()

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, columns=words.reshape(-1, 2), curve=self.curve and self.curve.reading(tables))

    def sums(self, value: Block) -> Array:
        multipliers, offsets = self.columns.T
        result: Array = (offsets >> np.minimum(value.shift, 31)) + multiply_high(value.integers, multipliers)
        return result
