"""The aircraft that a policy was trained for."""

from dataclasses import dataclass, fields

import numpy as np

from codegen.errors import CodegenError
from codegen.model.arrays import Floats, checked

GRAVITY = 9.81
ROTORS = 4
USUAL_LATENCY = 0.01


@dataclass(frozen=True, eq=False)
class Airframe:
    """A quadrotor in SI units, with x forward, y left and z up. Rotor speeds run from 0 to 1."""

    name: str
    mass: float
    inertia: Floats  # about x, y and z
    rotor_positions: Floats  # x and y of each rotor, in the order of the actions
    rotor_directions: Floats  # the sign of each rotor's torque on the body, about z
    thrust_curve: Floats  # one rotor gives c0 + c1 r + c2 r^2 newtons at speed r
    torque_constant: float  # yaw torque over thrust
    rise_time: float  # the motors' time constants
    fall_time: float
    latency: float = USUAL_LATENCY  # from a true state to the motors' command that answers it

    def __post_init__(self) -> None:
        shapes = {
            "inertia": (3,),
            "rotor_positions": (ROTORS, 2),
            "rotor_directions": (ROTORS,),
            "thrust_curve": (3,),
        }
        for name, shape in shapes.items():
            object.__setattr__(self, name, checked(getattr(self, name), name, shape).astype(np.float64))
        for name in ("mass", "inertia", "torque_constant", "rise_time", "fall_time", "max_thrust"):
            value = np.asarray(getattr(self, name))
            if not ((value > 0) & np.isfinite(value)).all():
                raise CodegenError(f"the airframe's {name} must be positive, not {value}")
        if not 0 <= self.latency <= 0.15:
            raise CodegenError(f"latency must be from 0 to 0.15, in seconds, not {self.latency:g}")

    @property
    def max_thrust(self) -> float:
        """Of one rotor."""
        return float(self.thrust_curve.sum())

    @property
    def thrust_to_weight(self) -> float:
        return ROTORS * self.max_thrust / (self.mass * GRAVITY)

    @property
    def rotor_effects(self) -> Floats:
        """From each rotor's newtons to the total thrust, and the moments about x, y and z."""
        x, y = self.rotor_positions.T
        return np.array([np.ones(ROTORS), y, -x, self.torque_constant * self.rotor_directions])

    def is_like(self, other: Airframe) -> bool:
        """The same aircraft, whatever its name, and to as many digits as a file keeps."""
        numbers = (field.name for field in fields(self) if field.name != "name")
        return all(np.allclose(getattr(self, n), getattr(other, n), rtol=1e-4, atol=0) for n in numbers)


def arm_length(rotor_positions: Floats) -> float:
    return float(np.hypot(*rotor_positions.T).mean())


# As identified for RLtools' "Learning to Fly" simulator.
CRAZYFLIE = Airframe(
    name="crazyflie",
    mass=0.0306,
    inertia=np.array([9.416557e-6, 9.644052e-6, 1.745952e-5]),
    rotor_positions=0.028 * np.array([[1, -1], [-1, -1], [-1, 1], [1, 1]]),
    rotor_directions=np.array([-1.0, 1, -1, 1]),
    thrust_curve=np.array([0.00352526, 0.01437313, 0.09223048]),
    torque_constant=0.004665,
    rise_time=0.0554545,
    fall_time=0.2493939,
)
