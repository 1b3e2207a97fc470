"""A flight mode that stock Betaflight builds from outside its tree."""

import math

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.flight.adapters.adapter import Adapter, Request, corners, hover_range
from codegen.flight.adapters.budget import Budget
from codegen.model import Airframe
from codegen.model.airframe import CRAZYFLIE
from codegen.targets import BOARDS, Family

_FASTEST_LOOP_HZ, _SLOWEST_LOOP_HZ = 8000, 1000  # of the PID loops that people fly
_USUAL_STEP_HZ = 500
_QUAD_X = (1, 0, 2, 3)  # the corner of each of Betaflight's motors
_MIN_CHECK, _IDLE = (
    1050,
    0.055,
)  # by default: the stick at which the throttle starts, and the rotors' speed there
_MOST_HOVER_THROTTLE = 1700  # that Betaflight takes


def adapt(request: Request) -> Adapter:
    request.refuse_names("config platform target")
    flight = request.plan_flight()
    if flight.hz > _FASTEST_LOOP_HZ:
        raise CodegenError(f"the policy needs {flight.hz:g} Hz, but Betaflight's loop has {_FASTEST_LOOP_HZ}")
    files = {
        f"{request.name}_mode.c": "betaflight/mode.c",
        **{file: f"betaflight/{file}" for file in ("Makefile", "README.md")},
        **request.user_file(flight),
    }
    # Without an airframe, the rotors lie and turn as RLtools' do. A rate loop does its own mixing.
    airframe = CRAZYFLIE if flight.action.commands_rates else flight.airframe or CRAZYFLIE
    rotors = corners(airframe)
    texts = request.rendered(
        files,
        flight,
        order=[rotors[corner] for corner in _QUAD_X],
        props_out=_turns_outwards(airframe, rotors),
        hover_range=hover_range(flight),
        hover_throttles=_hover_throttles(hover_range(flight)),
        step_hz=max(_USUAL_STEP_HZ, math.ceil(flight.hz)),
    )
    # Most boards have an H743 or a Crazyflie's F405, of which Betaflight takes over half.
    board = BOARDS["pixhawk-6c" if request.target.family is Family.DUAL_ISSUE else "crazyflie"]
    step_us = 0.5e6 / max(_SLOWEST_LOOP_HZ, flight.hz)
    budget = Budget("Betaflight", board, 2 * board.flash_bytes // 5, board.ram_bytes // 4, step_us)
    return Adapter(flight, texts, budget=budget)


def _hover_throttles(speeds: tuple[float, float]) -> tuple[int, int]:
    """The values of ap_hover_throttle that give these rotor speeds."""
    least, most = (_MIN_CHECK + (2000 - _MIN_CHECK) * (speed - _IDLE) / (1 - _IDLE) for speed in speeds)
    if least > _MOST_HOVER_THROTTLE:
        raise CodegenError(
            f"the policy needs an aircraft that hovers at a throttle of {least:.0f} or more, but Betaflight's"
            f" ap_hover_throttle ends at {_MOST_HOVER_THROTTLE}, so the mode would never run; lighten the"
            " aircraft and train again, or use `firmware='generic'`"
        )
    return math.ceil(max(least, _MIN_CHECK)), int(min(most, _MOST_HOVER_THROTTLE))


def _turns_outwards(airframe: Airframe, rotors: list[int]) -> bool:
    """Whether every rotor turns against Betaflight's default, which is the Crazyflie's too."""
    likeness = np.sign(airframe.rotor_directions[rotors]) * CRAZYFLIE.rotor_directions
    if np.ptp(likeness):
        raise CodegenError(
            f"neighbouring rotors of the airframe {quoted(airframe.name)} turn the same way, which"
            " Betaflight's quad X cannot fly; use `firmware='generic'`"
        )
    return bool(likeness[0] < 0)
