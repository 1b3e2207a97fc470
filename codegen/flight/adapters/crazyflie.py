"""An out-of-tree controller for Bitcraze's stock firmware."""

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.flight.adapters.adapter import Adapter, Request, corners
from codegen.flight.adapters.budget import Budget
from codegen.model import Airframe
from codegen.model.airframe import CRAZYFLIE, arm_length
from codegen.targets import BOARDS

_STABILIZER_HZ = 1000
# Release 2026.08 leaves 700 KB and 36 KB, and the stabilizer has 1,000 microseconds for everything.
_BUDGET = Budget("a Crazyflie", BOARDS["crazyflie"], flash_bytes=700_000, ram_bytes=32_000, step_us=700)
# From the lightest Crazyflie 2.x to a brushless one with its largest payload.
_MASSES, _ARMS = (0.02, 0.08), (0.03, 0.07)


def adapt(request: Request) -> Adapter:
    request.refuse_names("app autoconf commander config controller debug log num param pid platform system")
    flight = request.plan_flight(CRAZYFLIE)
    airframe = request.policy.airframe or CRAZYFLIE
    _require_size(airframe)
    order = None if flight.action.commands_rates else _motor_order(airframe)
    if flight.hz > _STABILIZER_HZ:
        raise CodegenError(f"the policy needs {flight.hz:g} Hz, but a Crazyflie's loop has {_STABILIZER_HZ}")
    files = {
        f"{request.name}_controller.c": "crazyflie/controller.c",
        **{file: f"crazyflie/{file}" for file in ("Makefile", "Kbuild", "app-config", "README.md")},
        **request.user_file(flight),
    }
    loop_hz = 500 if flight.hz <= 500 else _STABILIZER_HZ
    values = {"airframe": airframe, "order": order, "loop_hz": loop_hz, "longest_step_us": _BUDGET.step_us}
    return Adapter(flight, request.rendered(files, flight, **values), budget=_BUDGET)


def _require_size(airframe: Airframe) -> None:
    arm = arm_length(airframe.rotor_positions)
    trained = f"the policy was trained for {quoted(airframe.name)}"
    if not (_MASSES[0] <= airframe.mass <= _MASSES[1] and _ARMS[0] <= arm <= _ARMS[1]):
        raise CodegenError(
            f"{trained}, of {airframe.mass:.3g} kg with arms of {arm:.3g} m, which is no Crazyflie"
            f" ({_MASSES[0]} to {_MASSES[1]} kg, {_ARMS[0]} to {_ARMS[1]} m); train one for this aircraft"
        )


def _motor_order(airframe: Airframe) -> list[int]:
    """The policy's rotors for M1 to M4."""
    order = corners(airframe)
    if (np.sign(airframe.rotor_directions[order]) != CRAZYFLIE.rotor_directions).any():
        raise CodegenError(
            f"the policy was trained for {quoted(airframe.name)}, whose rotors turn the other way;"
            " train one for this aircraft"
        )
    return order
