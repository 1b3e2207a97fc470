"""Seeded observations that go where a normal flight never does."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from codegen.model.accuracy import FLOAT32, Comparison, Tolerance, compare
from codegen.model.arrays import FLOAT32_MAX, Floats
from codegen.model.input_range import InputRange, input_range
from codegen.model.policy import Policy

USUAL_SEQUENCES = 3  # they come first
# One sequence for each of these multiples of the usual spread.
_GAINS = (*[1] * USUAL_SEQUENCES, 0, 1e-3, 4, 16, 128, 2048, 65536)
_DRIFT_STEPS = (1, 20, 300)  # over how many steps an input changes, for the sequences in turn


def probes(policy: Policy, steps: int) -> Floats:
    """Float32 sequences from rest to far past the point where every activation and clip saturates."""
    spread, sequences = usual_range(policy).spread, _noise(policy, steps, _GAINS)
    if (clip := policy.observation_clip) is not None:
        beyond = np.stack([clip.low - spread, clip.high + spread])
        is_finite, inside = np.isfinite(beyond), sequences[:, :2]
        outside: Floats = np.where(is_finite, beyond, inside)
        sequences = np.hstack([sequences, outside])
    return _as_float32(sequences)


def usual_noise(policy: Policy, steps: int, sequences: int) -> Floats:
    return _as_float32(_noise(policy, steps, [1] * sequences))


def usual_observations(policy: Policy, steps: int) -> Floats:
    """The start of the example or, without one, the probes of the usual spread."""
    source = probes(policy, steps) if policy.example is None else policy.example.observations
    return source[:steps, :USUAL_SEQUENCES].astype(np.float32)


def compare_on_probes(
    policy: Policy, observations: Floats, actions: Floats, tolerance: Tolerance = FLOAT32
) -> Comparison:
    """Rounding is relative to the largest input, so far from the usual range the tolerance grows with it."""
    centre, spread, _ = usual_range(policy)
    clipped = policy.observation_clip.run(observations) if policy.observation_clip else observations
    distance = np.abs((clipped - centre) / spread).max(axis=(0, 2), keepdims=True)
    unit = (distance / tolerance.far).clip(min=1)
    return compare(policy.network, observations, actions, policy.run(observations), unit, tolerance)


def _noise(policy: Policy, steps: int, gains: Sequence[float]) -> Floats:
    centre, spread, _ = usual_range(policy)
    noise = np.random.default_rng(0).normal(size=(steps, len(gains), len(centre)))
    if policy.recurrent:  # a memory averages white noise away, but adds up what drifts
        kept = np.resize(1 - 1 / np.array(_DRIFT_STEPS), len(gains))[:, None]
        renewed = np.sqrt(1 - kept**2)
        for before, now in pairwise(noise):
            now *= renewed
            now += kept * before
    factors = np.array(gains)[:, None]
    offsets = spread * noise * factors
    sequences: Floats = centre + offsets
    return sequences


def _as_float32(values: Floats) -> Floats:
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)


def usual_range(policy: Policy) -> InputRange:
    example = policy.example.observations if policy.example else None
    return input_range(policy.network, example, policy.observations)
