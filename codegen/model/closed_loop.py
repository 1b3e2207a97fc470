"""A policy in an environment: whether it fits, and how it scores, for training and for `evaluate`."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from codegen.errors import CodegenError, quoted
from codegen.model.interface import observation_string, same_action
from codegen.model.policy import Policy
from codegen.model.terms import same_observation
from codegen.model.training import Score

NEAR = 0.2  # of the target, in the task's own unit

Array = NDArray[Any]


class Environment(Protocol):
    """The trainer's. Its arrays are [features, environments], and may be on a GPU."""

    name: str
    count: int
    step_limit: int
    control_hz: float | None
    observation_string: str
    action_meaning: str

    def policy_sizes(self) -> tuple[int, int]: ...
    def reset(self, which: Array) -> None: ...
    def observe(self) -> Array: ...
    def step(self, actions: Array) -> tuple[Array, Array, Array | None]: ...
    def errors(self) -> Array | None: ...


class Results(NamedTuple):
    """Of one episode in each environment, so far."""

    running: Array
    returns: Array
    terminated: Array
    refused: Array  # the controller gave no action
    errors: Array | None  # at each episode's last step

    @property
    def lasted(self) -> Array:
        return ~(self.terminated | self.refused)

    @property
    def succeeded(self) -> Array:
        assert self.errors is not None
        return self.lasted & (self.errors < NEAR)

    @property
    def score(self) -> Score:
        count, mean_return = len(self.returns), float(self.returns.mean())
        if self.errors is None:
            return Score(count, mean_return)
        median = np.median(np.where(self.lasted, self.errors, np.inf))
        return Score(count, mean_return, float(self.succeeded.mean()), float(median))


def require_fit(policy: Policy, environment: Environment) -> None:
    """Refuses what the two are known to mean differently."""
    name, (inputs, outputs) = environment.name, environment.policy_sizes()
    if (inputs, outputs) != (policy.input_size, policy.output_size):
        raise CodegenError(
            f"the policy maps {policy.input_size} values to {policy.output_size},"
            f" but {name} gives {inputs} and takes {outputs}"
        )
    if policy.control_hz and environment.control_hz and not policy.runs_at(environment.control_hz):
        raise CodegenError(
            f"the policy was trained at {policy.control_hz:g} Hz,"
            f" but {name} runs at {environment.control_hz:g} Hz"
        )
    # Elsewhere than on a quadrotor, which has an observation string, an action's meaning is free text.
    if observed := environment.observation_string:
        if (own := observation_string(policy)) and not same_observation(own, observed, inputs):
            raise CodegenError(f"the policy's observation is {own!r}, but {name}'s is {observed!r}")
        if (
            (own := policy.action_meaning)
            and (taken := environment.action_meaning)
            and not same_action(own, taken)
        ):
            raise CodegenError(f"the policy's action is {quoted(own)}, but {name}'s is {quoted(taken)}")


@np.errstate(all="ignore")  # a lost flight may overflow
def play(
    environment: Environment,
    act: Callable[[Array], tuple[Array, Array]],
    watch: Callable[[Results], None] = lambda results: None,
    *,
    to_the_end: bool = False,
) -> Results:
    """One episode in each environment, from where it stands. `act` gives actions, and where it refused to.

    With `to_the_end`, only a refusal ends an episode.
    """
    start: Any = True, 0.0, False, False, 0.0  # these grow into arrays on the environment's device
    running, returns, terminated, refused, errors = start
    for _ in range(environment.step_limit):
        actions, refusals = act(environment.observe())
        refused, running = refused | (running & refusals), running & ~refusals
        rewards, ended, timed_out = environment.step(actions)
        returns = returns + np.where(running, rewards.astype(float), 0)
        errors = None if (now := environment.errors()) is None else np.where(running, now, errors)
        watch(Results(running, returns, terminated, refused, errors))
        if to_the_end:
            ended, timed_out = ended & False, None
        over = ended if timed_out is None else ended | timed_out
        terminated, running = terminated | (running & ended), running & ~over
        if over.any():
            environment.reset(over)  # some environments must not be stepped past their end
        if not running.any():
            break
    return Results(running, returns, terminated, refused, errors)
