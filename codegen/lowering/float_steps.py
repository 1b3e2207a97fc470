"""The instructions of a tiny network's kernel, and an order for them in which few wait for another."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Literal, NamedTuple

from codegen.lowering.registers import Registers

LEAST_SPLIT_INPUTS = 5  # from which a lone sum gains from being split in three
_LOOKAHEAD = 32  # steps

Action = Literal[
    "load", "store", "multiply", "add", "multiply_add", "size", "bits", "exponent", "bias", "leave"
]


class Step(NamedTuple):
    action: Action
    writes: Registers
    reads: Registers = ()
    pointer: str = ""  # that it moves on, or holds back


class Hands(NamedTuple):
    """A stage's registers."""

    held: Registers
    values: Registers
    spare: Registers
    sums: Registers


def load(registers: Registers, pointer: str = "weights") -> Step:
    return Step("load", registers, pointer=pointer)


def store(registers: Registers) -> Step:
    return Step("store", (), registers, "output")


def rectify(values: Registers, spare: Registers) -> Iterator[Step]:
    for value, size in zip(values, cycle(spare[::-1][:3]), strict=False):
        yield Step("size", (size,), (value,))
        yield Step("add", (value,), (value, size))


def guard(values: Registers, spare: Registers, takes_sizes: bool) -> Iterator[Step]:
    """Leaves if their total's exponent is too large. Two chains of additions hide each other's waits."""
    chains: list[str] = []
    for index, value in enumerate(values):
        if takes_sizes and len(values) > 1:
            size = spare[-1 - (index if index < 2 else 2 + index % 2)]
            yield Step("size", (size,), (value,))
            value = size
        if index >= 2:
            yield Step("add", (spare[-1 - index % 2],), (chains[-2], value))
            value = spare[-1 - index % 2]
        chains.append(value)
    if len(chains) > 1:
        yield Step("add", (spare[-1],), (chains[-2], chains[-1]))
    yield Step("bits", ("status",), (spare[-1] if len(chains) > 1 else chains[0],))
    yield Step("exponent", ("status",), ("status",))
    yield Step("bias", ("status",), ("status",))
    yield Step("leave", ("status",), ("status",), "output")


def group_steps(hands: Hands, has_relu: bool, is_fused: bool) -> Iterator[Step]:
    """Gets the `values`, and adds their share to any `sums`. Weights fill the spare registers."""
    held, values, spare, sums = hands
    layers = (held, values), (values, sums)
    splits = [is_fused and len(rows) == 1 and len(inputs) >= LEAST_SPLIT_INPUTS for inputs, rows in layers]
    room, unread = len(spare) - 2 * any(splits), len(values) * (len(held) + len(sums))
    room -= room % 2 * is_fused  # such a core loads two words a cycle
    waiting: Registers = ()
    yield load(values, "weights" if held else "input")
    for index, (inputs, rows) in enumerate(layers):
        if index and has_relu:
            yield from rectify(values, tuple(each for each in spare if each not in waiting))
        parts = spare[-2:] if splits[index] else ()
        terms = zip((x for x in inputs for _ in rows), cycle(parts + rows), strict=False)
        for number, (x, total) in enumerate(terms):
            if not waiting:
                yield load(waiting := spare[: min(room, unread)])
            weight, waiting, unread = waiting[0], waiting[1:], unread - 1
            if number < len(parts):
                yield Step("multiply", (total,), (weight, x))
            elif is_fused:
                yield Step("multiply_add", (total,), (weight, x))
            else:
                yield Step("multiply", (weight,), (weight, x))
                yield Step("add", (total,), (total, weight))
        yield from (Step("add", rows, (*rows, part)) for part in parts)


def scheduled(steps: Iterable[Step], is_fused: bool) -> list[Step]:
    """Takes the first step that can start soonest, and joins loads into neighbouring registers."""
    latencies = {"multiply_add": 5, "multiply": 3, "add": 3, "size": 2, "bits": 2} if is_fused else {}
    left, now = list(steps), 0.0
    done: list[Step] = []
    ready: dict[str, float] = {}

    def start(step: Step) -> float:
        addend = ready.get(step.writes[0], 0) - 2 if step.action == "multiply_add" else 0
        return max(now, addend, *(ready.get(register, 0) for register in step.reads))

    while left:
        step = min(_free(left[:_LOOKAHEAD]), key=start)
        left.remove(step)
        now = start(step)
        ready |= dict.fromkeys(
            step.writes, now + latencies.get(step.action, 1 if is_fused or step.pointer else 2)
        )
        now += len(step.writes + step.reads) / 2 if step.action in ("load", "store") else 1
        if done and _continues(done[-1], step):
            step = step._replace(writes=done.pop().writes + step.writes)
        done.append(step)
    return done


def _free(steps: list[Step]) -> Iterator[Step]:
    """Those that may come before all others."""
    read: set[str] = set()
    written: set[str] = set()
    for step in steps:
        changed = {*step.writes, step.pointer} - {""}
        if changed.isdisjoint(read | written) and written.isdisjoint(step.reads):
            yield step
        read.update(step.reads)
        written |= changed


def _continues(first: Step, second: Step) -> bool:
    are_loads = first.action == second.action == "load" and first.pointer == second.pointer
    return are_loads and int(first.writes[-1][1:]) + 1 == int(second.writes[0][1:])
