"""From a policy to a program. Every decision about the generated code is taken here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.lowering.fixed import lower_fixed
from codegen.lowering.ops import Op
from codegen.lowering.program import Program, assemble
from codegen.lowering.real import CORE_HEIGHTS, VECTOR_HEIGHTS, lower_real
from codegen.lowering.steps import Step, stages
from codegen.lowering.tiling import TUNINGS, Tuning
from codegen.model import Activation, Dense, Policy
from codegen.model.accuracy import Comparison, compare
from codegen.model.probes import probes
from codegen.options import Precision, chosen
from codegen.targets import Target

Family = Callable[[list[Step], Tuning], list[Op]]

_CHECKED_MULTIPLY_ADDS = 30_000_000
_CHECKED_STEPS = 100


class Lowered(NamedTuple):
    program: Program
    error: float  # against the reference, on the example or else on usual observations
    fell_back: bool  # whether the fastest kernels were not accurate enough


def lower(policy: Policy, target: Target, precision: str) -> Lowered:
    """The fastest program that, run in NumPy, gives the policy's actions."""
    chosen(Precision, precision)
    flat = stages(policy)
    families: list[Family] = [partial(lower_real, heights=CORE_HEIGHTS if target.core else VECTOR_HEIGHTS)]
    if target.core:
        families.insert(_floats_are_faster([step for _, steps in flat for step in steps]), lower_fixed)
    for family in families:
        program = _within_flash(policy, flat, family, tuned=target.core is not None)
        usual, extreme = _check(policy, program)
        if usual.passed and extreme.passed:
            return Lowered(program, usual.largest_error, family is not families[0])
    raise CodegenError(
        f"{precision} cannot reproduce this policy: {extreme if usual.passed else usual};"
        " look for huge weights, or a normaliser whose spread is almost zero"
    )


def _floats_are_faster(steps: list[Step]) -> bool:
    """Integers save on each multiply-add, and pay for scaling at each layer. The figures are measured."""
    saved = -100.0
    for _, layer in filter(lambda step: step.is_matrix, steps):
        if not (isinstance(layer, Dense) and layer.activation in (Activation.RELU, Activation.IDENTITY)):
            return False
        saved += 0.85 * layer.weights.size - 3 * (layer.input_size + layer.output_size) - 60
    return saved < 0


def _within_flash(policy: Policy, flat: list[tuple[int, list[Step]]], family: Family, tuned: bool) -> Program:
    """The most unrolled program that takes no more than 1.1 times the weights, plus 4 KB."""
    budget = 1.1 * 4 * policy.parameter_count + 4096
    for tuning in TUNINGS:
        program = assemble(
            policy.input_size, [(n, family(steps, tuning)) for n, steps in flat], tuning, tuned
        )
        if program.flash_bytes <= budget:
            break
    return program


def _check(policy: Policy, program: Program) -> tuple[Comparison, Comparison]:
    """Runs as much of the example, and of the probes, as takes a moment."""
    multiply_adds = sum(n * a.size for leaf, n in policy.network.leaves() for a in leaf.parameters.values())
    rows = _CHECKED_MULTIPLY_ADDS // max(1, multiply_adds)
    extreme = probes(policy, steps=int(np.clip(rows // 10, 2, 16)))
    usual = extreme[:, :3]
    if policy.example is not None:
        usual = policy.example.observations[: np.clip(rows, 4, _CHECKED_STEPS)]
        usual = usual[:, : np.clip(rows // len(usual), 1, 64)].astype(np.float32)
    with np.errstate(all="ignore"):
        first, second = (compare(policy.network, x, program.run(x), policy.run(x)) for x in (usual, extreme))
    return first, second
