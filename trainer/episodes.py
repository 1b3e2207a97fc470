"""Episodes: the step limit, actions scaled from [-1, 1], and statistics."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from codegen.model import Clip, Rescale
from trainer.arrays import CPU, Array, on_host
from trainer.environments import Environment, Outcome


def action_ends(environment: Environment) -> tuple[Clip, Rescale]:
    """From a network's output to the environment's units. Actions that lack a bound are not scaled."""
    low, high = (bound.astype(np.float64) for bound in (environment.action_low, environment.action_high))
    # Gymnasium also writes "no bound" as the largest float.
    spanned = (np.maximum(np.abs(low), np.abs(high)) < 1e30) & (low < high)
    inner_low, inner_high = np.where(spanned, low, -1), np.where(spanned, high, 1)
    clip = Clip(np.where(spanned, -1, low), np.where(spanned, 1, high))
    return clip, Rescale((inner_high - inner_low) / 2, (inner_high + inner_low) / 2)


def action_scaler(environment: Environment, count: int = 1) -> Callable[[Array], Array]:
    """That scale, for actions on the environment's device. It is faster if it knows their `count`."""
    rescale = action_ends(environment)[1]
    if rescale.is_identity:
        return lambda actions: actions
    scale, offset = (environment.device.columns(array, count) for array in (rescale.scale, rescale.offset))
    return lambda actions: actions * scale + offset


class Episodes:
    """Call `step`, read the true last observations, then call `restart`.

    With `stagger`, each environment's first episode is cut short at random, so that they do not all end at
    once. Episodes cut in that way are left out of the statistics.
    """

    saved = ("environment", "running", "ended", "totals")

    def __init__(self, environment: Environment, step_limit: int = 0, *, stagger: bool = True) -> None:
        self.environment, self.step_limit = environment, step_limit or environment.step_limit
        device, count = environment.device, environment.count
        self._scaled = action_scaler(environment, count)
        # Of each running episode: 1, its return, its length, and the steps that it was docked.
        self.running, self.totals = device.zeros(4, count), device.zeros(3, count)
        self.running[0] = 1
        self._rows = self.running[1], self.running[2], self.running[3]
        self._one, self._limit, self._some_ended = device.put(1), device.put(self.step_limit), True
        if stagger:
            rng = CPU.generator(environment.settings.seed, 3)
            self.running[3] = device.put(rng.permutation(count) * self.step_limit // count)
        self.ended = ~device.zeros(count, dtype=bool)
        environment.reset(self.ended)

    def step(
        self, actions: Array, further: Iterable[Array] = (), *, cut: bool = False
    ) -> tuple[Array, Array, Array]:
        """Rewards, terminated and truncated. `cut` truncates every episode.

        `further` gives the actions of more steps, which count as part of this one.
        """
        returns, lengths, docked = self._rows
        outcome = self.environment.step(self._scaled(actions))
        lengths += self._one
        for later in further:
            outcome = self._continued(outcome, later)
            lengths += self._one
        rewards, terminated, timed_out = outcome
        returns += rewards
        truncated = lengths + docked >= (0 if cut else self._limit)
        if timed_out is not None:
            truncated |= timed_out
        self.ended = terminated | truncated
        self._some_ended = self.environment.device.may_have(self.ended)
        if self._some_ended:
            truncated = self.ended ^ terminated
            self.totals += self.running[:3] * (terminated | (truncated & np.logical_not(docked)))
        return rewards, terminated, truncated

    def _continued(self, outcome: Outcome, actions: Array) -> Outcome:
        """What follows a failure earns nothing."""
        earned, failed = outcome.rewards.copy(), outcome.terminated.copy()  # the step may overwrite them
        late = None if outcome.truncated is None else outcome.truncated.copy()
        rewards, terminated, timed_out = self.environment.step(self._scaled(actions))
        if timed_out is not None:
            late = timed_out if late is None else late | timed_out
        return Outcome(np.where(failed, earned, earned + rewards), failed | terminated, late)

    def restart(self) -> None:
        if self._some_ended:
            np.copyto(self.running[1:], 0, where=self.ended)
        self.environment.reset(self.ended)

    def statistics(self) -> dict[str, float]:
        """Of the episodes that have ended since the last call."""
        count, returns, lengths = on_host(self.totals.sum(1)).tolist()
        self.totals[:] = 0
        return {
            "episodes": count,
            "return": returns / (count or math.nan),
            "length": lengths / (count or math.nan),
        }
