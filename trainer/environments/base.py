"""What the trainer needs of an environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Airframe, Standardize
from codegen.model.arrays import clamped
from codegen.model.terms import ErrorLimits
from codegen.model.training import Conditions
from trainer.arrays import Array, Device
from trainer.mirrors import Symmetry
from trainer.settings import Settings


class Outcome(NamedTuple):
    """Of one step, for each environment. `truncated` is for time limits of the environment's own."""

    rewards: Array
    terminated: Array
    truncated: Array | None = None


class Environment(ABC):
    """Many environments side by side. Arrays are [features, environments], in the task's own units.

    An episode goes on until `reset`, so what is observed after its last step is its true last observation.
    Under a `stride`, it may go on for the rest of that, which then counts for nothing.
    With several agents, observations and actions hold one equal slice for each.
    """

    name: str = "environment"
    scopes: ClassVar[tuple[str, ...]] = ()  # the groups of settings that it reads
    saved: ClassVar[tuple[str, ...]] = ()  # the attributes that change as it runs, for resuming
    agents = 1
    step_limit = 1000
    evaluation_episodes = 256
    control_hz: float | None = None
    action_meaning = ""
    observation_string = ""
    error_unit = ""
    conditions: Conditions | None = None
    airframe: Airframe | None = None
    error_limits: ErrorLimits | None = None
    symmetries: Sequence[Symmetry] = ()
    resting_action: Array | None = None  # where a new policy's actions are centred
    equilibrium: tuple[Array, Array] | None = None  # the observation on target, and the action that holds it
    # Without these two, the trainer keeps running statistics.
    observation_scaling: Standardize | None = None
    privileged_scaling: Standardize | None = None

    def __init__(self, settings: Settings, low: Sequence[float], high: Sequence[float]) -> None:
        self.settings, self.count, self.device = settings, settings.environments, Device(settings.device)
        self.action_low, self.action_high = np.array(low, np.float32), np.array(high, np.float32)
        self._low, self._high = (
            self.device.columns(bound, self.count) for bound in (self.action_low, self.action_high)
        )

    @classmethod
    def presets(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Settings that suit this task better than the defaults, given those that the user chose.

        `chosen` also has the `aircraft`, if one was given, and whether a loaded actor is `recurrent`.
        """
        # SAC carries a reward back one step at a time, so a long horizon would take it far longer.
        return {"discount": 0.99, "learning_rate": 0.004} if chosen.get("algorithm") == "sac" else {}

    def step(self, actions: Array) -> Outcome:
        outcome = self.advance(clamped(actions, self._low, self._high))
        rewards, terminated, _ = outcome
        if getattr(rewards, "shape", None) != (self.count,):
            raise self._misshapen("rewards", rewards, f"[{self.count}]")
        if getattr(terminated, "shape", None) != (self.count,) or terminated.dtype != bool:
            raise self._misshapen("terminated", terminated, f"[{self.count}] and type bool")
        return outcome

    def reset_all(self) -> None:
        self.reset(~self.device.zeros(self.count, dtype=bool))

    def policy_sizes(self) -> tuple[int, int]:
        """Of an observation and of an action. It observes once."""
        observations = self.observe()
        if getattr(observations, "shape", ())[1:] != (self.count,):
            raise self._misshapen("observations", observations, f"[features, {self.count}]")
        return len(observations), len(self.action_low)

    def _misshapen(self, what: str, given: Any, wanted: str) -> CodegenError:
        found = f"{given.dtype} {list(given.shape)}" if hasattr(given, "shape") else type(given).__name__
        return CodegenError(
            f"{type(self).__name__} gives {what} as {found}; for its {self.count} environments,"
            f" an array of shape {wanted} is needed"
        )

    @abstractmethod
    def advance(self, actions: Array) -> Outcome:
        """One step, with actions that lie within the bounds."""

    @abstractmethod
    def reset(self, which: Array) -> None:
        """Starts an episode, with parameters of its own, wherever `which` is true."""

    @abstractmethod
    def observe(self) -> Array:
        """What the policy sees. The array may be overwritten by the next call."""

    def observe_privileged(self) -> Array:
        """What the critic sees."""
        return self.observe()

    def errors(self) -> Array | None:
        """For tasks that have a target: each environment's distance from it."""
        return None

    def require_exportable(self) -> None:  # noqa: B027
        """Refuses a task whose policy would be wrong as a header."""

    def close(self) -> None:  # noqa: B027
        """Frees whatever the environments hold outside Python."""
