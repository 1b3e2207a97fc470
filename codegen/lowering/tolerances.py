"""How much error each precision may add, and how export measures it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.lowering.program import Program
from codegen.model import Policy, Sequential
from codegen.model.accuracy import FLOAT32, Comparison, Tolerance, compare
from codegen.model.arrays import Floats
from codegen.model.containers import widest
from codegen.model.probes import USUAL_SEQUENCES, compare_on_probes, probes, usual_noise, usual_range
from codegen.options import Precision, chosen

# A narrow weight's error is multiplied by its input, so on probes it grows as soon as they do.
INT16, INT8 = Tolerance(2e-3, far=2), Tolerance(0.1, far=2)
_DEFAULTS = {Precision.FLOAT32: FLOAT32, Precision.INT16: INT16, Precision.INT8: INT8}

_CHECKED_MULTIPLY_ADDS = 30_000_000
_NARROW_SPEED = 30  # how much faster NumPy runs the narrow kernels
_CHECKED_STEPS = 100
_SHORT_ROWS = 1200
_VALUES_AT_ONCE = 400_000  # in one layer; it bounds the memory
_RECURRENT_VALUES_AT_ONCE = 3_000_000  # each part of such a sample pays for every step's calls again
# Where the error may be near the tolerance, so that rare inputs decide.
_SAMPLED_STEPS, _SAMPLED_SEQUENCES = 500, 24
_RECURRENT_SEQUENCES = 48  # most of these drift, and so try fewer distinct inputs
# Of a narrow default. The rest is for inputs that were not tried, and a large network is tried on fewer.
_WHOLE_SAMPLES_SHARE, _SHORT_SAMPLES_SHARE = 0.75, 0.6


class Tolerances(NamedTuple):
    usual: Tolerance
    extreme: Tolerance
    sampled: Tolerance  # what export allows on its sample of usual inputs
    plain: Tolerance = FLOAT32  # for the C++ header's `evaluate`, which has floats at every precision


FOR_FLOAT32 = Tolerances(FLOAT32, FLOAT32, FLOAT32)


def tolerances(policy: Policy, precision: str, given: float | None = None) -> Tolerances:
    """The user's own is in the action's units. Extreme inputs are never held to less than the default."""
    default = _DEFAULTS[chosen(Precision, precision)]
    if given is not None:
        if not 0 < given < math.inf:
            raise CodegenError(f"the tolerance must be a positive number, not {given}")
        own = Tolerance(given, is_relative=False)
        extreme, plain = (replace(least, error=max(given, least.error)) for least in (default, FLOAT32))
        return Tolerances(own, extreme, own, plain)
    if default is FLOAT32:
        return FOR_FLOAT32
    usual = replace(default, sizes=_action_sizes(policy))
    is_whole = _NARROW_SPEED * _affordable_rows(policy) >= _SAMPLED_STEPS * _SAMPLED_SEQUENCES
    share = _WHOLE_SAMPLES_SHARE if is_whole else _SHORT_SAMPLES_SHARE
    return Tolerances(usual, default, replace(usual, error=share * usual.error))


def _action_sizes(policy: Policy) -> tuple[float, ...]:
    """Without them, a torque of 0.01 N m at the most could be off by 0.1, and a pulse of 1,500 us by 150."""
    unscaled = Sequential([*filter(None, [policy.observation_clip, policy.actor, policy.action_clip])])
    with np.errstate(all="ignore"):
        samples = _samples(policy, _NARROW_SPEED * _affordable_rows(policy), USUAL_SEQUENCES)
        largest = max(np.abs(unscaled.run(x)).max() for x in samples)
        scale = np.abs(policy.action_scale.scale) if policy.action_scale else np.ones(policy.output_size)
        return tuple(np.nan_to_num(largest * scale).tolist())


class Checker:
    """Runs as much of the example, and of the probes, as takes a moment. Every program gets the same ones."""

    def __init__(self, policy: Policy, allowed: Tolerances, is_narrow: bool) -> None:
        self.policy, self.allowed, rows = policy, allowed, _affordable_rows(policy)
        self.extreme = probes(policy, steps=int(np.clip(rows // 10, 2, 16)))
        if allowed != FOR_FLOAT32:
            most = _RECURRENT_SEQUENCES if policy.recurrent else _SAMPLED_SEQUENCES
            samples = _samples(policy, rows * (_NARROW_SPEED if is_narrow else 1), most)
        else:
            samples = [*_example_start(policy, rows, _CHECKED_STEPS), self.extreme[:, :USUAL_SEQUENCES]]
        if usual_range(policy).is_from_weights:  # only inferred, so the plain range counts too
            samples.append(np.random.default_rng(0).standard_normal(samples[0].shape, np.float32))
        if policy.observations is not None:
            samples.append(policy.observations.astype(np.float32))
        self.usual = [(x, policy.run(x)) for x in samples]
        self.hardest = self.usual[0]  # the sequence that the last program did worst on, up to that step

    def check(self, program: Program) -> tuple[Comparison, Comparison]:
        """On usual and on extreme inputs."""
        policy, allowed = self.policy, self.allowed
        usual = [compare(policy.network, x, program.run(x), y, 1, allowed.sampled) for x, y in self.usual]
        worst, (x, y) = max(zip(usual, self.usual, strict=True), key=lambda pair: pair[0].share)
        part = np.s_[: worst.step + 1, worst.sequence : worst.sequence + 1]
        self.hardest = x[part], y[part]
        worst = replace(worst, largest_error=max(c.largest_error for c in usual))
        return worst, compare_on_probes(policy, self.extreme, program.run(self.extreme), allowed.extreme)


def short_sample(policy: Policy) -> list[Floats]:
    """To choose among programs by. The user's own observations count as much as the seeded ones."""
    rows = int(np.clip(_NARROW_SPEED * _affordable_rows(policy) // 10, 24, _SHORT_ROWS))
    seeded = usual_noise(policy, rows // _SAMPLED_SEQUENCES, _SAMPLED_SEQUENCES)
    own = [] if policy.observations is None else [policy.observations[:rows].astype(np.float32)]
    return [seeded, *(x[:, : max(1, rows // len(x))] for x in own)]


def _affordable_rows(policy: Policy) -> int:
    multiply_adds = sum(agents * leaf.multiply_adds for leaf, agents in policy.network.leaves())
    return _CHECKED_MULTIPLY_ADDS // max(1, multiply_adds)


def _samples(policy: Policy, rows: int, most_sequences: int) -> list[Floats]:
    steps = int(np.clip(rows // USUAL_SEQUENCES, 2, _SAMPLED_STEPS))
    sequences = int(np.clip(rows // steps, USUAL_SEQUENCES, most_sequences))
    at_once = _RECURRENT_VALUES_AT_ONCE if policy.recurrent else _VALUES_AT_ONCE
    parts = min(sequences, 1 + steps * sequences * widest(policy.network) // at_once)
    seeded = np.array_split(usual_noise(policy, steps, sequences), parts, axis=1)
    return [*seeded, *_example_start(policy, rows, _SAMPLED_STEPS)]


def _example_start(policy: Policy, rows: int, steps: int) -> list[Floats]:
    if policy.example is None:
        return []
    example = policy.example.observations[: np.clip(rows, 4, steps)]
    return [example[:, : np.clip(rows // len(example), 1, 64)].astype(np.float32)]
