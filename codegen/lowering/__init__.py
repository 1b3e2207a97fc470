"""From a policy to a program. Every decision about the generated code is taken here."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.lowering.fixed import FixedKernels
from codegen.lowering.paths import Kernels
from codegen.lowering.planner import assemble
from codegen.lowering.products import Product
from codegen.lowering.program import Program
from codegen.lowering.real import VECTOR_HEIGHTS, RealKernels
from codegen.lowering.steps import flattened
from codegen.lowering.tiling import TUNINGS, Tuning
from codegen.lowering.tiny import floats_are_faster
from codegen.lowering.tolerances import Checker, Tolerances, tolerances
from codegen.lowering.widening import Ladder, climb, ladder_for
from codegen.model import Graph, Policy
from codegen.model.accuracy import Comparison
from codegen.model.probes import usual_range
from codegen.options import Precision
from codegen.targets import Family, Target

_SOFT_FLOAT_BYTES = 1200
_SMALLEST_CODE = 100  # a byte price at which nothing is unrolled, as in plain C
# An RP2350 waits for each byte that its cache lacks. Past this share of float weights and so many bytes more,
# a small network without tables would wait longer than in plain loops.
_SERIAL_FLASH_SHARE, _SERIAL_FLASH_ROOM = 1.25, 480
_SERIAL_LEAST_WEIGHTS = 200  # with fewer, no code of ours is that small
_SERIAL_MOST_PRICE = 1.8  # past it, little flash is saved for many cycles
_SERIAL_LEAST_PRICES = {32: 0.2, 16: 0.2, 8: 0.4}  # by the weights' bits: at 8, code is much of the wait
# Narrow layers first try to do without normalising. That is kept only where much of the tolerance is left.
_LEAN_SLACK, _LEAN_SHARE = 80, 0.5


class _Attempt(NamedTuple):
    kernels: Kernels
    share: float = 0.75  # of the tolerance that they may use, leaving room for inputs that were not tried
    is_fallback: bool = False


_LEAN_WORDS = _Attempt(FixedKernels(noise=1e-6), share=0.25)
_WORDS = _Attempt(FixedKernels())
_WORDS_AND_FLOATS = _Attempt(FixedKernels(floats_between=True))
_CORE_FLOATS = _Attempt(RealKernels())
_TINY_FLOATS = _Attempt(RealKernels(joins_tiny_layers=True))
_VECTOR_FLOATS = _Attempt(RealKernels(VECTOR_HEIGHTS))


class Lowered(NamedTuple):
    program: Program
    error: float  # against the reference, on usual observations
    tolerances: Tolerances
    fell_back: bool  # whether integers were not accurate enough for float32

    @property
    def accuracy(self) -> str:
        return f"at most {self.error:.1e} on a sample, in the action's units, against the float64 reference"


def lower(policy: Policy, target: Target, precision: str, tolerance: float | None = None) -> Lowered:
    """The fastest program that, run in NumPy, gives the policy's actions; if none is close, the closest."""
    allowed = tolerances(policy, precision, tolerance)
    family, flat = target.family, flattened(policy)
    passing: list[Lowered] = []
    checks: list[tuple[Comparison, Comparison]] = []

    def judge(program: Program, is_fallback: bool = False) -> float:
        """The error, as a share of what is allowed."""
        usual, extreme = checker.check(program)
        checks.append((usual, extreme))
        if not (usual.passed and extreme.passed):
            return max(usual.error / usual.allowed, extreme.error / extreme.allowed)
        passing.append(Lowered(program, usual.largest_error, allowed, is_fallback))
        return usual.share

    def narrow(ladder: Ladder, closer: Mapping[str, Product], slack: float = 0) -> Program:
        kernels = FixedKernels(product=ladder.products[0], closer=closer, slack=slack)
        return _within_flash(policy, flat, kernels, family, ladder.products[0].weight_bits)

    with np.errstate(all="ignore"):  # absurd weights overflow here, and then fail the check
        checker = Checker(policy, allowed, is_narrow=precision != Precision.FLOAT32)
        if precision == Precision.FLOAT32:
            for attempt in _for_float32(family, flat):
                program = _within_flash(policy, flat, attempt.kernels, family)
                if judge(program, attempt.is_fallback) <= attempt.share:
                    return passing[-1]
        else:
            is_tiny = floats_are_faster(flat, family, precision)
            if is_tiny and judge(_within_flash(policy, flat, _TINY_FLOATS.kernels, family)) <= 1:
                return passing[-1]
            ladder = ladder_for(precision, family)
            if family.has_assembly:
                lean, plain = narrow(ladder, {}, _LEAN_SLACK), narrow(ladder, {})
                if len(lean.ops) < len(plain.ops) and judge(lean) <= _LEAN_SHARE:
                    return passing[-1]
            climb(checker, ladder, partial(narrow, ladder), judge)
    if passing:
        return min(passing, key=lambda lowered: lowered.error)
    usual, extreme = checks[-1]
    remedy = "look for huge weights, or a normaliser whose spread is almost zero"
    if tolerance or precision != Precision.FLOAT32:
        remedy = "take a wider `precision`, or accept the error with `tolerance`"
    if usual_range(policy).is_from_weights:
        remedy += (
            ". Its weights expect inputs that are not about 1 around 0, so give real ones with `example`"
        )
    raise CodegenError(
        f"{precision} cannot reproduce this policy: {extreme if usual.passed else usual}; {remedy}"
    )


def _for_float32(family: Family, flat: Graph) -> list[_Attempt]:
    if family is Family.VECTOR:
        return [_VECTOR_FLOATS]
    if floats_are_faster(flat, family, Precision.FLOAT32):
        return [_TINY_FLOATS, _WORDS]
    return [_LEAN_WORDS, _WORDS, _WORDS_AND_FLOATS, _CORE_FLOATS._replace(is_fallback=True)]


def _within_flash(
    policy: Policy, flat: Graph, kernels: Kernels, family: Family, weight_bits: int = 32
) -> Program:
    """The most unrolled code, and the fastest tables, that fit in 1.2 times the weights plus 4 KB."""
    room = 4096 - _SOFT_FLOAT_BYTES * family.lacks_fpu
    has_serial_limit = family is Family.BURSTS and policy.parameter_count >= _SERIAL_LEAST_WEIGHTS
    least_price = _SERIAL_LEAST_PRICES[weight_bits] if family is Family.BURSTS else 0
    tunings = (
        Tuning(max(price, least_price) if family.has_assembly else _SMALLEST_CODE, degree, family)
        for price, degree, *_ in TUNINGS
        if degree > 2 or family is Family.DSP
    )
    for tuning in dict.fromkeys(tunings):
        program = assemble(flat, kernels, tuning)
        bits = program.weight_bits * policy.parameter_count + sum(
            (width - program.weight_bits) * program.weight_counts[label]
            for label, width in program.wider_layers.items()
        )
        limit = 1.2 * bits / 8 + room
        if (
            has_serial_limit
            and tuning.byte_price < _SERIAL_MOST_PRICE
            and not any(op.tables for op in program.ops)
        ):
            limit = min(limit, _SERIAL_FLASH_SHARE * 4 * policy.parameter_count + _SERIAL_FLASH_ROOM)
        if program.flash_bytes <= limit:
            break
    return program
