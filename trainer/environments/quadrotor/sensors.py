"""Which rows of the state are observed, with their usual sizes, their noise and their mirror images."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.flight.state import State
from codegen.model import Airframe, Standardize
from codegen.model.airframe import GRAVITY
from codegen.model.observation import KINDS, spelt, terms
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


class Quantity(NamedTuple):
    kind: str
    scale: float | Sequence[float]  # brings its usual size to about 1
    noise: float = 0  # the standard one
    centre: Sequence[float] = (0,)


_QUANTITIES = {
    "position": Quantity("vector", (2.5, 2.5, 7), 0.005),
    "velocity": Quantity("vector", (2, 2, 3), 0.03),
    "rates": Quantity("spin", (0.33, 0.33, 0.6), 0.1),
    "past_rates": Quantity("spin", (0.33, 0.33, 0.6), 0.1),
    "quaternion": Quantity("quaternion", 4, 0.0025, (1, 0, 0, 0)),
    "rotation": Quantity("matrix", 2, 0.005, (1, 0, 0, 0, 1, 0, 0, 0, 1)),
    "body_target": Quantity("vector", (2.5, 2.5, 7), 0.005),
    "body_velocity": Quantity("vector", (2, 2, 3), 0.03),
    "body_gravity": Quantity("vector", 2, 0.005, (0, 0, -1)),
    "actions": Quantity("rotors", 0.5),
    "rotors": Quantity("rotors", 2),
    "drift": Quantity("vector", 0.5),
    "lift": Quantity("scalar", 0.4, 0, (GRAVITY,)),
    "angular_acceleration": Quantity("spin", (0.02, 0.02, 0.05)),
    "traits": Quantity("scalar", (3, 1, 1, 1, 1, 1)),
    "gains": Quantity("rotors", 10, 0, (1,)),
    "delay": Quantity("scalar", 0.5),
}
# The state keeps the past of the rates only.
_OBSERVABLE = [
    name
    for name, kind in KINDS.items()
    if kind.quantity in _QUANTITIES and ("delay" not in kind.arguments or kind.quantity == "rates")
]


class Reading(NamedTuple):
    """Some rows of one quantity."""

    name: str
    rows: slice = slice(None)


def with_history(observation: str, length: int) -> str:
    if length < 0:
        return observation
    rest = re.sub(r"\.?ActionHistory\(\d+\)", "", observation).lstrip(".")
    return f"{rest}.ActionHistory({length})" if length else rest


def readings(observation: str) -> list[Reading]:
    result = []
    for term in terms(observation, MOST_TERMS) or terms(" ", 1):
        if term.kind not in _OBSERVABLE or not term.quantity:
            raise CodegenError(
                f"the quadrotor cannot observe {quoted(term.text)}; join by dots any of {spelt(_OBSERVABLE)}"
            )
        if sum(term.arguments) > _LONGEST_HISTORY or not term.size:
            raise CodegenError(f"the count in {quoted(term.text)} must be from 1 to {_LONGEST_HISTORY}")
        if term.delay:
            result.append(Reading("past_rates", slice(3 * term.delay - 3, 3 * term.delay)))
        else:
            result.append(Reading(term.quantity, slice(term.size)))
    return result


def reflections(airframe: Airframe) -> list[Reflection]:
    """Front to back and left to right, where the airframe is its own mirror image."""
    result = []
    for signs, order in (((-1, 1, 1), [1, 0, 3, 2]), ((1, -1, 1), [3, 2, 1, 0])):
        positions = airframe.rotor_positions
        if np.allclose(positions[order] * signs[:2], positions, rtol=1e-3, atol=0):
            vector, spin = Mirror.flipping(*signs), Mirror.flipping(*np.negative(signs))
            scalar, rotors = Mirror.flipping(1), Mirror(np.array(order), np.ones(4))
            quaternion = Mirror.joined([scalar, spin])
            result.append(Reflection(vector, spin, quaternion, vector.outer(vector), rotors, scalar))
    return result


class Sensors:
    def __init__(self, parts: list[Reading], state: State, hover_speed: float) -> None:
        self._parts = [(name, state.rows[name][rows]) for name, rows in parts]
        self.rows = np.concatenate([rows for _, rows in self._parts])
        centres = {"rotors": (hover_speed,), "actions": (2 * hover_speed - 1,)}
        self.noise = self._each(lambda name: _QUANTITIES[name].noise)
        self.scaling = Standardize(
            self._each(lambda name: centres.get(name, _QUANTITIES[name].centre)),
            self._each(lambda name: _QUANTITIES[name].scale),
        )

    def _each(self, value: Callable[[str], float | Sequence[float]]) -> Array:
        return np.concatenate([np.resize(value(name), len(rows)) for name, rows in self._parts], dtype="f4")

    def mirror(self, reflection: Reflection) -> Mirror:
        pieces: list[Mirror] = []
        for name, rows in self._parts:
            piece = getattr(reflection, _QUANTITIES[name].kind)
            pieces += [piece] * (len(rows) // len(piece.order))
        return Mirror.joined(pieces)
