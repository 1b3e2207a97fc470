"""What a policy's numbers mean: from its checkpoint, and from the user where that is silent."""

import json
import math
import re
from copy import copy
from typing import NamedTuple

from codegen.errors import CodegenError, quoted
from codegen.model import Airframe, Policy
from codegen.model.observation import environment, observation_string, same_observation

ROTOR_SPEEDS, THRUST_MOMENTS = "rotor_speeds", "thrust_moments"

_NUMBER = r" *(\d+\.?\d*(?:e-?\d{1,2})?) *"


class Wrench(NamedTuple):
    """What an action of 1 asks for. The defaults are those of Isaac Lab's quadcopter."""

    thrust_to_weight: float = 1.9
    moment: float = 0.01


def action_meaning(policy: Policy) -> str:
    """RLtools stores none, but its l2f simulator takes rotor speeds."""
    return policy.action_meaning or (ROTOR_SPEEDS if environment(policy).get("name") == "l2f" else "")


def drives_rotors(policy: Policy) -> bool:
    return action_meaning(policy).startswith((ROTOR_SPEEDS, THRUST_MOMENTS))


def wrench_of(meaning: str) -> Wrench | None:
    """None for rotor speeds."""
    if meaning == ROTOR_SPEEDS:
        return None
    match = re.fullmatch(rf"{THRUST_MOMENTS}(?:\({_NUMBER},{_NUMBER}\))?", meaning, re.ASCII)
    if match is None:
        raise CodegenError(
            f"the flight layer does not know the action {quoted(meaning)}; it takes {ROTOR_SPEEDS},"
            f" {THRUST_MOMENTS} and {THRUST_MOMENTS}(THRUST_TO_WEIGHT, NEWTON_METRES)"
        )
    wrench = Wrench(*map(float, filter(None, match.groups())))
    if not (1 < wrench.thrust_to_weight <= 100 and 0 < wrench.moment <= 1000):
        raise CodegenError(
            f"in {quoted(meaning)}, the thrust must be 1 to 100 times the weight, the moment 0 to 1000 N m"
        )
    return wrench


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
        if drives_rotors(policy) and wrench_of(action) != wrench_of(action_meaning(policy)):
            raise _contradiction("`action`", quoted(action_meaning(policy)))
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
