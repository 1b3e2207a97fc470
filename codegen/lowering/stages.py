"""Plans the kernel of a tiny network: which layers' values stay in the FPU's registers, and what loops."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from codegen.lowering.float_steps import LEAST_SPLIT_INPUTS
from codegen.lowering.registers import FLOATS, FREE_FLOATS
from codegen.lowering.schedules import in_groups
from codegen.targets import Family

_LEAST_SPARE = 4  # registers for weights
_LONGEST_TURN = 64  # values
_GUARD_STEPS = 3  # beside one for each value
_INSTRUCTION_BYTES, _LOOP_BYTES = 4, 6
_SERIAL_BREAK_BYTES = 8  # serial flash could deliver so many while a load or a jump interrupts it


class Core(NamedTuple):
    """What float code costs on a family of cores."""

    byte_price: float  # the cycles that a byte of code must save to be worth its wait for flash
    word: float  # to load or store one
    burst: float  # beside its words
    turn: int
    loop: int  # beside its turns
    is_fused: bool = False  # whether multiply-adds are quicker, though each waits for the last on its sum
    has_serial_flash: bool = False

    @property
    def weight_cycles(self) -> float:
        return self.word + 2 - self.is_fused

    def room(self, widths: Sequence[int]) -> float:
        """For code. Serial flash delivers so much in the time that plain loops take, as measured."""
        parameters = sum((inputs + 1) * sums for inputs, sums in pairwise(widths))
        if self.has_serial_flash:
            loops = sum(width > 1 for layer in pairwise(widths) for width in layer)
            return max(0.8 * parameters + 90 * loops - 65, 120)
        return 0.8 * parameters + 3000  # within 1.2 times the weights plus 4 KB


CORES = {
    Family.DSP: Core(0.05, word=1, burst=1, turn=4, loop=-1),
    Family.BURSTS: Core(0.01, word=1, burst=0, turn=3, loop=0, has_serial_flash=True),
    Family.DUAL_ISSUE: Core(0.03, word=0.5, burst=1, turn=1, loop=8, is_fused=True),
}
_LATENCY = 3  # on a core with multiply-adds


class Stage(NamedTuple):
    """Goes through one vector, `each` values at a time: the input, or the results of a layer.

    It loads the values, or computes them from the `held` ones. It adds their share to the next layer's
    `sums`, or `stores` them, or else keeps them all.
    """

    vector: int
    held: int
    size: int
    each: int
    sums: int = 0
    stores: bool = False
    turns: int = 1  # of a loop, among which the whole groups are shared

    @property
    def registers(self) -> int:
        return self.held + self.each + self.sums + _LEAST_SPARE

    @property
    def groups(self) -> list[tuple[int, int]]:
        return in_groups(self.size, self.each)


class Staging(NamedTuple):
    cycles: float
    code_bytes: int
    stages: tuple[Stage, ...] = ()
    registers: int = 0

    def then(self, rest: Staging) -> Staging:
        cycles, code_bytes = self.cycles + rest.cycles, self.code_bytes + rest.code_bytes
        return Staging(cycles, code_bytes, self.stages + rest.stages, self.registers)


@cache
def plan_stages(widths: tuple[int, ...], relus: tuple[bool, ...], core: Core) -> Staging | None:
    """Both have an entry for the input too. Wide neighbours may leave no plan that fits the registers."""

    @cache
    def from_vector(vector: int, registers: int) -> list[Staging]:
        if vector == len(widths):  # the guard and the store
            steps, waits = widths[-1] + _GUARD_STEPS, _LATENCY * (widths[-1] // 2 + 3) * core.is_fused
            return [Staging(max(steps, waits) + widths[-1] * core.word, _INSTRUCTION_BYTES * (steps + 1))]
        stagings: list[Staging] = []
        for stages in _stages(widths, vector, registers):
            for first in _unbeaten(_priced(stage, relus, registers, core) for stage in stages):
                (stage,) = first.stages
                following = vector + 1 + bool(stage.sums)
                rests = [Staging(0, 0)] if stage.stores else from_vector(following, registers)
                stagings += map(first.then, rests)
        return _unbeaten(stagings)

    stagings: list[Staging] = []
    for saved in range(0, len(FLOATS) - len(FREE_FLOATS) + 1, 2):
        bursts, registers = 2 * bool(saved), len(FREE_FLOATS) + saved
        cycles = 2 * saved * core.word + bursts * core.burst
        saving = Staging(cycles, _INSTRUCTION_BYTES * bursts, (), registers)
        stagings += map(saving.then, from_vector(0, registers))
    room = core.room(widths)  # a byte past it counts as a cycle
    fined = (each._replace(cycles=each.cycles + max(each.code_bytes - room, 0)) for each in stagings)
    return min(fined, key=lambda each: each.cycles + core.byte_price * each.code_bytes, default=None)


def _unbeaten(stagings: Iterable[Staging]) -> list[Staging]:
    """Those that no other beats in both cycles and bytes."""
    kept: list[Staging] = []
    for staging in sorted(stagings):
        if not kept or staging.code_bytes < kept[-1].code_bytes:
            kept.append(staging)
    return kept


def _stages(widths: Sequence[int], vector: int, registers: int) -> tuple[list[Stage], list[Stage]]:
    """The ways to keep a vector, and those to pass it on."""
    size = widths[vector]
    kept = Stage(vector, widths[vector - 1] if vector else 0, size, size)
    passed = kept._replace(sums=widths[vector + 1]) if widths[vector + 1 :] else kept._replace(stores=True)
    fitting = range(1, min(size, size + registers - passed.registers) + 1)
    ways = [
        passed._replace(each=each, turns=turns)
        for each in fitting
        for turns in _turn_counts(size // each, each)
    ]
    return [kept] if kept.registers <= registers else [], ways


def _turn_counts(groups: int, each: int) -> set[int]:
    """The fewest for each length of a turn."""
    return {math.ceil(groups / length) for length in range(1, min(groups, _LONGEST_TURN // each) + 1)}


def _priced(stage: Stage, relus: Sequence[bool], registers: int, core: Core) -> Staging:
    """Each part is its cycles and its bytes."""
    spare = registers - stage.registers + _LEAST_SPARE
    break_bytes = _SERIAL_BREAK_BYTES * core.has_serial_flash

    def moving(words: int, bursts: int = 1, from_flash: bool = True) -> tuple[float, int]:
        each_bytes = _INSTRUCTION_BYTES + break_bytes * from_flash
        return words * core.word + bursts * core.burst, bursts * each_bytes

    def computing(count: int, chained: int) -> tuple[float, int]:
        return max(count, _LATENCY * chained * core.is_fused), _INSTRUCTION_BYTES * count

    def layer(inputs: int, sums: int) -> tuple[float, int]:
        chained = inputs // 3 + 3 if sums == 1 and inputs >= LEAST_SPLIT_INPUTS else inputs * bool(sums)
        return computing(inputs * sums * (2 - core.is_fused), chained)

    def rectifying(vector: int, count: int) -> list[tuple[float, int]]:
        return [computing(2 * count, 2)] * relus[vector]

    once = [moving(stage.sums), *rectifying(stage.vector + 1, stage.sums)] if stage.sums else []
    if stage.stores:  # the guard, which overlaps a single group unless that needs its registers
        steps, is_single = stage.held * (2 - relus[stage.vector - 1]), stage.each == stage.size
        overlaps = core.is_fused and is_single and stage.held * stage.size < spare
        once.append(computing(steps + _GUARD_STEPS * (not overlaps), 0 if is_single else stage.held // 2 + 2))
    cycles, code_bytes = sum(part[0] for part in once), sum(part[1] for part in once)
    for (times, size), turns in zip(stage.groups, (stage.turns, 1), strict=False):
        weights = size * (stage.held + stage.sums)
        parts = [moving(weights, math.ceil(weights / spare)), moving(size, not stage.held, from_flash=False)]
        parts += [layer(stage.held, size), *rectifying(stage.vector, size), layer(size, stage.sums)]
        parts += [computing(0, 1), moving(size, from_flash=False)] * stage.stores
        cycles += times * sum(part[0] for part in parts)
        code_bytes += math.ceil(times / turns) * sum(part[1] for part in parts)
        if turns > 1:
            skips = bool(times % turns)
            cycles += core.loop + core.turn * turns + (core.turn - 1) * skips
            code_bytes += _LOOP_BYTES + skips * (2 + 2 * break_bytes)
    return Staging(cycles, code_bytes, (stage,))
