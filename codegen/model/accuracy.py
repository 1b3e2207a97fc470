"""What it means for two sets of actions to be equal."""

from dataclasses import dataclass

import numpy as np

from codegen.model.activations import Activation
from codegen.model.arrays import Floats
from codegen.model.containers import with_leaves
from codegen.model.input_range import input_range
from codegen.model.layers import Activate, Layer
from codegen.model.vectors import Argmax

TOLERANCE = 1e-5
_ROUNDING_TRIALS = 8
_ROUNDING_MARGIN = 8
_MOST_ROUNDING = 100  # tolerances; without a cap, one damaged weight of 1e30 would excuse any error


@dataclass(frozen=True)
class Tolerance:
    error: float = TOLERANCE
    is_relative: bool = True  # to a step's largest action, where that is over 1
    far: float = 128  # on probes, it grows with the input from this many spreads out
    sizes: tuple[float, ...] = ()  # of each action, where known; it is never relative to more than that


FLOAT32 = Tolerance()


@dataclass(frozen=True)
class Comparison:
    """The largest error, and the place that comes closest to what is allowed there."""

    largest_error: float
    share: float  # of the plain tolerance, at the most; it makes no allowance for rounding
    step: int
    sequence: int
    action: int
    error: float
    allowed: float

    @property
    def passed(self) -> bool:
        return self.error <= self.allowed

    def __str__(self) -> str:
        return (
            f"action {self.action} at step {self.step} of sequence {self.sequence}"
            f" is off by {self.error:.2g}, where {self.allowed:.2g} is allowed"
        )


def compare(
    network: Layer,
    observations: Floats,
    actions: Floats,
    expected: Floats,
    unit: Floats | float = 1,
    tolerance: Tolerance = FLOAT32,
) -> Comparison:
    """Allows the tolerance, times a step's largest action or `unit`, whichever is larger.

    Where float32 itself cannot do that well on these observations, its rounding is allowed, up to a cap.
    """
    *others, last = (leaf for leaf, _ in network.leaves())
    if isinstance(last, Argmax):
        network = with_leaves(network, iter([*others, Activate(last.size, Activation.IDENTITY)]))
        actions, expected = _as_logits(network.run(observations), actions, expected)
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(np.abs(actions.astype(np.float64) - expected), nan=np.inf, posinf=np.inf)
    size = np.nan_to_num(np.abs(expected), posinf=0).max(axis=-1, keepdims=True)
    counted = size * tolerance.is_relative
    scale = np.maximum(unit, counted)
    allowed = np.broadcast_to(tolerance.error * scale, error.shape)
    if tolerance.sizes and not isinstance(last, Argmax):
        of_each, least = tolerance.error * np.array(tolerance.sizes), TOLERANCE * size.clip(min=1)
        most = np.maximum(of_each, least)
        allowed = np.minimum(allowed, most)
    share = float((error / allowed).max())
    if share > 1 and tolerance == FLOAT32:
        rounding = _ROUNDING_MARGIN * _float32_error(network, observations)
        allowed = np.clip(rounding, allowed, _MOST_ROUNDING * allowed)
    worst = step, sequence, action = np.unravel_index(np.argmax(error / allowed), error.shape)
    return Comparison(
        float(error.max()),
        share,
        int(step),
        int(sequence),
        int(action),
        float(error[worst]),
        float(allowed[worst]),
    )


def _as_logits(logits: Floats, given: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Another index is off by half the gap between the two logits, as each may have moved that far."""
    matches = [np.arange(logits.shape[-1]) == index for index in (given, expected)]
    chosen = [
        np.where(m.any(axis=-1, keepdims=True), (logits * m).sum(axis=-1, keepdims=True), np.nan)
        for m in matches
    ]
    return logits + (chosen[0] - chosen[1]) / 2, logits


def _float32_error(network: Layer, observations: Floats) -> Floats:
    """Per sequence, how far plain float32 strays when the inputs move by a rounding of the largest."""
    centre, spread, _ = input_range(network, observations)
    rng = np.random.default_rng(0)
    worst = np.zeros((1, observations.shape[1], 1))
    with np.errstate(all="ignore"):
        peak = np.abs((observations - centre) / spread).max(axis=-1, keepdims=True)
        nudge = 2.0**-24 * spread * peak
        exact = network.run(observations)
        for _ in range(_ROUNDING_TRIALS):
            rounded = network.run(observations + nudge * rng.normal(size=nudge.shape), np.float32)
            error = np.nan_to_num(np.abs(rounded - exact), posinf=0)
            largest = error.max(axis=(0, 2), keepdims=True)
            worst = np.maximum(worst, largest)
    return worst
