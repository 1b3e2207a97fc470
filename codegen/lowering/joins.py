"""Blocks of integers that meet: end to end for a matrix, or value by value in a sum or a product."""

import numpy as np

from codegen.lowering import scales
from codegen.lowering.elementwise import FixedCombine, Operand, Shift, ShiftRight
from codegen.lowering.ops import NO_SHIFT, Op
from codegen.lowering.paths import Calls, Source
from codegen.lowering.tiling import Tuning
from codegen.model import Combine, Layer


def aligned(label: str, reader: Layer, sources: list[Source], tuning: Tuning) -> Calls:
    """Gives all parts one shift, at which their integers weigh alike for the reader."""
    parts = [source.scale for source in sources if source.scale]
    coarser = scales.levelling(reader, parts)
    operands = [Operand(source.shift, bits) for source, bits in zip(sources, coarser, strict=True)]
    before = _shared_shift(label, sources[0].size, operands)
    shifted = bool(before)
    for index, (source, operand) in enumerate(zip(sources, operands, strict=True)):
        if operand.coarser or any(other.shift != NO_SHIFT for other in operands if other is not operand):
            op = ShiftRight(label=label, size=source.size, tuning=tuning, shifted=shifted, operand=operand)
            before.append((index, op))
    return Calls(before, (), scales.joined(parts, coarser, shifted))


def combined(label: str, layer: Combine, sources: list[Source], tuning: Tuning) -> Calls:
    left, right = (source.scale for source in sources if source.scale)
    if is_product := layer.operation == "product":
        scale, multipliers = scales.of_product(left, right), None
    else:
        scale, sign = scales.of_sum(left, right), -1 if layer.operation == "difference" else 1
        units = np.column_stack([left.unit, sign * right.unit])
        multipliers = scales.integers(units * 2**32, scale.unit[:, None])
    sides = tuple(source.shift for source in sources)
    op = FixedCombine(
        label=label,
        size=layer.size,
        tuning=tuning,
        multipliers=multipliers,
        sides=sides,
        shifted=scale.shifted,
    )
    return Calls(_shared_shift(label, layer.size, [Operand(side) for side in sides], is_product), [op], scale)


def _shared_shift(label: str, size: int, operands: list[Operand], adds: bool = False) -> list[tuple[int, Op]]:
    """The call that sets it, beside the first source, unless no operand has a shift."""
    shifted = tuple(operand for operand in operands if operand.shift != NO_SHIFT)
    return [(0, Shift(label=label, size=size, operands=shifted, adds=adds))] if shifted else []
