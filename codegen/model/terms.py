"""The terms of a quadrotor's observation: how each is spelt, what it is, and its NumPy half.

The C half of each is the macro of its quantity's name in templates/flight/terms.jinja.
Arrays are [values, aircraft].
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.errors import CodegenError
from codegen.model.arrays import clamped

Array = NDArray[Any]  # NumPy's, or CuPy's on a GPU

# Of a state estimate. A quaternion's is half that of a rotation matrix's entries.
STANDARD_NOISE = {"position": 0.005, "velocity": 0.03, "quaternion": 0.0025, "rates": 0.1}


@dataclass(frozen=True)
class ErrorLimits:
    """The largest errors that a policy is shown. A longer one is shortened, and keeps its direction."""

    position: float = 0.5
    velocity: float = 1.4
    yaw: float = 0.75

    def __post_init__(self) -> None:
        if not all(0 < limit <= 1e6 for limit in astuple(self)) or self.yaw > 3.1416:
            raise CodegenError(
                f"error limits must be positive, and the yaw's at most pi, not {astuple(self)}"
            )


UNLIMITED = ErrorLimits(1e6, 1e6, math.pi)


class Situation(NamedTuple):
    """Aircraft in their targets' yaw frames. Only some terms read what follows the rates."""

    position: Array  # the aircraft's minus the target's
    velocity: Array
    quaternion: Array  # of unit length
    rates: Array
    past_actions: Any = None  # newest first, like the next two
    past_rates: Any = None
    past_velocities: Any = None  # as `View.velocity` gave them
    target_velocity: Any = None
    target_acceleration: Any = None
    user: Any = None
    rotation: Any = None  # the quaternion's, row by row, if the caller has it at hand


class View:
    """A situation as a policy is shown it: from a yaw that is not too far off, and with errors shortened."""

    def __init__(self, given: Situation, inputs: Sequence[Term], limits: ErrorLimits, hz: float) -> None:
        self.given, self.limits, self.hz, self._inputs = given, limits, hz, inputs
        self._turns = limits.yaw < math.pi and any("yaw" in QUANTITIES[t.quantity].needs for t in inputs)
        if self._turns:
            w, z = given.quaternion[0], given.quaternion[3]
            sine, cosine = z * np.copysign(1, w), np.abs(w)
            half_yaw = np.arctan2(sine, cosine)
            self._half_turn = half_yaw - clamped(half_yaw, -limits.yaw / 2, limits.yaw / 2)
            self._cosine, self._sine = np.cos(2 * self._half_turn), np.sin(2 * self._half_turn)

    def observation(self) -> Array:
        return np.concatenate([term.values(self) for term in self._inputs])

    def turned(self, vector: Array, limit: float | None = None) -> Array:
        if self._turns:
            x, y, vector = vector[0], vector[1], vector.copy()
            vector[0], vector[1] = self._cosine * x + self._sine * y, self._cosine * y - self._sine * x
        if limit and self.limits is not UNLIMITED:
            squared: Array = np.add.reduce(vector * vector)
            length: Array = np.sqrt(squared)
            bound: Array = np.maximum(length, limit)
            vector = vector * (limit / bound)
        return vector

    @cached_property
    def position(self) -> Array:
        return self.turned(self.given.position, self.limits.position)

    @cached_property
    def velocity(self) -> Array:
        return self.turned(self.given.velocity, self.limits.velocity)

    @cached_property
    def quaternion(self) -> Array:
        q = self.given.quaternion
        if self._turns:
            across = np.sin(self._half_turn) * q[::-1]
            across[2:] *= -1
            q = np.cos(self._half_turn) * q + across
        result: Array = q * np.copysign(1, q[0])
        return result

    @cached_property
    def rotation(self) -> Array:
        """[row, column, aircraft]"""
        if self.given.rotation is not None:
            return self.turned(self.given.rotation.reshape(3, 3, -1))
        q = self.quaternion
        x, y, z = 2 * q[0] * q[1:]
        matrix: Array = 2 * q[1:, None] * q[1:]
        matrix.reshape(9, -1)[::4] += 2 * q[0] * q[0] - 1
        for row, column, value in ((2, 1, x), (0, 2, y), (1, 0, z)):
            matrix[row, column] += value
            matrix[column, row] -= value
        return matrix

    def in_body(self, vector: Array) -> Any:
        return (self.rotation * vector[:, None]).sum(0)


def _delayed(now: Array, past: Array, delay: int) -> Array:
    return past[3 * delay - 3 : 3 * delay] if delay else now


def _heading(view: View, _: Term) -> Any:
    nose = view.rotation[:2, 0]
    length = np.hypot(*nose)
    return nose * (length > 0.01) / np.maximum(length, 0.01)


def _euler(view: View, _: Term) -> Array:
    (xx, _, _), (yx, _, _), (zx, zy, zz) = view.rotation
    level: Array = np.hypot(zy, zz)
    sines: Array = np.stack([zy, -zx, yx])
    cosines: Array = np.stack([zz, level, xx])
    angles: Array = np.arctan2(sines, cosines)
    return angles


def _lookahead(view: View, term: Term) -> Array:
    points, interval = term.arguments
    given, step = view.given, interval / view.hz
    errors = (given.position - point * step * given.target_velocity for point in range(points))
    return np.concatenate(
        [part for e in errors for part in (view.turned(e, view.limits.position), view.velocity)]
    )


def _oldest_first(view: View, term: Term) -> Any:
    return view.given.past_actions[: term.size].reshape(term.size // 4, 4, -1)[::-1].reshape(term.size, -1)


class Quantity(NamedTuple):
    size: int
    meaning: str
    needs: str  # what the flight layer must work out first
    values: Callable[[View, Term], Any]


QUANTITIES = {
    "position": Quantity(3, "position error, m", "position", lambda view, _: view.position),
    "velocity": Quantity(
        3,
        "velocity error, m/s",
        "velocity",
        lambda view, term: _delayed(view.velocity, view.given.past_velocities, term.delay),
    ),
    "rates": Quantity(
        3,
        "rates in the body frame, rad/s",
        "",
        lambda view, term: _delayed(view.given.rates, view.given.past_rates, term.delay),
    ),
    "world_rates": Quantity(
        3,
        "rates in the world frame, rad/s",
        "rotation",
        lambda view, _: (view.rotation * view.given.rates).sum(1),
    ),
    "rotation": Quantity(
        9, "body to world, row by row", "rotation yaw", lambda view, _: view.rotation.reshape(9, -1)
    ),
    "two_rows": Quantity(
        6, "body to world, rows x and y", "rotation yaw", lambda view, _: view.rotation[:2].reshape(6, -1)
    ),
    "quaternion": Quantity(4, "body to world, w first", "attitude yaw", lambda view, _: view.quaternion),
    "euler": Quantity(3, "roll, pitch and yaw, rad", "rotation yaw", _euler),
    "heading": Quantity(2, "the unit vector of the heading", "rotation yaw", _heading),
    "up": Quantity(3, "up, in the body frame", "rotation", lambda view, _: view.rotation[2]),
    "body_gravity": Quantity(3, "down, in the body frame", "rotation", lambda view, _: -view.rotation[2]),
    "body_velocity": Quantity(
        3,
        "velocity error in the body frame, m/s",
        "velocity rotation",
        lambda view, _: view.in_body(view.velocity),
    ),
    "body_target": Quantity(
        3,
        "the way to the target in the body frame, m",
        "position rotation",
        lambda view, _: -view.in_body(view.position),
    ),
    "target_acceleration": Quantity(
        3,
        "the target's acceleration, m/s^2",
        "turn",
        lambda view, _: view.turned(view.given.target_acceleration),
    ),
    "lookahead": Quantity(6, "position and velocity errors ahead, m and m/s", "velocity", _lookahead),
    "actions": Quantity(
        4, "past actions, newest first", "history", lambda view, term: view.given.past_actions[: term.size]
    ),
    "oldest_actions": Quantity(4, "past actions, oldest first", "history", _oldest_first),
    "user": Quantity(
        1,
        "the firmware's own values",
        "",
        lambda view, term: view.given.user[term.first_user : term.first_user + term.size],
    ),
}

# Each name's quantity, and then its arguments: `n` repeats the values, and the others are in steps.
KINDS = {
    "Position": ("position",),
    "TrajectoryTrackingPosition": ("position",),
    "LinearVelocity": ("velocity",),
    "LinearVelocityDelayed": ("velocity", "delay"),
    "TrajectoryTrackingLinearVelocity": ("velocity",),
    "TrajectoryTrackingLookahead": ("lookahead", "n", "interval"),
    "OrientationRotationMatrix": ("rotation",),
    "OrientationTwoRows": ("two_rows",),
    "OrientationQuaternion": ("quaternion",),
    "OrientationEuler": ("euler",),
    "OrientationWorldZ": ("up",),
    "Magnetometer": ("heading",),
    "AngularVelocity": ("rates",),
    "AngularVelocityDelayed": ("rates", "delay"),
    "AngularVelocityWorldFrame": ("world_rates",),
    "ActionHistory": ("actions", "n"),
    "ActionHistoryOldestFirst": ("oldest_actions", "n"),
    "LinearVelocityBodyFrame": ("body_velocity",),
    "TargetPositionBodyFrame": ("body_target",),
    "TargetAcceleration": ("target_acceleration",),
    "ProjectedGravity": ("body_gravity",),
    "User": ("user", "n"),
}
_ONLY_NAMED = {"IMUAccelerometer": 3, "PoseIntegral": 4}  # RLtools' sizes, for a header's comment
_IMPLIED = {"position": "turn", "velocity": "turn", "rotation": "attitude"}

_NUMBER = r" *-?\d{1,6}(?:\.\d{1,17})?(?:e-?\d)? *"
_NUMBERS = rf"{_NUMBER}|\({_NUMBER}(?:,{_NUMBER})*\)"
_TERM = re.compile(
    rf"\s*(-?)(\w+)(?:\((\d{{1,6}})(?:, *(\d{{1,6}}))?\))?(?: *\*({_NUMBERS}))?(?: *\+({_NUMBERS}))?\s*",
    re.ASCII,
)


@dataclass(frozen=True)
class Term:
    """One piece of an observation string, such as ActionHistory(16). An unknown one has no quantity."""

    text: str
    first: int
    kind: str = ""
    arguments: tuple[int, ...] = ()
    size: int = 0
    quantity: str = ""
    delay: int = 0
    scale: tuple[float, ...] = (1,)  # these two repeat over the values
    offset: tuple[float, ...] = (0,)
    first_user: int = 0

    @property
    def meaning(self) -> str:
        return QUANTITIES[self.quantity].meaning

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.size)

    @cached_property
    def is_plain(self) -> bool:
        return set(self.scale) == {1} and set(self.offset) == {0}

    @property
    def is_history(self) -> bool:
        return QUANTITIES[self.quantity].needs == "history"

    @property
    def newest(self) -> range:
        """The indices that each step writes afresh. The rest of a history is moved along."""
        whole = range(self.first, self.first + self.size)
        return {"actions": whole[:4], "oldest_actions": whole[-4:]}.get(self.quantity, whole)

    @property
    def adjustments(self) -> list[tuple[int, float, float]]:
        """The index, the scale and the offset of each new value that these change."""
        count = len(self.newest)
        each = zip(self.newest, np.resize(self.scale, count), np.resize(self.offset, count), strict=True)
        return [(index, scale, offset) for index, scale, offset in each if (scale, offset) != (1, 0)]

    def values(self, view: View) -> Array:
        values: Array = QUANTITIES[self.quantity].values(view, self)
        if self.is_plain:
            return values
        scales, offsets = (np.resize(each, self.size).tolist() for each in (self.scale, self.offset))
        return np.stack(
            [row * scale + offset for row, scale, offset in zip(values, scales, offsets, strict=True)]
        )


def terms(text: str, most: int) -> list[Term]:
    """Splits an observation string. Whatever follows the first `most` terms stays in one piece."""
    parts, first, users = [], 0, 0
    for piece in re.split(r"\.(?!\d)", text, maxsplit=most) if text else []:
        parts.append(term := _term(piece, first, users))
        first += term.size
        users += term.size if term.quantity == "user" else 0
    return parts


def _term(text: str, first: int, first_user: int) -> Term:
    match = _TERM.fullmatch(text)
    if match is None:
        return Term(text, first)
    sign, kind, *counts, factors, summands = match.groups()
    unknown = Term(text, first, kind, tuple(map(int, filter(None, counts))))
    quantity, *names = KINDS.get(kind, ("",))
    if not quantity or len(names) != len(unknown.arguments):
        return replace(unknown, size=_ONLY_NAMED.get(text.strip(), 0))
    given = dict(zip(names, unknown.arguments, strict=True))
    size = QUANTITIES[quantity].size * given.get("n", 1)
    scale, offset = (
        tuple(map(float, each.strip("()").split(","))) for each in (factors or "1", summands or "0")
    )
    term = replace(
        unknown,
        size=size,
        quantity=quantity,
        delay=given.get("delay", 0),
        scale=tuple(-factor for factor in scale) if sign else scale,
        offset=offset,
        first_user=first_user,
    )
    fits = {len(scale), len(offset)} <= {1, len(term.newest)} and not (term.is_history and any(offset))
    return term if size and fits else unknown


def needs(inputs: Iterable[Term]) -> set[str]:
    wanted = {need for term in inputs for need in QUANTITIES[term.quantity].needs.split()}
    for need, implied in _IMPLIED.items():
        if need in wanted:
            wanted.add(implied)
    return wanted


def spelt(kinds: Iterable[str]) -> str:
    """A list of terms for a message."""
    return ", ".join(f"{kind}({', '.join(KINDS[kind][1:])})".removesuffix("()") for kind in kinds)


def same_observation(one: str, other: str, most: int) -> bool:
    """Whether two strings name the same values, however they are spelt."""

    def meant(term: Term) -> object:
        if not term.quantity:
            return term.text.strip()
        return term.quantity, term.size, term.delay, term.arguments[1:], term.adjustments

    return [meant(term) for term in terms(one, most)] == [meant(term) for term in terms(other, most)]
