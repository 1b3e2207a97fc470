"""How much error each precision may add."""

import math
from dataclasses import replace
from typing import NamedTuple

from codegen.errors import CodegenError
from codegen.model.accuracy import FLOAT32, Tolerance
from codegen.options import Precision, chosen

# A narrow weight's error is multiplied by its input, so on probes it grows as soon as they do.
INT16, INT8 = Tolerance(2e-3, far=2), Tolerance(0.1, far=2)
_DEFAULTS = {Precision.FLOAT32: FLOAT32, Precision.INT16: INT16, Precision.INT8: INT8}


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
