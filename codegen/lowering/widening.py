"""Finds the layers that need a more exact product than their precision's fastest."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from codegen.lowering.products import BYTES, LONG_PAIRS, OVERLAPPING_BYTES, PAIRS, WORDS, Product
from codegen.lowering.program import Program
from codegen.lowering.rounding import with_errors_cancelled
from codegen.lowering.tolerances import short_sample
from codegen.model import Policy

Rungs = dict[str, int]  # for each layer, its place among a ladder's products


class Ladder(NamedTuple):
    """A precision's products, each slower and more exact than the one before."""

    products: tuple[Product, ...]
    widest_share: float  # of the weights: fewer than that may be wider than the precision says
    room: float  # the share of the allowed error that is worth time, though not more bits

    def wider(self, rungs: Rungs) -> list[str]:
        bits = self.products[0].weight_bits
        return [label for label, rung in rungs.items() if self.products[rung].weight_bits > bits]


INT16 = Ladder((PAIRS, LONG_PAIRS, WORDS), widest_share=1, room=0.8)
INT8 = Ladder((BYTES, PAIRS, LONG_PAIRS), widest_share=0.5, room=1)
INT8_IN_ASSEMBLY = INT8._replace(products=(OVERLAPPING_BYTES, *INT8.products))


def climb(
    policy: Policy,
    ladder: Ladder,
    build: Callable[[Mapping[str, Product]], Program],
    judge: Callable[[Program], float],
) -> None:
    """Shows `judge` ever more exact programs, until one is good enough or no layer can move.

    `build` takes the product of each layer that has left the first, and `judge` gives a program's error as a
    share of the allowed one. The layers' squared errors add up, so each move's effect is measured alone. The
    next move is the one that removes the most of what must go, for what it costs.
    """
    if judge(fastest := build({})) <= ladder.room:
        return
    samples, sizes = short_sample(policy), fastest.weight_counts
    if (share := judge(with_errors_cancelled(fastest, samples))) <= ladder.room:
        return
    expected = [policy.run(x) for x in samples]

    def built(rungs: Rungs) -> Program:
        return build({label: ladder.products[rung] for label, rung in rungs.items()})

    def squared_error(rungs: Rungs) -> float:
        program = built(rungs)
        errors = (np.square(program.run(x) - y).sum() for x, y in zip(samples, expected, strict=True))
        return float(np.nan_to_num(sum(errors), nan=np.inf))

    def moves(widening: bool) -> list[tuple[str, int]]:
        found = []
        for label, rung in alone:
            wider = ladder.wider(rungs | {label: rung})
            fits = sum(sizes[name] for name in wider) < ladder.widest_share * sizes.total()
            if rung > rungs[label] and fits and (wider != ladder.wider(rungs)) == widening:
                found.append((label, rung))
        return found

    def gain(label: str, rung: int) -> float:
        return alone[label, rungs[label]] - alone[label, rung]

    def worth(move: tuple[str, int]) -> float:
        label, rung = move
        cost = sizes[label] * (ladder.products[rung].cost - ladder.products[rungs[label]].cost)
        return min(gain(label, rung), excess) / cost

    rungs, first, higher = dict.fromkeys(sizes, 0), squared_error({}), range(1, len(ladder.products))
    alone = {(label, 0): first for label in sizes}
    alone |= {(label, rung): squared_error({label: rung}) for label in sizes for rung in higher}
    while share > ladder.room:
        widening = not moves(False)  # more bits are the last resort
        if widening and (share <= 1 or not moves(True)):
            return
        excess = squared_error(rungs) * (1 - (0.95 * ladder.room / share) ** 2)
        while possible := moves(widening):
            label, rung = max(possible, key=worth)
            excess -= gain(label, rung)
            rungs[label] = rung
            if not excess > 0:
                break
        share = judge(with_errors_cancelled(built(rungs), samples))
