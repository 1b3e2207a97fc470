"""The usual sizes, the noise and the mirror images of what the policy and the critic observe."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.model import Airframe, Standardize
from codegen.model.actions import Action, EachRotor
from codegen.model.airframe import GRAVITY
from codegen.model.terms import KINDS, STANDARD_NOISE, Term, spelt, terms
from trainer.arrays import Array
from trainer.mirrors import Mirror

MOST_TERMS = 32
_LONGEST_HISTORY = 64


class Reflection(NamedTuple):
    """What one mirror does to each kind of quantity."""

    vector: Mirror
    spin: Mirror
    quaternion: Mirror
    matrix: Mirror
    rotors: Mirror
    scalar: Mirror
    heading: Mirror
    action: Mirror


class Quantity(NamedTuple):
    kind: str
    scale: float | Sequence[float]  # brings its usual size to about 1
    noise: float = 0  # the standard one
    centre: Sequence[float] = (0,)


_POSITION, _VELOCITY, _QUATERNION, _RATES = STANDARD_NOISE.values()
_QUANTITIES = {
    "position": Quantity("vector", (2.5, 2.5, 7), _POSITION),
    "velocity": Quantity("vector", (2, 2, 3), _VELOCITY),
    "rates": Quantity("spin", (0.33, 0.33, 0.6), _RATES),
    "world_rates": Quantity("spin", (0.33, 0.33, 0.6), _RATES),
    "euler": Quantity("spin", 2, 2 * _QUATERNION),
    "two_rows": Quantity("matrix", 2, 2 * _QUATERNION, (1, 0, 0, 0, 1, 0)),
    "heading": Quantity("heading", 2, 2 * _QUATERNION, (1, 0)),
    "up": Quantity("vector", 2, 2 * _QUATERNION, (0, 0, 1)),
    "target_acceleration": Quantity("vector", 0.5),
    "user": Quantity("scalar", 1),
    "quaternion": Quantity("quaternion", 4, _QUATERNION, (1, 0, 0, 0)),
    "rotation": Quantity("matrix", 2, 2 * _QUATERNION, (1, 0, 0, 0, 1, 0, 0, 0, 1)),
    "body_target": Quantity("vector", (2.5, 2.5, 7), _POSITION),
    "body_velocity": Quantity("vector", (2, 2, 3), _VELOCITY),
    "body_gravity": Quantity("vector", 2, 2 * _QUATERNION, (0, 0, -1)),
    "actions": Quantity("action", 0.5),
    "oldest_actions": Quantity("action", 0.5),
    "rotors": Quantity("rotors", 2),
    "drift": Quantity("vector", 0.5),
    "lift": Quantity("scalar", 0.4, 0, (GRAVITY,)),
    "angular_acceleration": Quantity("spin", (0.02, 0.02, 0.05)),
    "traits": Quantity("scalar", (3, 1, 1, 1, 1, 1)),
    "gains": Quantity("rotors", 10, 0, (1,)),
    "delay": Quantity("scalar", 0.5),
}
# Far from its target, where only bptt flies, the scales above would saturate a GRU.
WIDE_SCALES = {
    **dict.fromkeys(("position", "body_target"), (2.5, 2.5, 3.0)),
    **dict.fromkeys(("velocity", "body_velocity"), (1.0,)),
    "actions": (2.0,),
}
# The state keeps the past of the rates only.
_OBSERVABLE = [
    name
    for name, (quantity, *arguments) in KINDS.items()
    if quantity in _QUANTITIES and ("delay" not in arguments or quantity == "rates")
]


def with_history(observation: str, length: int) -> str:
    if length < 0:
        return observation
    rest = re.sub(r"\.?ActionHistory\(\d+\)", "", observation).lstrip(".")
    return f"{rest}.ActionHistory({length})" if length else rest


def observed_terms(observation: str) -> list[Term]:
    inputs = terms(observation, MOST_TERMS) or terms(" ", 1)
    for term in inputs:
        if term.kind not in _OBSERVABLE or not term.quantity or 0 in term.scale:
            raise CodegenError(
                f"the quadrotor cannot observe {quoted(term.text)}; join by dots any of {spelt(_OBSERVABLE)}"
            )
        if term.quantity != "user" and sum(term.arguments) > _LONGEST_HISTORY:
            raise CodegenError(f"the count in {quoted(term.text)} must be from 1 to {_LONGEST_HISTORY}")
    return inputs


def reflections(airframe: Airframe, action: Action) -> list[Reflection]:
    """Front to back and left to right, where the airframe is its own mirror image."""
    result = []
    for signs, order in (((-1, 1, 1), [1, 0, 3, 2]), ((1, -1, 1), [3, 2, 1, 0])):
        positions = airframe.rotor_positions
        if np.allclose(positions[order] * signs[:2], positions, rtol=1e-3, atol=0):
            vector, spin = Mirror.flipping(*signs), Mirror.flipping(*np.negative(signs))
            scalar, rotors = Mirror.flipping(1), Mirror(np.array(order), np.ones(4))
            quaternion, matrix = Mirror.joined([scalar, spin]), vector.outer(vector)
            actions = quaternion  # a thrust and a spin
            if isinstance(action, EachRotor):
                actions = Mirror(
                    np.array([action.sources[order[rotor]] for rotor in action.order]), np.ones(4)
                )
            result.append(
                Reflection(vector, spin, quaternion, matrix, rotors, scalar, Mirror.flipping(1, -1), actions)
            )
    return result


class Sensors:
    def __init__(
        self,
        parts: Sequence[Term],
        hover_speed: float,
        resting_action: Array,
        scales: Mapping[str, Sequence[float]],
    ) -> None:
        """`scales` replace those of some quantities."""
        self._parts = parts
        centres = {"rotors": hover_speed, "actions": resting_action, "oldest_actions": resting_action}
        gains, offsets = self._each(lambda part: part.scale), self._each(lambda part: part.offset)
        self.noise = gains * self._each(lambda part: _QUANTITIES[part.quantity].noise)
        centre = self._each(lambda part: centres.get(part.quantity, _QUANTITIES[part.quantity].centre))
        scale = self._each(lambda part: scales.get(part.quantity, _QUANTITIES[part.quantity].scale))
        self.scaling = Standardize(gains * centre + offsets, scale / np.abs(gains))

    @property
    def has_mirror_images(self) -> bool:
        return all(p.quantity != "user" and len(p.scale) == 1 and not any(p.offset) for p in self._parts)

    def _each(self, value: Callable[[Term], Any]) -> Array:
        return np.concatenate([np.resize(value(part), part.size) for part in self._parts], dtype="f4")

    def mirror(self, reflection: Reflection) -> Mirror:
        pieces: list[Mirror] = []
        for part in self._parts:
            order, signs = getattr(reflection, _QUANTITIES[part.quantity].kind)
            pieces += [Mirror(order[: part.size], signs[: part.size])] * max(part.size // len(order), 1)
        return Mirror.joined(pieces)
