"""The registers of a Cortex-M with an FPU, and what the assembly kernels keep in each.

Arguments arrive in r0-r3. In a matrix kernel r0 walks the weights and r1 the inputs. Every other register
holds data, so pointers and loop ends are parked in the FPU's registers, one cycle away.
"""

from collections.abc import Iterable
from itertools import chain, count, cycle
from typing import NamedTuple

Registers = tuple[str, ...]

WEIGHTS, INPUTS = "r0", "r1"
DATA: Registers = (*(f"r{number}" for number in range(2, 13)), "lr")
LOW = frozenset(f"r{number}" for number in range(8))  # instructions on these alone can take two bytes
SAVED_INTEGERS = DATA[2:10]  # they hold no argument, and a function must restore them
HIGH_SUMS = "r8", "r11", "r12", "lr"  # on a Cortex-M0; not r9 or r10, which platforms reserve
LOW_SUMS = "r2", "r6"  # for a GRU's bytes, whose tiles cannot have fewer than six rows
FLOATS: Registers = tuple(f"s{number}" for number in range(32))
FREE_FLOATS = FLOATS[:16]  # a function must restore the others


def deal(registers: Registers, **counts: int) -> dict[str, Registers]:
    """So many neighbouring registers for each name."""
    hands = {}
    for name, size in counts.items():
        hands[name], registers = registers[:size], registers[size:]
        assert len(hands[name]) == size, f"no registers are left for {name}"
    return hands


def park(names: Iterable[str], held: int = 0) -> dict[str, str]:
    """Past the FPU's registers that hold inputs, and on the stack once there are no more."""
    places = chain(FLOATS[held:], (f"[sp, #{offset}]" for offset in count(step=4)))
    return dict(zip(names, places, strict=False))


def saved_floats(held: Registers, parking: dict[str, str]) -> Registers:
    """Those that a matrix kernel must restore."""
    return FLOATS[len(FREE_FLOATS) : len(held) + len(parking)]


GRU_PARKED, GRU_WALKED = ("output", "shift", "tiles_end"), ("input", "input_end", "memory", "memory_end")


GATES = DATA[8:11]  # a GRU's: the end of its loop, its reset gate and its forget gate

# For a sum or a product of two vectors. The first four arrive as arguments.
COMBINING = {"left": "r0", "right": "r1", "output": "r2", "multipliers": "r3"}
COMBINING |= {"left_shift": "r10", "right_shift": "r11", "magnitude": "r12", "turns": "lr"}

# For the list of a sparse layer's columns. The first four arrive as arguments.
LISTING_POOL = DATA[3:7]
LISTING = {"column": "r0", "source": "r1", "back": "r2", "side": "r3", "entry": "r4"}
LISTING |= {"factor": "r9", "gap": "r10", "turns": "r11", "stride": "r12"}


class Lane(NamedTuple):
    """One evaluation of a curve, which replaces `x`. Each of `loads` brings some of a polynomial's terms."""

    x: str
    offset: str
    y: str
    row: str
    loads: tuple[Registers, ...] = ()


class Lanes(NamedTuple):
    """The evaluations of a curve. Those of one turn run side by side, and share `spare`.

    `table` and `scale` must be in their registers before the first turn or, if those are the spare one, in
    each turn.
    """

    turns: list[list[Lane]]
    table: str
    scale: str
    spare: str
    is_paired: bool


def curve_lanes(values: Registers, free: Registers, degree: int, is_paired: bool) -> Lanes:
    """A Cortex-M7 takes values in pairs, since one alone mostly waits for its own results."""
    if is_paired:
        hands = deal(free, first=3, second=3, spare=1)
        turns = cycle((hands["first"], hands["second"]))
        lanes = [Lane(x, offset, y, row) for x, (offset, y, row) in zip(values, turns, strict=False)]
        (spare,) = hands["spare"]
        return Lanes([lanes[at : at + 2] for at in range(0, len(lanes), 2)], spare, spare, spare, True)
    table, scale, offset = free[:3]
    terms = free[3:][: degree + 1]
    missing = degree + 1 - len(terms)
    # The last register is the row's address, until the last load.
    loads = (terms[:-1], terms[1 : missing + 2]) if missing else (terms,)
    assert sum(map(len, loads)) == degree + 1
    return Lanes([[Lane(x, offset, terms[0], terms[-1], loads)] for x in values], table, scale, offset, False)


def gate_lanes(values: Registers, degree: int, is_paired: bool) -> Lanes:
    """The GRU's gates keep their table and scale where they arrive. A curve may borrow the loop's end."""
    table, scale, scratch = "r1", "r2", DATA[2:9]
    free = scratch if is_paired else (table, scale, *scratch)
    return curve_lanes(values, free, degree, is_paired)._replace(table=table, scale=scale)
