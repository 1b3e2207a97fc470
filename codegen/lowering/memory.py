"""Lays values out in the scratch, so that only those that are never needed at once share a word."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from codegen.lowering.ops import Kind
from codegen.lowering.program import Call, Loop, Place


class Tensor(NamedTuple):
    kind: Kind
    size: int
    depth: int = 0  # the loops around the call that writes it


def lay_out(body: list[Call | Loop], tensors: dict[str, Tensor]) -> dict[str, Place]:
    """The largest first, each at the lowest free place. The self-test keeps its observation at the start."""
    lives: dict[str, range] = {"observation": range(0)}
    for name, depth, loops in _uses(body, ()):
        if name in tensors:
            # What is made outside a loop must last for all of its turns.
            time = loops[min(tensors[name].depth, depth)]
            lives[name] = range(lives.get(name, time).start, time.stop)
    taken: dict[str, Place] = {}
    for name in sorted(lives, key=lambda name: (name != "observation", -tensors[name].size)):
        kind, size, _ = tensors[name]
        rivals = sorted(
            (place.offset, tensors[other].size)
            for other, place in taken.items()
            if place.array == kind
            and lives[other].start < lives[name].stop
            and lives[name].start < lives[other].stop
        )
        offset = 0
        for start, length in rivals:
            if start < offset + size:
                offset = max(offset, start + length)
        taken[name] = Place(kind, offset)
    return taken


def _uses(
    body: Iterable[Call | Loop], loops: tuple[range, ...], now: int = 0
) -> Iterator[tuple[str, int, tuple[range, ...]]]:
    """Each array that a call touches, how deep that call is, and the times of its loops and then its own."""
    for part in body:
        time = range(now, now + _length(part))
        if isinstance(part, Loop):
            yield from _uses(part.body, (*loops, time), now)
        else:
            yield from ((p.array, len(loops), (*loops, time)) for p in (*part.sources, part.target) if p)
        now = time.stop


def _length(part: Call | Loop) -> int:
    return sum(map(_length, part.body)) if isinstance(part, Loop) else 1
