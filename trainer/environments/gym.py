"""Gymnasium environments with Box spaces."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from codegen.errors import CodegenError
from trainer.arrays import CPU, Array
from trainer.environments.base import Environment, Outcome
from trainer.environments.wrappers import Single, action_bounds, effects
from trainer.settings import Settings

_FROM_RESET = ("observation", "info")
_FROM_STEP = ("observation", "reward", "terminated", "truncated", "info")


def registered(name: str) -> Callable[[], Single]:
    def make() -> Single:
        try:
            return gymnasium.make(name)
        except gymnasium.error.UnregisteredEnv as error:
            raise CodegenError(
                f"this is not quadrotor, pendulum or module:factory, and Gymnasium says: {error}"
            ) from None
        except (gymnasium.error.Error, ImportError) as error:
            raise CodegenError(f"Gymnasium cannot make it: {error}") from None

    return make


class Gym(Environment):
    """Steps single environments in turn and resets them itself, so no autoreset hides a last observation.

    Their insides cannot be stored. A run resumes by replaying each running episode from its seed.
    """

    saved = ("episodes", "lengths", "taken")
    evaluation_episodes = 16

    def __init__(self, settings: Settings, make: Callable[[], object], name: str) -> None:
        if settings.device != "cpu":
            raise CodegenError("Gymnasium environments run on the CPU; leave out `device`")
        first = _supported(make())
        self._singles = [first, *(_supported(make()) for _ in range(settings.environments - 1))]
        if len({id(single.unwrapped) for single in self._singles}) < len(self._singles):
            raise CodegenError("the factory must make a new environment at each call")
        space = self._action_space = action_bounds(_box(first.action_space, "action"), first.unwrapped)
        super().__init__(settings, space.low.ravel().tolist(), space.high.ravel().tolist())
        self.name, self.action_meaning = name, f"the action of {name}"
        self.step_limit = (first.spec and first.spec.max_episode_steps) or self.step_limit
        self._observations = CPU.zeros(_box(first.observation_space, "observation").low.size, self.count)
        repeats, self._lost = effects(first, space)
        dt = getattr(first.unwrapped, "dt", None)
        if isinstance(dt, float | np.floating) and dt > 0:
            self.control_hz = round(1 / (float(dt) * repeats), 6)
        self.episodes, self.lengths = np.zeros((2, self.count), np.int64)
        self.taken = CPU.zeros(self.count, 1, space.low.size)
        self._ends: dict[int, tuple[bool, bool]] = {}

    def reset(self, which: Array) -> None:
        self.episodes[which] += 1
        self.lengths[which] = 0
        for index in np.flatnonzero(which).tolist():
            self._begin(index)

    def advance(self, actions: Array) -> Outcome:
        if self.lengths.max() == self.taken.shape[1]:
            self.taken = np.concatenate([self.taken, np.zeros_like(self.taken)], 1)
        self.taken[np.arange(self.count), self.lengths] = actions.T
        self.lengths += 1
        rewards, terminated, truncated = zip(
            *map(self._act, range(self.count), actions.T, strict=True), strict=True
        )
        return Outcome(CPU.put(rewards).ravel(), np.array(terminated, bool), np.array(truncated, bool))

    def observe(self) -> Array:
        return self._observations

    def require_exportable(self) -> None:
        if self._lost:
            raise CodegenError(
                f"{self.name}: {self._lost}, and a header would not. Remove that wrapper: the trainer scales"
                " and normalises by itself. If your firmware does the same as it, move it into the"
                " environment's own step and reset"
            )

    def restored(self) -> None:
        for index, length in enumerate(self.lengths):
            self._begin(index)
            for action in self.taken[index, :length]:
                self._act(index, action)

    def close(self) -> None:
        for single in self._singles:
            single.close()

    def _begin(self, index: int) -> None:
        self._ends.pop(index, None)
        key = [self.settings.seed, index, int(self.episodes[index])]
        seed = np.random.SeedSequence(key).generate_state(1)
        self._see(index, self._singles[index].reset(seed=int(seed[0])), "reset", _FROM_RESET)

    def _act(self, index: int, action: Array) -> tuple[Any, bool, bool]:
        if index in self._ends:  # within a stride; Gymnasium defines no step past the end
            return 0.0, *self._ends[index]
        space = self._action_space
        outcome = self._singles[index].step(action.astype(space.dtype).reshape(space.shape))
        self._see(index, outcome, "step", _FROM_STEP)
        if outcome[2] or outcome[3]:
            self._ends[index] = outcome[2], outcome[3]
        return outcome[1], outcome[2], outcome[3]

    def _see(self, index: int, returned: Any, method: str, parts: tuple[str, ...]) -> None:
        """Else NumPy spreads one number over the observation, and the old Gym's info ends episodes."""
        if not isinstance(returned, tuple | list) or len(returned) != len(parts):
            raise CodegenError(f"{self.name}: {method}() must return ({', '.join(parts)}), as in Gymnasium")
        observation = np.ravel(returned[0])
        if len(observation) != len(self._observations):
            raise CodegenError(
                f"{self.name}: {method}() gave an observation of size {len(observation)},"
                f" but its observation_space has size {len(self._observations)}"
            )
        self._observations[:, index] = observation


def _supported(made: object) -> Single:
    if not isinstance(made, gymnasium.Env):
        raise CodegenError(f"the factory must return one Gymnasium environment, not a {type(made).__name__}")
    return made


def _box(space: gymnasium.Space[Any], role: str) -> Box:
    if not isinstance(space, Box):
        raise CodegenError(f"its {role} space is {type(space).__name__}, and only Box spaces are supported")
    if len(space.shape) > 2:
        raise CodegenError(f"its {role} is an image of shape {space.shape}, and only vectors are supported")
    if role == "action" and space.low.dtype.kind != "f":
        raise CodegenError(f"its actions are of type {space.dtype}, and only continuous ones are supported")
    return space
