"""From a policy to a program. Every decision about the generated code is taken here."""

from functools import partial
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.lowering.fixed import lower_fixed
from codegen.lowering.planner import Lower, assemble
from codegen.lowering.products import BYTES, LONG_PAIRS, OVERLAPPING_BYTES, PAIRS
from codegen.lowering.program import Program
from codegen.lowering.real import CORE_HEIGHTS, VECTOR_HEIGHTS, lower_real
from codegen.lowering.steps import flattened
from codegen.lowering.tiling import TUNINGS, Tuning
from codegen.lowering.tolerances import Tolerances, check, tolerances
from codegen.model import GRU, Activation, Convolution, Dense, Graph, Policy
from codegen.model.probes import usual_range
from codegen.options import Precision
from codegen.targets import Family, Target

_SOFT_FLOAT_BYTES = 1200
_SMALLEST_CODE = 100  # a byte price at which nothing is unrolled, as in plain C


class _Kernels(NamedTuple):
    lower: Lower
    share: float = 0.75  # of the tolerance that they may use, leaving room for inputs that were not tried
    is_fallback: bool = False
    least_byte_price: float = 0


_LEAN_WORDS = _Kernels(partial(lower_fixed, noise=1e-6), share=0.25)
_WORDS = _Kernels(lower_fixed)
_PAIRS = _Kernels(partial(lower_fixed, product=PAIRS), share=0.6)
_LONG_PAIRS = _Kernels(partial(lower_fixed, product=LONG_PAIRS), is_fallback=True)
_BYTES = _Kernels(partial(lower_fixed, product=BYTES))
# 8 bits are chosen to save flash, so their assembly is unrolled less.
_OVERLAPPING_BYTES = _Kernels(partial(lower_fixed, product=OVERLAPPING_BYTES), least_byte_price=0.6)
_UNPACKED_BYTES = _BYTES._replace(is_fallback=True, least_byte_price=0.6)
_CORE_FLOATS = _Kernels(partial(lower_real, heights=CORE_HEIGHTS))
_VECTOR_FLOATS = _Kernels(partial(lower_real, heights=VECTOR_HEIGHTS))


class Lowered(NamedTuple):
    program: Program
    error: float  # against the reference, on usual observations
    tolerances: Tolerances
    fell_back: bool  # whether faster kernels were not accurate enough

    @property
    def accuracy(self) -> str:
        return f"at most {self.error:.1e} on a sample, in the action's units, against the float64 reference"

    @property
    def description(self) -> str:
        product = self.program.product
        kernels = f"{product.weight_bits}-bit integer" if product else "float"
        if not self.fell_back:
            return kernels
        detail = {LONG_PAIRS: " with 64-bit sums", BYTES: ", unpacked"}[product] if product else ""
        return f"{kernels}{detail}; the faster ones lose accuracy on these weights"


def lower(policy: Policy, target: Target, precision: str, tolerance: float | None = None) -> Lowered:
    """The fastest program that, run in NumPy, gives the policy's actions; if none is close, the closest."""
    allowed, flat, passing = tolerances(policy, precision, tolerance), flattened(policy), []
    for kernels in _candidates(Precision(precision), target.family, flat):
        with np.errstate(all="ignore"):  # absurd weights overflow here, and then fail the check
            program = _within_flash(policy, flat, kernels, target.family)
            usual, extreme = check(policy, program, allowed)
        if usual.passed and extreme.passed:
            passing.append(Lowered(program, usual.largest_error, allowed, kernels.is_fallback))
            if usual.share * allowed.sampled.error <= kernels.share * allowed.usual.error:
                return passing[-1]
    if passing:
        return min(passing, key=lambda lowered: lowered.error)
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


def _candidates(precision: Precision, family: Family, flat: Graph) -> list[_Kernels]:
    """The fastest first."""
    if precision is Precision.INT16:
        return [_PAIRS, _LONG_PAIRS]
    if precision is Precision.INT8:
        return [_OVERLAPPING_BYTES, _UNPACKED_BYTES] if family.has_assembly else [_BYTES]
    if family is Family.VECTOR:
        return [_VECTOR_FLOATS]
    if family.has_assembly and _floats_are_faster(flat):
        return [_CORE_FLOATS, _WORDS]
    return [_LEAN_WORDS, _WORDS, _CORE_FLOATS._replace(is_fallback=True)]


def _floats_are_faster(flat: Graph) -> bool:
    """Integers save cycles on each multiply-add, and pay for each input and layer, as measured."""
    layers = [leaf for leaf, _ in flat.leaves()]
    matrices = [layer for layer in layers if isinstance(layer, Dense | GRU | Convolution)]
    straight = (Activation.RELU, Activation.IDENTITY)
    plain = [layer for layer in matrices if isinstance(layer, Dense) and layer.activation in straight]
    saved = sum(0.85 * layer.weights.size - 35 for layer in plain) - 4 * layers[0].input_size - 20
    return len(plain) == len(matrices) and saved < 0


def _within_flash(policy: Policy, flat: Graph, kernels: _Kernels, family: Family) -> Program:
    """The most unrolled code, and the fastest tables, that fit in 1.1 times the weights plus 4 KB."""
    room = 4096 - _SOFT_FLOAT_BYTES * (family is Family.INTEGER)
    tunings = (
        Tuning(price if family.has_assembly else _SMALLEST_CODE, degree, family)
        for price, degree, _ in TUNINGS
        if price >= kernels.least_byte_price
    )
    for tuning in dict.fromkeys(tunings):
        program = assemble(flat, kernels.lower, tuning)
        if program.flash_bytes <= 1.1 * program.weight_bits / 8 * policy.parameter_count + room:
            break
    return program
