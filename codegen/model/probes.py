"""Seeded observations that go where a normal flight never does."""

import numpy as np

from codegen.model.accuracy import usual_range
from codegen.model.arrays import FLOAT32_MAX, Floats
from codegen.model.policy import Policy

# One sequence for each of these multiples of the usual spread.
_GAINS = (1, 1, 1, 0, 1e-3, 4, 16, 128, 2048, 65536)


def probes(policy: Policy, steps: int) -> Floats:
    """Float32 sequences from rest to far past the point where every activation and clip saturates."""
    example = None if policy.example is None else policy.example.observations
    centre, spread = usual_range(policy.network, example)
    noise = np.random.default_rng(0).normal(size=(steps, len(_GAINS), policy.input_size))
    sequences = centre + spread * noise * np.array(_GAINS)[:, None]
    if (clip := policy.observation_clip) is not None:
        beyond = np.stack([clip.low - spread, clip.high + spread])
        sequences = np.hstack([sequences, np.where(np.isfinite(beyond), beyond, sequences[:, :2])])
    result: Floats = sequences.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    return result
