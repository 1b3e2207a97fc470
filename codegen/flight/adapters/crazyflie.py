"""An out-of-tree controller for Bitcraze's stock firmware."""

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.flight.adapters.adapter import Adapter, Request, corners
from codegen.flight.layer import plan_flight
from codegen.model import Airframe
from codegen.model.airframe import CRAZYFLIE, arm_length

_STABILIZER_HZ = 1000
# From the lightest Crazyflie 2.x to a brushless one with its largest payload.
_MASSES, _ARMS = (0.02, 0.08), (0.03, 0.07)


def adapt(request: Request) -> Adapter:
    request.refuse_names("app autoconf commander config controller debug log num param pid platform system")
    flight = plan_flight(request.policy, CRAZYFLIE)
    airframe = request.policy.airframe or CRAZYFLIE
    order = _motor_order(airframe)
    if flight.hz > _STABILIZER_HZ:
        raise CodegenError(f"the policy needs {flight.hz:g} Hz, but a Crazyflie's loop has {_STABILIZER_HZ}")
    files = {
        f"{request.name}_controller.c": "crazyflie/controller.c",
        **{file: f"crazyflie/{file}" for file in ("Makefile", "Kbuild", "app-config", "README.md")},
    }
    loop_hz = 500 if flight.hz <= 500 else _STABILIZER_HZ
    return Adapter(flight, request.rendered(files, flight, airframe=airframe, order=order, loop_hz=loop_hz))


def _motor_order(airframe: Airframe) -> list[int]:
    """The policy's rotors for M1 to M4, if the airframe can be a Crazyflie at all."""
    arm = arm_length(airframe.rotor_positions)
    trained = f"the policy was trained for {quoted(airframe.name)}"
    if not (_MASSES[0] <= airframe.mass <= _MASSES[1] and _ARMS[0] <= arm <= _ARMS[1]):
        raise CodegenError(
            f"{trained}, of {airframe.mass:.3g} kg with arms of {arm:.3g} m, which is no Crazyflie"
            f" ({_MASSES[0]} to {_MASSES[1]} kg, {_ARMS[0]} to {_ARMS[1]} m); train one for this aircraft"
        )
    order = corners(airframe)
    if (np.sign(airframe.rotor_directions[order]) != CRAZYFLIE.rotor_directions).any():
        raise CodegenError(f"{trained}, whose rotors turn the other way; train one for this aircraft")
    return order
