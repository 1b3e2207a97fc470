"""What Gymnasium wrappers do between a policy and the system, found by watching both of their ends.

A header runs on the system itself, with no wrapper around it.
"""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, flatten

from trainer.arrays import Array

type Single = gymnasium.Env[Any, Any]
type Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]

_STEPS = 32


class Effects(NamedTuple):
    repeats: int = 1  # steps of the system in one step of the policy
    lost: str = ""  # what they do that a header would not


class _Tap(gymnasium.Wrapper):  # type: ignore[misc]
    """Notes what reaches the system, and what it gives."""

    def __init__(self, system: Single) -> None:
        super().__init__(system)
        self.actions: list[Array] = []
        self.observations: list[Array] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._noted(self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        self.actions.append(np.array(action, np.float32).ravel())
        return self._noted(self.env.step(action))

    def _noted(self, returned: Any) -> Any:
        self.observations.append(np.array(flatten(self.observation_space, returned[0]), np.float32).ravel())
        return returned


def action_bounds(outer: Box, system: Single) -> Box:
    """ClipAction offers every action and clips it, which the header must then do itself."""
    inner = system.action_space
    unbounded = np.isinf(outer.low).all() and np.isinf(outer.high).all()
    return inner if unbounded and isinstance(inner, Box) and inner.shape == outer.shape else outer


def effects(wrapped: Single, bounds: Box) -> Effects:
    wrappers = _wrappers(wrapped)
    if not wrappers:
        return Effects()
    system = wrappers[-1].env
    tap = wrappers[-1].env = _Tap(system)
    try:
        actions, observations, repeats = _watch(wrapped, tap, bounds)
    finally:
        wrappers[-1].env = system
    names = ", ".join(type(wrapper).__name__ for wrapper in wrappers)
    if len(repeats) > 1 or 0 in repeats:
        return Effects(lost=f"its wrappers ({names}) take no fixed number of steps for an action")
    count = min(repeats, default=1)
    if not _are_copies(tap.actions, actions):
        return Effects(count, f"its wrappers ({names}) change the values of the actions")
    if not _are_copies(observations, tap.observations):
        return Effects(count, f"its wrappers ({names}) change the values of the observations")
    return Effects(count)


def _wrappers(wrapped: Single) -> list[Wrapper]:
    return [wrapped, *_wrappers(wrapped.env)] if isinstance(wrapped, gymnasium.Wrapper) else []


def _watch(wrapped: Single, tap: _Tap, bounds: Box) -> tuple[list[Array], list[Array], set[int]]:
    """The policy's actions and observations, and how many steps the system took for one."""
    bounds.seed(0)
    actions, observations, repeats = [], [wrapped.reset(seed=0)[0]], set()
    for _ in range(_STEPS):
        actions.append(bounds.sample())
        before = len(tap.actions)
        observation, _, terminated, truncated, _ = wrapped.step(actions[-1].copy())
        observations.append(np.array(observation))
        if terminated or truncated:  # which may have cut the repeats short
            observations.append(np.array(wrapped.reset()[0]))
        else:
            repeats.add(len(tap.actions) - before)
    return actions, observations, repeats


def _are_copies(given: list[Array], sources: list[Array]) -> bool:
    """Delaying, stacking, flattening, choosing among values and padding with zeros all keep their units."""
    values, known = (np.array([np.ravel(row) for row in rows], np.float32) for rows in (given, sources))
    values, known = np.nan_to_num(values), np.nan_to_num(np.vstack([known, np.zeros_like(known[0])]))
    if values.shape[1] != known.shape[1]:
        return bool(np.isin(values, known).all())
    return all(np.isin(column, source).all() for column, source in zip(values.T, known.T, strict=True))
