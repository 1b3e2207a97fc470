"""Shapes the loops of the assembly kernels, trading cycles against bytes of code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, cast

from numpy.typing import NDArray

from codegen.lowering.registers import FLOATS, FREE_FLOATS, HIGH_SUMS, LOW_SUMS, Registers
from codegen.lowering.schedules import (
    FLOAT_ARITHMETIC,
    Arithmetic,
    Cost,
    Held,
    InBursts,
    InRuns,
    Interleaved,
    InTurns,
    Listed,
    Schedule,
    in_groups,
)
from codegen.targets import Family

_LOOP_CYCLES, _LOOP_BYTES = 5, 12
_TILE_CYCLES, _TILE_BYTES = 14, 44
_LONG_SUM_BYTES = 16
_LONGEST_TURN = 64  # values
_LEAST_HIGH_WORDS = 12  # a shorter loop does not earn back the saving of high registers
_RUN_HEIGHTS = range(4, 9)
_LONG_REACH = 1024  # the words that any load reaches from its pointer
_LISTED_HEIGHT = 8  # two lines of flash
_USUALLY_PARKED = 4
_LEAST_FREE = 4  # registers: two for inputs and two for weights
_CACHED_BYTES = 1008  # a tile's code must stay in an STM32F4's 1 KB instruction cache
_SCHEDULES: dict[Schedule, Schedule] = {}


class Tuning(NamedTuple):
    byte_price: float  # the cycles that a byte of code must save to be worth having
    curve_degree: int  # a higher degree takes longer, and makes a table smaller; 2 also unfolds it
    family: Family = Family.DSP
    has_gates: bool = False  # their kernels take only a plain `Curve`, which all layers then share


TUNINGS = (
    Tuning(0.03, 2),
    Tuning(0.03, 3),
    Tuning(0.055, 3),
    Tuning(0.07, 3),
    Tuning(0.08, 3),
    Tuning(0.1, 3),
    Tuning(0.15, 3),
    Tuning(0.2, 3),
    Tuning(0.1, 4),
    Tuning(0.25, 4),
    Tuning(0.25, 5),
    Tuning(0.6, 5),
    Tuning(1.8, 5),
    Tuning(100, 5),
)


class Walk(NamedTuple):
    """Crosses `straight` values without a loop, and `loops` times `unrolled` more, `group` at a time."""

    group: int
    straight: int
    unrolled: int
    loops: int
    cost: Cost

    @property
    def length(self) -> int:
        return self.straight + self.loops * self.unrolled

    def groups(self, count: int) -> list[tuple[int, int]]:
        return in_groups(count, self.group)


def plan_walk(count: int, group: int, each: Callable[[int], Cost], byte_price: float, room: int) -> Walk:
    """`each` prices so many values without a loop; `room` bounds the bytes of code."""

    walks = [Walk(group, count, 0, 0, each(count))] if count <= 2 * _LONGEST_TURN else []
    for unrolled in range(group, min(count // 2, _LONGEST_TURN) + 1, group):
        loops, straight = divmod(count, unrolled)
        head, body = each(straight), each(unrolled)
        if walks[1:] and body.code_bytes > room:
            break
        cycles = head.cycles + loops * (body.cycles + _LOOP_CYCLES)
        cost = Cost(cycles, head.code_bytes + body.code_bytes + _LOOP_BYTES)
        walks.append(Walk(group, straight, unrolled, loops, cost))
    return min(
        walks, key=lambda w: (max(w.cost.code_bytes, room), w.cost.cycles + byte_price * w.cost.code_bytes)
    )


def plan_sweep(count: int, group: int, bytes_each: int, tuning: Tuning) -> Walk:
    """A walk for an elementwise kernel, whose groups each cost a load and a store."""

    def each(values: int) -> Cost:
        groups = -(-values // group)
        return Cost(2 * groups, 8 * groups + values * bytes_each)

    return plan_walk(count, group, each, 2 * tuning.byte_price, 400)


@dataclass(frozen=True)
class Tile:
    """`count` tiles, whose sums stay in registers. There is one walk for each input vector.

    Weights lie column by column, unless `by_rows`.
    """

    schedule: Schedule
    count: int
    walks: tuple[Walk, ...]
    by_rows: bool = False
    high_sums: Registers = ()  # where a Cortex-M0 keeps them, if it has a loop in assembly

    @property
    def rows(self) -> int:
        return self.schedule.rows

    @property
    def held(self) -> Registers:
        """The FPU's registers that hold the input, if any do."""
        return self.schedule.inputs if isinstance(self.schedule, Held) else ()

    def schedule_of(self, walk: int) -> Schedule:
        """Held inputs lie end to end."""
        if not isinstance(self.schedule, Held):
            return self.schedule
        return replace(self.schedule, inputs=self.held[sum(before.length for before in self.walks[:walk]) :])

    @property
    def interleaved(self) -> bool:
        return isinstance(self.schedule, Interleaved)

    @cached_property
    def cost(self) -> Cost:
        cycles = sum(_TILE_CYCLES + walk.cost.cycles for walk in self.walks)
        cycles += self.schedule.ending_cost.cycles
        code_bytes = sum(_bytes_around_walk(self.schedule) + walk.cost.code_bytes for walk in self.walks)
        return Cost(self.count * cycles, code_bytes)


Tiling = tuple[Tile, ...]


@cache
def plan_tiling(
    rows: int,
    columns: tuple[int, ...],
    heights: Sequence[int],
    arithmetic: Arithmetic,
    tuning: Tuning,
    most_held: int = 0,
) -> Tiling:
    """Tiles of the best of `heights`. Up to `most_held` words of input may wait in the FPU's registers."""
    # Where two rows share a word of weights, an odd height would waste some.
    whole = (height for height in heights if height % arithmetic.rows_per_word == 0)
    usable = [height for height in whole if arithmetic.free_registers(height) >= _LEAST_FREE]
    if tuning.family is Family.THUMB_1:
        usable = [height for height in usable if height <= len(HIGH_SUMS)] or usable
    if tuning.family is Family.BURSTS:
        arithmetic = arithmetic._replace(burst_cycles=0)
    shapes = [in_groups(rows, height) for height in usable]
    tilings = [tuple(_tile(*shape, columns, arithmetic, tuning) for shape in each) for each in shapes]
    if tuning.family in (Family.DSP, Family.BURSTS) and sum(columns) <= most_held:
        holding = (tuple(_held(*shape, columns, arithmetic) for shape in each) for each in shapes)
        tilings += [tiling for tiling in holding if tiling[0].cost.code_bytes <= _CACHED_BYTES]

    def price(tiling: Tiling) -> float:
        held = len(tiling[0].held)
        saved = max(held + _USUALLY_PARKED - len(FREE_FLOATS), 0)
        holding = held + 2 * (saved + bool(saved))
        return holding + sum(_price(tile, tuning.byte_price) for tile in tiling)

    return min(tilings, key=price)


def plan_listed(rows: int, columns: int, arithmetic: Arithmetic, tuning: Tuning) -> Tiling:
    """Tiles whose columns come from a list."""
    shapes = in_groups(rows, _LISTED_HEIGHT)
    return tuple(
        _walking(Listed(arithmetic, height), 1, count, (columns,), tuning) for count, height in shapes
    )


def _first[Kind: Schedule](schedule: Kind) -> Kind:
    """The first schedule that was equal to this one, and so remembers its costs."""
    return cast(Kind, _SCHEDULES.setdefault(schedule, schedule))


def _walking(schedule: Schedule, group: int, count: int, columns: tuple[int, ...], tuning: Tuning) -> Tile:
    room = _CACHED_BYTES // len(columns) - _bytes_around_walk(schedule)
    walks = (
        plan_walk(schedule.walked(n), group, schedule.cost, tuning.byte_price / count, room) for n in columns
    )
    return Tile(schedule, count, tuple(walks))


def _price(tile: Tile, byte_price: float) -> float:
    return tile.cost.cycles + byte_price * tile.cost.code_bytes


def _bytes_around_walk(schedule: Schedule) -> int:
    arithmetic, ending = schedule.arithmetic, schedule.ending_cost
    return (
        _TILE_BYTES
        + ending.code_bytes
        + schedule.rows * (arithmetic.row_bytes + _LONG_SUM_BYTES * arithmetic.has_long_sums)
    )


@cache
def _held(count: int, rows: int, columns: tuple[int, ...], arithmetic: Arithmetic) -> Tile:
    schedule = Held(arithmetic, rows, FLOATS[: sum(columns)])
    # No pointer has to return to the first input, which saves a cycle.
    costs = (Cost(cycles - 1, code_bytes) for cycles, code_bytes in map(schedule.cost, columns))
    return Tile(
        schedule, count, tuple(Walk(n, n, 0, 0, cost) for n, cost in zip(columns, costs, strict=True))
    )


@cache
def _tile(count: int, rows: int, columns: tuple[int, ...], arithmetic: Arithmetic, tuning: Tuning) -> Tile:
    """Splits the registers that the sums leave between inputs and weights."""
    by_rows = tuning.family is Family.VECTOR and arithmetic.vectorises_rows
    sums = HIGH_SUMS + LOW_SUMS * (arithmetic.rows_per_word > 1)
    is_high = tuning.family is Family.THUMB_1 and rows <= len(sums) and not arithmetic.has_long_sums
    is_high &= min(columns) * rows >= _LEAST_HIGH_WORDS

    def walking(schedule: Schedule, group: int) -> Tile:
        tile = _walking(_first(schedule), group, count, columns, tuning)
        return replace(tile, by_rows=by_rows, high_sums=sums[:rows] if is_high else ())

    if tuning.family is Family.DUAL_ISSUE and arithmetic is not FLOAT_ARITHMETIC:
        return walking(Interleaved(arithmetic, rows), 1)
    groups = range(2, min(arithmetic.free_registers(rows) - 1, 7))
    tiles = [walking(InBursts(arithmetic, rows, group), group) for group in groups]
    if tuning.family is Family.DSP and arithmetic is not FLOAT_ARITHMETIC and rows in _RUN_HEIGHTS:
        runs = _first(InRuns(arithmetic, rows))
        tiles.append(walking(runs, runs.period))
        fits = arithmetic.free_registers(rows) == runs.height + 2
        if fits and len(columns) == 1 and 2 <= columns[0] < _LONG_REACH // runs.height * 2 - 2:
            tiles.append(walking(InTurns(arithmetic, rows, columns[0]), 1))
    return min(tiles, key=lambda tile: _price(tile, tuning.byte_price))


def tiled(matrix: NDArray[Any], tiling: Tiling) -> list[NDArray[Any]]:
    """For each shape of tile, its rows as [count, rows, ...]."""
    whole = tiling[0].rows * tiling[0].count
    parts = zip(tiling, (matrix[:whole], matrix[whole:]), strict=False)
    return [rows.reshape(tile.count, tile.rows, *matrix.shape[1:]) for tile, rows in parts]
