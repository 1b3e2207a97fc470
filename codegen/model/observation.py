"""What a policy's inputs mean, by RLtools' observation string."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from codegen.model.policy import Policy


class Kind(NamedTuple):
    quantity: str
    size: int
    arguments: tuple[str, ...] = ()  # `n` repeats the values, and `delay` is in steps


KINDS = {
    "Position": Kind("position", 3),
    "TrajectoryTrackingPosition": Kind("position", 3),
    "LinearVelocity": Kind("velocity", 3),
    "LinearVelocityDelayed": Kind("velocity", 3, ("delay",)),
    "TrajectoryTrackingLinearVelocity": Kind("velocity", 3),
    "TrajectoryTrackingLookahead": Kind("lookahead", 6, ("n", "interval")),
    "OrientationRotationMatrix": Kind("rotation", 9),
    "OrientationQuaternion": Kind("quaternion", 4),
    "OrientationWorldZ": Kind("up", 3),
    "Magnetometer": Kind("heading", 2),
    "AngularVelocity": Kind("rates", 3),
    "AngularVelocityDelayed": Kind("rates", 3, ("delay",)),
    "ActionHistory": Kind("actions", 4, ("n",)),
    "LinearVelocityBodyFrame": Kind("body_velocity", 3),
    "TargetPositionBodyFrame": Kind("body_target", 3),
    "ProjectedGravity": Kind("body_gravity", 3),
    "IMUAccelerometer": Kind("acceleration", 3),
    "PoseIntegral": Kind("integral", 4),
}


class Term(NamedTuple):
    """One piece of an observation string, such as ActionHistory(16). An unknown one has size 0."""

    text: str
    kind: str
    arguments: tuple[int, ...]
    first: int
    size: int = 0
    quantity: str = ""
    delay: int = 0


class Component(NamedTuple):
    """One named run of inputs. `span` is empty unless the sizes are all known and add up."""

    name: str
    span: str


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
    return [Component(p.text, f"{p.first}..{p.first + p.size - 1}" if known else "") for p in parts]


def terms(text: str, most: int) -> list[Term]:
    """Splits an observation string. Whatever follows the first `most` terms stays in one piece."""
    parts, first = [], 0
    for piece in text.split(".", most) if text else []:
        match = re.fullmatch(r"\s*(\w+)(?:\((\d{1,6})(?:, *(\d{1,6}))?\))?\s*", piece, re.ASCII)
        kind, *numbers = filter(None, match.groups()) if match else [""]
        term = Term(piece, kind, tuple(map(int, numbers)), first)
        if (known := KINDS.get(kind)) and len(numbers) == len(known.arguments):
            given = dict(zip(known.arguments, term.arguments, strict=True))
            size = known.size * given.get("n", 1)
            term = term._replace(size=size, quantity=known.quantity, delay=given.get("delay", 0))
        parts.append(term)
        first += term.size
    return parts


def spelt(kinds: Iterable[str]) -> str:
    """A list of components for a message."""
    return ", ".join(f"{kind}({', '.join(KINDS[kind].arguments)})".removesuffix("()") for kind in kinds)


def same_observation(one: str, other: str, most: int) -> bool:
    """Whether two strings name the same values. A delay of 0 is no delay."""

    def plain(text: str) -> list[tuple[str, tuple[int, ...]]]:
        return [
            (t.kind.removesuffix("Delayed"), ()) if t.arguments == (0,) else (t.kind or t.text, t.arguments)
            for t in terms(text, most)
        ]

    return plain(one) == plain(other)
