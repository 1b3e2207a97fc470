"""Airframe files: our TOML, and the JSON of RLtools' simulator."""

import json
import re
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from codegen.errors import CodegenError, at, quoted
from codegen.flight.aircraft import (
    PRESETS,
    QUADRANTS,
    SPINS,
    Aircraft,
    Uncertainty,
    estimated,
)
from codegen.model.airframe import CRAZYFLIE, GRAVITY, Airframe
from codegen.model.arrays import Floats, checked
from codegen.tables import checked_value, parse_toml, read_text, require_known

_POSITIVE = {"range": (1e-9, 10**9)}
_SCALARS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(
        ("mass", "arm_length", "max_thrust", "torque_constant", "motor_time_constant"), _POSITIVE
    ),
    "hover_throttle": {"range": (0.01, 1)},
    "latency": {"range": (0, 10**9)},
}
_LISTS = {"rotor_positions": (4, 2), "thrust_curve": (3,), "inertia": (3,), "motor_time_constant": (2,)}
_TEXTS: dict[str, dict[str, Any]] = {"name": {}, "front_right_spins": {"choices": SPINS}}


def load_aircraft(source: str | PathLike[str]) -> Aircraft:
    """A preset by its name, or a file."""
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source]
    path = Path(source)
    with at(path):
        if not path.suffix and not path.exists():
            raise CodegenError(f"no such file, and the presets are {', '.join(PRESETS)}")
        text = read_text(path)
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        table = _from_l2f(text) if is_json else parse_toml(text)
        return _from_table({"name": path.stem} | table)


def one_airframe(source: Airframe | Aircraft | str | PathLike[str]) -> Airframe:
    """What `airframe` names, where a family will not do."""
    if isinstance(source, str | PathLike):
        source = load_aircraft(source)
    if isinstance(source, Airframe):
        return source
    if not isinstance(source, Aircraft) or source.family:
        raise CodegenError(
            "`airframe` must be one aircraft, as a preset's name or a file, and not the family"
        )
    return source.airframe


def aircraft_toml(aircraft: Aircraft) -> str:
    """Every value, the estimated ones too, so that it reads back the same."""
    frame = aircraft.airframe
    values = {
        "name": frame.name,
        "mass": frame.mass,
        "rotor_positions": frame.rotor_positions.tolist(),
        "front_right_spins": _spin(frame.rotor_directions),
        "thrust_curve": frame.thrust_curve.tolist(),
        "motor_time_constant": [frame.rise_time, frame.fall_time],
        "inertia": frame.inertia.tolist(),
        "torque_constant": frame.torque_constant,
        "latency": frame.latency,
        **{f"uncertainty.{name}": share for name, share in asdict(aircraft.uncertainty).items()},
    }
    if aircraft.family:
        values = {"family": True}
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items())


def _from_table(table: dict[str, Any]) -> Aircraft:
    if table.keys() == {"name", "family"} and table["family"] is True:
        return PRESETS["family"]
    uncertain = table.pop("uncertainty", {})
    if not isinstance(uncertain, dict):
        raise CodegenError("uncertainty must be a table, such as uncertainty.mass = 0.1")
    for name, share in uncertain.items():
        require_known(name, {known.name: known for known in fields(Uncertainty)}, "uncertainty")
        uncertain[name] = checked_value(f"uncertainty.{name}, a share,", share, float, {"range": (0, 0.8)})
    measured = {name: _checked(name, value) for name, value in table.items()}
    if not re.fullmatch(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,80}", measured["name"]):
        raise CodegenError("name must be one line of at most 80 characters")
    return estimated(measured, uncertain)


def _checked(name: str, value: Any) -> Any:
    require_known(name, dict.fromkeys([*_TEXTS, *_SCALARS, *_LISTS]), "key")
    if name in _TEXTS:
        return checked_value(name, value, str, _TEXTS[name])
    if name in _SCALARS and not (name in _LISTS and isinstance(value, list)):
        return checked_value(name, value, float, _SCALARS[name])
    return _numbers(name, value, _LISTS[name])


def _numbers(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    try:
        return checked(value, name, shape)
    except ValueError, CodegenError:
        raise CodegenError(
            f"{name} must be {' lists of '.join(map(str, shape or [1]))} finite numbers"
        ) from None


def _spin(directions: Floats) -> str:
    for name, sign in SPINS.items():
        if np.array_equal(directions, sign * CRAZYFLIE.rotor_directions):
            return name
    raise CodegenError("neighbouring rotors must spin in opposite directions")


def _from_l2f(text: str) -> dict[str, Any]:
    try:
        dynamics = json.loads(text)["dynamics"]
        limit = dynamics["action_limit"]
        return _l2f_table(dynamics | {"action_limit": [limit["min"], limit["max"]]})
    except KeyError as error:
        raise CodegenError(f"this is not l2f's parameter JSON: it lacks {quoted(error.args[0])}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise CodegenError(f"this is not l2f's parameter JSON: {error}") from None


def _l2f_table(dynamics: dict[str, Any]) -> dict[str, Any]:
    def read(name: str, *shape: int) -> Floats:
        return _numbers(name, dynamics[name], shape)

    def shared(name: str, *shape: int) -> Any:
        values = read(name, 4, *shape)
        if not np.allclose(values, values[0], rtol=1e-4, atol=0):
            raise CodegenError(f"{name} differ between the rotors, and the model has four equal ones")
        return values[0].tolist()

    if shared("rotor_thrust_directions", 3) != [0, 0, 1]:
        raise CodegenError("the rotors are tilted, and the model's all thrust along z")
    if not np.allclose(read("gravity", 3), [0, 0, -GRAVITY], atol=0.05):
        raise CodegenError(f"gravity must be [0, 0, {-GRAVITY}]")
    positions = read("rotor_positions", 4, 3)[:, :2]
    order = (QUADRANTS @ np.sign(positions).T).argmax(1)
    # The thrust curve is over the rotor speeds of `action_limit`, which become 0 to 1.
    low, high = read("action_limit", 2)
    constant, linear, square = shared("rotor_thrust_coefficients", 3)
    span = high - low
    curve = [constant + (linear + square * low) * low, (linear + 2 * square * low) * span, square * span**2]
    return {
        "mass": dynamics["mass"],
        "rotor_positions": positions[order].tolist(),
        "front_right_spins": _spin(read("rotor_torque_directions", 4, 3)[order, 2]),
        "thrust_curve": curve,
        "motor_time_constant": [shared(f"rotor_time_constants_{way}") for way in ("rising", "falling")],
        "inertia": _inertia(read("J", 3, 3), read("J_inv", 3, 3)),
        "torque_constant": shared("rotor_torque_constants"),
    }


def _inertia(matrix: Floats, inverse: Floats) -> Floats:
    """l2f writes six decimals, which leaves a small inertia one digit and its inverse twelve."""
    diagonal, inverted = np.diag(matrix), np.diag(inverse)
    if (inverted <= 0).any() or not np.allclose(diagonal, 1 / inverted, rtol=0.05, atol=1e-6):
        raise CodegenError("J_inv is not the inverse of J")
    across = matrix - np.diag(diagonal)
    if abs(across).max() > 0.1 * diagonal.min():
        raise CodegenError("J is far from diagonal, and the model has the body's axes as its principal ones")
    inertia: Floats = 1 / inverted
    return inertia
