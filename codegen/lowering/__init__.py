"""From a policy to a program. Every decision about the generated code is taken here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.lowering.fixed import lower_fixed
from codegen.lowering.ops import Op
from codegen.lowering.planner import assemble
from codegen.lowering.program import Program
from codegen.lowering.real import CORE_HEIGHTS, VECTOR_HEIGHTS, lower_real
from codegen.lowering.steps import Step, stages
from codegen.lowering.tiling import TUNINGS, Tuning
from codegen.model import LSTM, Activation, Dense, Policy
from codegen.model.accuracy import Comparison, compare
from codegen.model.probes import USUAL_SEQUENCES, compare_on_probes, probes
from codegen.options import Precision, chosen
from codegen.targets import Target

_CHECKED_MULTIPLY_ADDS = 30_000_000
_CHECKED_STEPS = 100


class _Family(NamedTuple):
    lower: Callable[[list[Step], Tuning], list[Op]]
    share: float = 0.75  # of the tolerance that it may use, leaving room for inputs that were not tried


_LEAN_INTEGERS = _Family(partial(lower_fixed, noise=2e-7), share=0.25)
_INTEGERS = _Family(partial(lower_fixed, noise=0))
_CORE_FLOATS = _Family(partial(lower_real, heights=CORE_HEIGHTS))
_VECTOR_FLOATS = _Family(partial(lower_real, heights=VECTOR_HEIGHTS))


class Lowered(NamedTuple):
    program: Program
    error: float  # against the reference, on the example or else on usual observations
    fell_back: bool  # whether it takes floats because integers, though faster, were not accurate enough


def lower(policy: Policy, target: Target, precision: str) -> Lowered:
    """The fastest program that, run in NumPy, gives the policy's actions; if none is close, the closest."""
    chosen(Precision, precision)
    flat = stages(policy)
    if target.core is None:
        families = [_VECTOR_FLOATS]
    elif _floats_are_faster([step for _, steps in flat for step in steps]):
        families = [_CORE_FLOATS, _INTEGERS]
    else:
        families = [_LEAN_INTEGERS, _INTEGERS, _CORE_FLOATS]
    passing = []
    for family in families:
        with np.errstate(all="ignore"):  # absurd weights overflow here, and then fail the check
            program = _within_flash(policy, flat, family, tuned=target.core is not None)
            usual, extreme = _check(policy, program)
        if usual.passed and extreme.passed:
            fell_back = family is _CORE_FLOATS and family is not families[0]
            passing.append(Lowered(program, usual.largest_error, fell_back))
            if usual.share <= family.share:
                return passing[-1]
    if passing:
        return min(passing, key=lambda lowered: lowered.error)
    raise CodegenError(
        f"{precision} cannot reproduce this policy: {extreme if usual.passed else usual};"
        " look for huge weights, or a normaliser whose spread is almost zero"
    )


def _floats_are_faster(steps: list[Step]) -> bool:
    """Integers save cycles on each multiply-add, and pay for each input and layer, as measured."""
    matrices = [step.layer for step in steps if step.is_matrix or isinstance(step.layer, LSTM)]
    straight = (Activation.RELU, Activation.IDENTITY)
    plain = [layer for layer in matrices if isinstance(layer, Dense) and layer.activation in straight]
    saved = sum(0.85 * layer.weights.size - 35 for layer in plain) - 4 * steps[0].layer.input_size - 20
    return len(plain) == len(matrices) and saved < 0


def _within_flash(
    policy: Policy, flat: list[tuple[int, list[Step]]], family: _Family, tuned: bool
) -> Program:
    """The most unrolled program that takes no more than 1.1 times the weights, plus 4 KB."""
    budget = 1.1 * 4 * policy.parameter_count + 4096
    for tuning in TUNINGS:
        calls = [(agents, family.lower(steps, tuning)) for agents, steps in flat]
        program = assemble(policy.input_size, calls, tuning, tuned)
        if program.flash_bytes <= budget:
            break
    return program


def _check(policy: Policy, program: Program) -> tuple[Comparison, Comparison]:
    """Runs as much of the example, and of the probes, as takes a moment."""
    multiply_adds = sum(n * a.size for leaf, n in policy.network.leaves() for a in leaf.parameters.values())
    rows = _CHECKED_MULTIPLY_ADDS // max(1, multiply_adds)
    extreme = probes(policy, steps=int(np.clip(rows // 10, 2, 16)))
    usual = extreme[:, :USUAL_SEQUENCES]
    if policy.example is not None:
        usual = policy.example.observations[: np.clip(rows, 4, _CHECKED_STEPS)]
        usual = usual[:, : np.clip(rows // len(usual), 1, 64)].astype(np.float32)
    return (
        compare(policy.network, usual, program.run(usual), policy.run(usual)),
        compare_on_probes(policy, extreme, program.run(extreme)),
    )
