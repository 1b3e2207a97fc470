"""What a policy's inputs mean, by RLtools' observation string."""

import json
import re
from typing import NamedTuple

from codegen.model.policy import Policy

_SIZES = {
    "Position": 3,
    "LinearVelocity": 3,
    "LinearVelocityDelayed": 3,
    "TrajectoryTrackingPosition": 3,
    "TrajectoryTrackingLinearVelocity": 3,
    "OrientationRotationMatrix": 9,
    "OrientationQuaternion": 4,
    "AngularVelocity": 3,
    "AngularVelocityDelayed": 3,
    "IMUAccelerometer": 3,
    "Magnetometer": 2,
    "PoseIntegral": 4,
}
_SIZES_PER_COUNT = {"ActionHistory": 4, "TrajectoryTrackingLookahead": 6}


class Component(NamedTuple):
    """One named run of inputs. `span` is empty unless the sizes are all known and add up."""

    name: str
    span: str


def environment(policy: Policy) -> dict[str, str]:
    """The environment's name and observation string, as far as the checkpoint gives them."""
    try:
        stored = json.loads(policy.meta)["environment"]
        return {key: stored[key] for key in ("name", "observation") if isinstance(stored.get(key), str)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def observation_string(policy: Policy) -> str:
    return environment(policy).get("observation", "")


def observation_layout(policy: Policy) -> list[Component]:
    text = observation_string(policy)
    names = text.split(".", policy.input_size) if text else []
    sizes = [_size(name) for name in names]
    if 0 in sizes or sum(sizes) != policy.input_size:
        return [Component(name, "") for name in names]
    layout, first = [], 0
    for name, size in zip(names, sizes, strict=True):
        layout.append(Component(name, f"{first}..{first + size - 1}"))
        first += size
    return layout


def _size(component: str) -> int:
    match = re.fullmatch(r"(\w+)(?:\((\d{1,6})[\d, ]*\))?", component, re.ASCII)
    if match is None:
        return 0
    return _SIZES.get(match[1], _SIZES_PER_COUNT.get(match[1], 0) * int(match[2] or 0))
