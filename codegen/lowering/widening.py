"""Finds the layers that need a more exact product than their precision's fastest."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from codegen.lowering.products import (
    BYTES,
    LONG_PAIRS,
    OVERLAPPING_BYTES,
    PAIRS,
    SHIFTED_PAIRS,
    WORDS,
    Product,
)
from codegen.lowering.program import Program
from codegen.lowering.rounding import with_errors_cancelled
from codegen.lowering.tolerances import Checker, short_sample
from codegen.model.arrays import Floats
from codegen.options import Precision
from codegen.targets import Family

Rungs = dict[str, int]  # for each layer, its place among a ladder's products
Move = tuple[str, int]  # a layer, and its new place


class Ladder(NamedTuple):
    """A precision's products, each slower and more exact than the one before."""

    products: tuple[Product, ...]
    widest_share: float  # of the weights: fewer than that may be wider; at 1, all as a last resort
    room: float  # the share of the allowed error that is worth time, though not more bits

    def wider(self, rungs: Rungs) -> list[str]:
        bits = self.products[0].weight_bits
        return [label for label, rung in rungs.items() if self.products[rung].weight_bits > bits]


def ladder_for(precision: str, family: Family) -> Ladder:
    pairs = PAIRS, LONG_PAIRS if family.has_assembly else SHIFTED_PAIRS
    if precision == Precision.INT16:
        return Ladder((*pairs, WORDS), widest_share=1, room=0.8)
    overlapping = (OVERLAPPING_BYTES,) if family.has_assembly else ()
    return Ladder((*overlapping, BYTES, *pairs), widest_share=0.5, room=1)


_HOPEFUL = 1.15  # times the room: a program that is predicted to need more is not worth a whole check


def climb(
    checker: Checker,
    ladder: Ladder,
    build: Callable[[Mapping[str, Product]], Program],
    judge: Callable[[Program], float],
) -> None:
    """Shows `judge` ever more exact programs, until one is good enough or no layer can move.

    `build` takes the product of each layer that has left the first, and `judge` gives a program's error as a
    share of the allowed one. The layers' squared errors add up, so each move's effect is measured alone. The
    next move is the one that removes the most of what must go, for what it costs.
    """
    if (share := judge(fastest := build({}))) <= ladder.room:
        return
    policy, sizes = checker.policy, fastest.weight_counts
    samples, rungs = short_sample(policy), dict.fromkeys(sizes, 0)
    usual = [(x, policy.run(x)) for x in samples]

    def built(rungs: Rungs) -> Program:
        return build({label: ladder.products[rung] for label, rung in rungs.items()})

    def moves(widening: bool) -> list[Move]:
        found = []
        for label in sizes:
            for rung in range(rungs[label] + 1, len(ladder.products)):
                wider = ladder.wider(rungs | {label: rung})
                fits = sum(sizes[name] for name in wider) < ladder.widest_share * sizes.total()
                if fits and (wider != ladder.wider(rungs)) == widening:
                    found.append((label, rung))
        return found

    def measured(rungs: Rungs) -> float:
        if is_remembered:
            return _squared_error(with_errors_cancelled(built(rungs), samples), [checker.hardest])
        return _squared_error(built(rungs), usual)

    def worth(move: Move) -> float:
        label, rung = move
        cost = sizes[label] * (ladder.products[rung].cost - ladder.products[rungs[label]].cost)
        return min(errors[label, rungs[label]] - errors[move], excess) / cost

    program = with_errors_cancelled(fastest, samples)
    # A recurrent policy's check is slow, and cancelling alone seldom makes it pass.
    if policy.recurrent and moves(False) and 0 < (before := _squared_error(fastest, usual)) < math.inf:
        share *= math.sqrt(_squared_error(program, usual) / before)
        share = share if share > _HOPEFUL * ladder.room else judge(program)
    else:
        share = judge(program)
    while share > ladder.room:
        widening = not moves(False)  # more bits are the last resort
        if widening and (share <= 1 or not moves(True)):
            break
        # What piles up in a memory does not show in a short sample, and does not add up.
        is_remembered = widening and policy.recurrent
        errors = {move: measured(rungs | dict([move])) for move in moves(widening)}
        errors |= dict.fromkeys(rungs.items(), error := measured(rungs))
        excess = error * (1 - (0.95 * (1 if widening else ladder.room) / share) ** 2)
        started = dict(rungs)
        while possible := [move for move in moves(widening) if move in errors]:
            label, rung = min(possible, key=errors.__getitem__) if is_remembered else max(possible, key=worth)
            excess -= errors[label, rungs[label]] - errors[label, rung]
            rungs[label] = rung
            if is_remembered or not excess > 0:
                del started[label]
                break
        for label, rung in started.items():  # the last move may have made an earlier one needless
            if 0 < (gain := errors[label, rung] - errors[label, rungs[label]]) < -excess:
                rungs[label], excess = rung, excess + gain
        share = judge(with_errors_cancelled(built(rungs), samples))
    if share > 1 and ladder.widest_share == 1:
        judge(built(dict.fromkeys(sizes, len(ladder.products) - 1)))


def _squared_error(program: Program, cases: list[tuple[Floats, Floats]]) -> float:
    error = sum(np.square(program.run(observations) - actions).sum() for observations, actions in cases)
    return float(np.nan_to_num(error, nan=np.inf))
