"""Whether to fly a quadrotor's policy, in words."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from codegen.evaluation.comparison import Comparison
from codegen.evaluation.results import Evaluation
from codegen.evaluation.trials import MOST_JITTER
from codegen.model.closed_loop import NEAR
from codegen.model.training import FIT_TO_FLY

_SLACK = 2  # a figure counts against a policy from this many times its goal
_HEADLINES = {
    "unfit": "Do not fly this policy.",
    "hovers": "This policy holds a calm hover, but an upset may crash it.",
    "limited": "This policy flies in simulation, within limits.",
    "fit": "This policy is fit for a careful first flight.",
}


class Verdict(NamedTuple):
    level: Literal["unfit", "hovers", "limited", "fit"]
    reasons: list[str]  # whole sentences

    @property
    def headline(self) -> str:
        return _HEADLINES[self.level]


def verdict(evaluation: Evaluation, flaw: str, latency: float) -> Verdict:
    """`flaw` is what training held against the policy, and `latency` is the aircraft's."""
    success = evaluation.compiled.summary.success or 0
    starts = f"It recovers from {success:.1%} of the hard starts"
    faults = [f"Its training says that {flaw}."] if flaw else []
    if success < FIT_TO_FLY:
        faults.append(f"{starts}, and {FIT_TO_FLY:.0%} are needed.")
        if evaluation.comparison:
            calm = evaluation.margins["wind"].survival[0]
            faults.append(_hover(calm, evaluation.comparison.latency))
            if calm >= FIT_TO_FLY and not flaw:
                return Verdict("hovers", faults)
    if faults:
        return Verdict("unfit", faults)
    if limits := list(_limits(evaluation, latency)):
        return Verdict("limited", [f"{starts}.", *limits])
    trials = ""
    if evaluation.comparison:
        meets = all(figure <= trial.goal for trial, figure, _ in evaluation.comparison.figures())
        trials = f", and {'meets' if meets else 'is within twice'} the goal in every trial"
    return Verdict(
        "fit", [f"{starts}{trials}.", "A simulation is only as good as the airframe that it was given."]
    )


def _hover(share: float, latency: float) -> str:
    return (
        f"Started in a calm hover, with the standard noise and {1000 * latency:g} ms of delay,"
        f" {share:.0%} of its flights stay within {NEAR} m."
    )


def _limits(evaluation: Evaluation, latency: float) -> Iterator[str]:
    delay = evaluation.margins["delay"].survived or 0
    if delay < latency:
        yield f"It survives {1000 * delay:g} ms of delay, but the airframe has {1000 * latency:g}."
    jitter = evaluation.margins["noise"].jitter[1]
    if jitter is not None and jitter > _SLACK * MOST_JITTER:
        yield f"Under noise its jitter is {jitter:.3f}, which heats motors; {MOST_JITTER} is calm."
    if evaluation.comparison:
        yield from _missed_trials(evaluation.comparison)


def _missed_trials(comparison: Comparison) -> Iterator[str]:
    missed = [(trial, figure) for trial, figure, _ in comparison.figures() if figure > _SLACK * trial.goal]
    if failed := [trial.name for trial, figure in missed if math.isinf(figure)]:
        yield f"It fails these trials: {'; '.join(failed)}."
    if poor := [f"{trial.name}, {trial.shown(figure)}" for trial, figure in missed if math.isfinite(figure)]:
        yield f"It is over twice the goal in these trials: {'; '.join(poor)}."
