"""What the generated self-test compares against."""

from dataclasses import dataclass

import numpy as np

from codegen.lowering.program import Program
from codegen.lowering.tolerances import INT16
from codegen.model import Policy
from codegen.model.accuracy import TOLERANCE
from codegen.model.arrays import Floats
from codegen.model.probes import usual_observations

_STEPS = 3
_STORED_OBSERVATIONS, _ACTIONS_PER_STEP = 192, 24  # these bound its size, however wide the policy is
_CHECKSUM_MULTIPLIER = 2654435761  # odd, so that a change to any one word changes the checksum


@dataclass(frozen=True, eq=False)
class SelfTest:
    """Step t reads input i from observations[(t * inputs + i) % size], and checks every `stride`th action."""

    observations: Floats
    actions: Floats
    stride: int
    tolerance: float
    checksum: int
    multiplier: int = _CHECKSUM_MULTIPLIER


def plan_self_test(policy: Policy, program: Program) -> SelfTest:
    rows = usual_observations(policy, _STEPS).transpose(1, 0, 2).ravel()
    stored = rows[: min(_STORED_OBSERVATIONS, _STEPS * policy.input_size)]
    observations = np.resize(stored, (_STEPS, 1, policy.input_size))
    expected = policy.run(observations)
    rounding = np.abs(program.run(observations) - expected).max()
    # Builds differ in how floats round, which can move a 16-bit input by a step. The weights' error is fixed.
    least, factor = (2 * TOLERANCE, 8) if program.weight_bits == 32 else (INT16.error, 2)
    tolerance = max(least * float(np.abs(expected).max(initial=1)), factor * float(rounding))
    stride = -(-policy.output_size // _ACTIONS_PER_STEP)
    actions = expected[:, 0, ::stride].astype(np.float32)
    return SelfTest(stored, actions, stride, float(f"{tolerance:.1g}"), _checksum(program))


def _checksum(program: Program) -> int:
    """checksum = checksum * multiplier + word, over every constant in order."""
    words = program.words
    powers = np.full(len(words), _CHECKSUM_MULTIPLIER, np.uint32)
    powers[0] = 1
    return int((words[::-1] * powers.cumprod(dtype=np.uint32)).sum(dtype=np.uint32))
