"""What a policy's numbers mean. A checkpoint and the command line spell it in strings, which end here."""

import json
import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.model.actions import ACTIONS, Action, Rotors, RotorSpeeds, action_named
from codegen.model.airframe import Airframe
from codegen.model.policy import Policy
from codegen.model.terms import (
    KINDS,
    ErrorLimits,
    Situation,
    Term,
    View,
    needs,
    same_observation,
    spelt,
    terms,
)
from codegen.options import RAPTOR_OBSERVATION

_LONGEST_DELAY = 100
_UNOBSERVABLE = {
    ("RotorSpeeds", "RandomForce", "Parameters"): "only a simulator knows it; no aircraft can measure it",
    ("IMUAccelerometer", "LinearAcceleration"): "the flight layer is given no accelerometer",
    ("PoseIntegral",): "in a long flight it would grow past anything that the policy saw in training",
}


@dataclass(frozen=True)
class Interface:
    """Between a quadrotor and its policy: the same in training, in simulation and in the flight layer."""

    inputs: list[Term]
    action: Action
    hz: float
    airframe: Airframe | None
    error_limits: ErrorLimits

    def __post_init__(self) -> None:
        for term in self.inputs:
            _require_known(term)
        if self.action.needs_airframe and self.rotors is None:
            raise CodegenError(
                f"{self.action.name} become motor commands only for a known aircraft, and the checkpoint"
                " names none; give `airframe`"
            )

    @property
    def size(self) -> int:
        return sum(term.size for term in self.inputs)

    @cached_property
    def user_size(self) -> int:
        return sum(term.size for term in self.inputs if term.quantity == "user")

    @cached_property
    def quantities(self) -> set[str]:
        return {term.quantity for term in self.inputs}

    @property
    def needs(self) -> set[str]:
        return needs(self.inputs)

    @cached_property
    def rotors(self) -> Rotors | None:
        return Rotors(self.airframe) if self.airframe else None

    @property
    def past_actions(self) -> int:
        return max((term.size // 4 for term in self.inputs if term.is_history), default=0)

    def longest_delay(self, quantity: str) -> int:
        return max((term.delay for term in self.inputs if term.quantity == quantity), default=0)

    def view(self, situation: Situation) -> View:
        return View(situation, self.inputs, self.error_limits, self.hz)


def _require_known(term: Term) -> None:
    for prefixes, reason in _UNOBSERVABLE.items():
        if term.kind.startswith(prefixes):
            raise CodegenError(f"the policy observes {quoted(term.text)}, but {reason}. Train it without")
    if not term.quantity:
        raise CodegenError(
            f"unknown observation component {quoted(term.text)}; join these with dots: {spelt(KINDS)}."
            " Each may have a sign, a scale and an offset, as in -Position or Position*2+(0,0,1)"
        )
    limits.require(term.delay, _LONGEST_DELAY, "steps of delay")


def interface_of(policy: Policy, usual_airframe: Airframe | None = None) -> Interface:
    """`usual_airframe` is for a checkpoint that names none."""
    observation, action, hz = observation_string(policy), action_string(policy), policy.control_hz
    if not (observation and action and hz):
        questions = {
            f"`observation` (RAPTOR's is '{RAPTOR_OBSERVATION}')": observation,
            f"`action` ({', '.join(ACTIONS)})": action,
            "`policy_hz` (the rate that it was trained at; RAPTOR's is 100)": hz,
        }
        unanswered = " and ".join(question for question, answer in questions.items() if not answer)
        raise CodegenError(f"the checkpoint does not say all that the flight layer needs; give {unanswered}")
    interface = Interface(
        terms(observation, policy.input_size),
        action_named(action),
        hz,
        policy.airframe or usual_airframe,
        policy.error_limits or ErrorLimits(),
    )
    if interface.size != policy.input_size:
        raise CodegenError(
            f"the observation has {interface.size} values, but the network takes {policy.input_size}"
        )
    return interface


class Component(NamedTuple):
    """One named run of inputs. `span` is empty unless the sizes are all known and add up."""

    name: str
    span: str
    meaning: str  # with its unit, where the term is known


def environment(policy: Policy) -> dict[str, str]:
    """The environment's name and observation string, as far as the checkpoint gives them."""
    try:
        stored = json.loads(policy.meta)["environment"]
        return {key: stored[key] for key in ("name", "observation") if isinstance(stored.get(key), str)}
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return {}


def observation_string(policy: Policy) -> str:
    return environment(policy).get("observation", "")


def observation_layout(policy: Policy) -> list[Component]:
    parts = terms(observation_string(policy), policy.input_size)
    sizes = [part.size for part in parts]
    known = 0 not in sizes and sum(sizes) == policy.input_size
    return [
        Component(
            p.text, f"{p.first}..{p.first + p.size - 1}" if known else "", p.meaning if p.quantity else ""
        )
        for p in parts
    ]


def action_string(policy: Policy) -> str:
    """RLtools stores none, but its l2f simulator takes rotor speeds."""
    return policy.action_meaning or (RotorSpeeds.name if environment(policy).get("name") == "l2f" else "")


def drives_rotors(policy: Policy) -> bool:
    return action_string(policy).startswith(tuple(ACTIONS))


def same_action(one: str, other: str) -> bool:
    known = all(text.startswith(tuple(ACTIONS)) for text in (one, other))
    return action_named(one) == action_named(other) if known else one == other


def explained(
    policy: Policy,
    observation: str | None = None,
    action: str | None = None,
    policy_hz: float | None = None,
    airframe: Airframe | None = None,
) -> Policy:
    """Fills in what the checkpoint leaves out, and refuses to contradict it."""
    facts: dict[str, object] = {}
    if observation is not None:
        stored = observation_string(policy)
        if not stored:
            facts["meta"] = json.dumps({"environment": environment(policy) | {"observation": observation}})
        elif not same_observation(stored, observation, policy.input_size):
            raise _contradiction("`observation`", quoted(stored))
    if action is not None:
        if drives_rotors(policy) and not same_action(action, action_string(policy)):
            raise _contradiction("`action`", quoted(action_string(policy)))
        facts["action_meaning"] = action
    if policy_hz is not None:
        if not 0 < policy_hz < math.inf:
            raise CodegenError(f"`policy_hz` must be a positive number, not {policy_hz:g}")
        if policy.control_hz and not policy.runs_at(policy_hz):
            raise _contradiction("`policy_hz`", f"{policy.control_hz:g} Hz")
        facts["control_hz"] = policy.control_hz or policy_hz
    if airframe is not None:
        if (own := policy.airframe) and not own.is_like(airframe):
            raise _contradiction("`airframe`", f"{quoted(own.name)}, {own.mass:.3g} kg")
        facts["airframe"] = own or airframe
    result = copy(policy)  # `replace` would replay the example, and forget the file's hash
    for field, value in facts.items():
        object.__setattr__(result, field, value)
    return result


def _contradiction(option: str, stored: str) -> CodegenError:
    return CodegenError(f"{option} contradicts the checkpoint, which says {stored}; leave the option out")
