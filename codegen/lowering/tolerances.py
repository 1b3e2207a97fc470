"""How much error each precision may add, and how export measures it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.accuracy import FLOAT32, Comparison, Tolerance, compare
from codegen.model.probes import USUAL_SEQUENCES, compare_on_probes, probes
from codegen.options import Precision, chosen

# A narrow weight's error is multiplied by its input, so on probes it grows as soon as they do.
INT16, INT8 = Tolerance(2e-3, far=2), Tolerance(0.1, far=2)
_DEFAULTS = {Precision.FLOAT32: FLOAT32, Precision.INT16: INT16, Precision.INT8: INT8}

_CHECKED_MULTIPLY_ADDS = 30_000_000
_CHECKED_STEPS = 100
_SAMPLED_STEPS = 500  # where the error may be near the tolerance, so that rare inputs decide


class Tolerances(NamedTuple):
    usual: Tolerance
    extreme: Tolerance


FOR_FLOAT32 = Tolerances(FLOAT32, FLOAT32)


def tolerances(precision: str, given: float | None = None) -> Tolerances:
    """The user's own is in the action's units. Extreme inputs are never held to less than the default."""
    default = _DEFAULTS[chosen(Precision, precision)]
    if given is None:
        return Tolerances(default, default)
    if not 0 < given < math.inf:
        raise CodegenError(f"the tolerance must be a positive number, not {given}")
    return Tolerances(Tolerance(given, is_relative=False), replace(default, error=max(given, default.error)))


def check(policy: Policy, program: Program, allowed: Tolerances) -> tuple[Comparison, Comparison]:
    """On usual and on extreme inputs. Runs as much of the example, and of the probes, as takes a moment."""
    multiply_adds = sum(n * a.size for leaf, n in policy.network.leaves() for a in leaf.parameters.values())
    rows = _CHECKED_MULTIPLY_ADDS // max(1, multiply_adds)
    extreme = probes(policy, steps=int(np.clip(rows // 10, 2, 16)))
    if allowed == FOR_FLOAT32:
        steps, samples = _CHECKED_STEPS, [] if policy.example else [extreme[:, :USUAL_SEQUENCES]]
    else:
        steps = _SAMPLED_STEPS
        samples = [probes(policy, int(np.clip(rows // 10, 2, steps)))[:, :USUAL_SEQUENCES]]
    if policy.example is not None:
        example = policy.example.observations[: np.clip(rows, 4, steps)]
        samples.append(example[:, : np.clip(rows // len(example), 1, 64)].astype(np.float32))
    usual = [compare(policy.network, x, program.run(x), policy.run(x), 1, allowed.usual) for x in samples]
    worst = replace(max(usual, key=lambda c: c.share), largest_error=max(c.largest_error for c in usual))
    return worst, compare_on_probes(policy, extreme, program.run(extreme), allowed.extreme)
