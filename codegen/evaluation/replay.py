"""Proves that a log's actions are this policy's answers to the log's observations."""

import numpy as np

from codegen.errors import CodegenError
from codegen.evaluation.controllers import Library
from codegen.formats.flight_log import FlightLog
from codegen.lowering.tolerances import INT16
from codegen.model import Policy
from codegen.model.interface import drives_rotors
from codegen.toolchain.verify import Check

_ROUNDING_TRIALS = 4
_ROUNDING_MARGIN = 3
_MOST_ROUNDING = 0.02  # of an action; past this, another policy could pass as well


@np.errstate(all="ignore")  # a log may hold any number
def check_log(policy: Policy, library: Library, log: FlightLog, tolerance: float) -> Check:
    """Allows twice the tolerance, once for each side, and what the rounding of the log's numbers explains."""
    # Both sides have the same weights, so int8's own error must not excuse a difference.
    tolerance = min(tolerance, INT16.error)
    flown, resets, commits = log.schedule()
    observations, logged, lines = log.observations[flown], log.actions[flown], log.lines[flown]
    actions = library.replayed(observations, resets, commits)
    answered = np.isfinite(actions).all(axis=1)
    if not answered.any():
        raise CodegenError("the log has no row in which the policy was active and its observation finite")
    rng, moved, steps = np.random.default_rng(0), 0.0, log.rounding(observations)
    for _ in range(_ROUNDING_TRIALS):
        nudged = library.replayed(observations + steps * rng.choice([-1, 1], steps.shape), resets, commits)
        moved = max(moved, float(np.nanmax(np.abs(nudged - actions), initial=0)))

    actions, logged, lines = actions[answered], logged[answered], lines[answered]
    size = np.abs(actions).max(axis=1, keepdims=True).clip(min=1)
    rounding = _ROUNDING_MARGIN * moved + log.rounding(actions)
    if log.digits < 8 and (rounding > _MOST_ROUNDING * size).any():
        raise CodegenError(
            f"the log's numbers, of {log.digits} digits at most, are too coarse to prove anything;"
            ' print them with "%.9g"'
        )
    excused = np.minimum(rounding, _MOST_ROUNDING * size)
    allowed = 2 * tolerance * size + excused
    if drives_rotors(policy) and np.abs(logged).max() <= 1:
        actions = actions.clip(-1, 1)  # the firmware may have logged them after its clamp
    errors = np.nan_to_num(np.abs(logged - actions), nan=np.inf, posinf=np.inf)
    if (errors <= allowed).all():
        refused = "" if answered.all() else f"; {np.sum(~answered):,} more had a NaN or an infinity"
        detail = f"{len(lines):,} steps, largest error {errors.max():.1e}"
        detail += f", where {allowed.min():.1e} is allowed"
        return Check("log", True, detail + refused, float(errors.max()))
    row, action = np.argwhere(errors > allowed)[0]
    differing = (errors > allowed).any(axis=1).sum()
    detail = (
        f"line {lines[row]} has action{action} = {logged[row, action]:.6g}, but the policy gives"
        f" {actions[row, action]:.6g}; {differing:,} of {len(lines):,} steps differ"
    )
    hint = ". This policy has a memory, so its log must hold every committed step since a reset"
    return Check("log", False, detail + hint * policy.recurrent)
