"""What a checkpoint remembers of its training: the conditions, and how it scored under them."""

import math
from dataclasses import dataclass

from codegen.errors import CodegenError

FIT_TO_FLY = 0.9  # the least share of episodes that must succeed


@dataclass(frozen=True)
class Conditions:
    """Of a quadrotor's episodes, as the settings of the same names give them."""

    task: str
    noise: float  # in multiples of the standard sensor noise
    delay: float  # the longest, in seconds
    randomisation: float  # multiplies the airframe's uncertainties

    def __post_init__(self) -> None:
        amounts = (self.noise, self.delay, self.randomisation)
        if self.task not in ("hover", "track") or not all(0 <= amount < math.inf for amount in amounts):
            raise CodegenError("the task must be hover or track, and the other conditions finite and from 0")

    def __str__(self) -> str:
        noise = _multiple(self.noise, "the standard", "noise")
        delay = f"up to {1000 * self.delay:g} ms of delay" if self.delay else "no delay"
        return ", ".join(
            [self.task, noise, delay, _multiple(self.randomisation, "the airframe's", "uncertainty")]
        )


def _multiple(factor: float, whose: str, what: str) -> str:
    return {0.0: f"no {what}", 1.0: f"{whose} {what}"}.get(factor, f"{factor:g} times {whose} {what}")


@dataclass(frozen=True)
class Score:
    """Success and error are for tasks with a target. An episode succeeds if it lasts, and ends near it."""

    episodes: int
    mean_return: float
    success: float | None = None
    final_error: float | None = None  # the median; a lost episode counts as infinitely far
    error_unit: str = ""
    still_success: float | None = None  # where the target moves: the success when it stands still
    learned: bool = True  # whether it clearly beats a constant action

    def __post_init__(self) -> None:
        if not all(0 <= share <= 1 for share in (self.success, self.still_success) if share is not None):
            raise CodegenError("a share of successes must be from 0 to 1")

    @property
    def flaw(self) -> str:
        """Why it must not be flown, if it must not. Lagging behind a moving target is no reason."""
        if not self.learned:
            return "it learned nothing: a constant action earns as much"
        holding = self.success if self.still_success is None else self.still_success
        if holding is not None and holding < FIT_TO_FLY:
            return f"it holds its target in {holding:.1%} of its episodes, and {FIT_TO_FLY:.0%} are needed"
        return ""

    def __str__(self) -> str:
        parts = [f"return {self.mean_return:.1f}"]
        if self.success is not None:
            parts.append(f"{self.success:.1%} success")
        if self.still_success is not None:
            parts[-1] += f" ({self.still_success:.1%} with the target standing still)"
        if self.final_error == math.inf:
            parts.append("most episodes lost")
        elif self.final_error is not None:
            parts.append(f"median final error {self.final_error:.3f} {self.error_unit}".rstrip())
        return ", ".join(parts)
