"""The user's own example: real observations and, perhaps, the actions that the trained policy gave."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.flight_log import FlightLog, read_log
from codegen.formats.reading import ZIP_SIGNATURE, read_file, read_npz
from codegen.model import Example, Policy
from codegen.model.accuracy import compare
from codegen.model.arrays import Floats, checked
from codegen.model.containers import widest

_KEPT_STEPS, _KEPT_ROWS = 512, 16_384
_SCREENING_STEPS, _SCREENING_SEQUENCES = 4, 4
_LOG_TOLERANCE = 4e-3  # a log may come from firmware that runs at int16
_COARSEST_LOG = 0.02  # of an action; past this, another policy could pass as well


def observation_size(path: Path) -> int | None:
    """An .npz tells its own size. A log is read for a size that is known."""
    with at(path):
        content = read_file(path)
        arrays = read_npz(content) if content.startswith(ZIP_SIGNATURE) else {}
    shape: tuple[int, ...] = np.shape(arrays.get("observations", 0))
    return shape[-1] if shape else None


def read_recording(path: Path, inputs: int, outputs: int) -> Recording:
    with at(path):
        if (content := read_file(path)).startswith(ZIP_SIGNATURE):
            return _from_npz(content, inputs)
    return _from_log(read_log(path, inputs, outputs, needs_actions=False))


@dataclass(frozen=True)
class Recording:
    """Episodes from reset, each [steps, batch, values]. A log's numbers are rounded, and an .npz's exact."""

    observations: list[Floats]
    actions: list[Floats]  # empty if none were recorded
    log: FlightLog | None = None

    def mismatch(self, policy: Policy) -> str | None:
        """How the policy differs from the recorded actions. A few rows rule out most wrong readings."""
        if not self.actions:
            return None
        if (recorded := self.actions[0].shape[2]) != policy.output_size:
            return f"it has {recorded} actions a step, but the policy gives {policy.output_size}"
        start = np.s_[:_SCREENING_STEPS, :_SCREENING_SEQUENCES]
        episodes = list(zip(self.observations, self.actions, strict=True))
        if not policy.recurrent and self.log:
            episodes = [(np.concatenate(self.observations), np.concatenate(self.actions))]
        steps = max(1, limits.EXAMPLE_ACTIVATIONS // (widest(policy.network) * episodes[0][0].shape[1]))
        parts = [(episodes[0][0][start], episodes[0][1][start]), *episodes]
        with np.errstate(all="ignore"):
            return next(filter(None, (self._mismatch(policy, x[:steps], y[:steps]) for x, y in parts)), None)

    def attached(self, policy: Policy) -> Policy:
        """The policy, holding these observations. Exact actions become the example that it must replay."""
        policy = replace(policy, observations=_thinned(self.observations))
        if self.log or not self.actions:
            return policy
        kept = np.s_[:_KEPT_STEPS, : _KEPT_ROWS // min(len(self.actions[0]), _KEPT_STEPS)]
        return replace(policy, example=Example(self.observations[0][kept], self.actions[0][kept]))

    def _mismatch(self, policy: Policy, observations: Floats, recorded: Floats) -> str | None:
        actions = policy.run(observations)
        if self.log is None:
            outcome = compare(policy.network, observations, actions, recorded)
            return None if outcome.passed else str(outcome)
        signs = np.random.default_rng(0).choice([-1, 1], observations.shape)
        moved = np.abs(policy.run(observations + signs * self.log.rounding(observations)) - actions).max()
        size = np.abs(recorded).max(axis=2, keepdims=True).clip(min=1)
        explained, most = 3 * moved + self.log.rounding(recorded), _COARSEST_LOG * size
        rounding = np.minimum(explained, most)
        error = np.abs(actions - recorded)
        error[(np.abs(recorded) == 1) & (actions * recorded > 1)] = 0  # logged after the firmware's clamp
        if (error <= _LOG_TOLERANCE * size + rounding).all():
            return None
        return f"an action is off by {error.max():.2g}"


def _from_npz(content: bytes, inputs: int) -> Recording:
    arrays = read_npz(content)
    if "observations" not in arrays or arrays.keys() - {"observations", "actions"}:
        held = ", ".join(map(quoted, list(arrays)[:8]))
        raise CodegenError(f"it must hold 'observations' and may hold 'actions', but holds [{held}]")
    given = arrays["observations"]
    steps = given[:, None] if given.ndim == 2 else given
    observations = checked(steps, "observations", (None, None, None))
    if observations.shape[2] != inputs:
        raise CodegenError(f"it has {observations.shape[2]} values a step, but the policy takes {inputs}")
    if "actions" not in arrays:
        return Recording([observations], [])
    actions = arrays["actions"]
    if actions.shape[: given.ndim - 1] == given.shape[:-1] and actions.ndim <= given.ndim and actions.size:
        actions = actions.reshape(*observations.shape[:2], -1)  # a discrete action has no axis of its own
    return Recording([observations], [checked(actions, "actions", (*observations.shape[:2], None))])


def _from_log(log: FlightLog) -> Recording:
    flown, resets, commits = log.schedule()
    rows = np.hstack([log.observations, log.actions])[flown]
    # Neither a refused nor an uncommitted step changes a policy's memory.
    kept = commits & np.isfinite(rows).all(axis=1)
    if not kept.any():
        raise CodegenError("the log has no row in which the policy was active and its observation finite")
    starts = np.flatnonzero(np.diff(np.cumsum(resets)[kept])) + 1
    episodes = np.split(checked(rows[kept], "the log", (None, None))[:, None], starts)
    inputs = log.observations.shape[1]
    actions = [episode[..., inputs:] for episode in episodes] if log.actions.size else []
    return Recording([episode[..., :inputs] for episode in episodes], actions, log)


def _thinned(episodes: list[Floats]) -> Floats:
    """All of a short recording; of a long one, unbroken stretches from its start to its end."""
    steps = np.concatenate(episodes)
    sequences = len(steps[0])
    if len(steps) * sequences <= _KEPT_ROWS:
        return steps
    length = min(len(steps), _KEPT_STEPS)
    count = _KEPT_ROWS // length
    starts = np.linspace(0, len(steps) - length, count).astype(int)
    rows, columns = starts + np.arange(length)[:, None], np.arange(count) % sequences
    stretches: Floats = steps[rows, columns]
    return stretches
