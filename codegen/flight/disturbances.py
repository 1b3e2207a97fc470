"""What the "Learning to Fly" model lacks: drag, wind, a centre of mass that is off, battery sag, a floor."""

from typing import Any

import numpy as np

from codegen.flight.dynamics import Dynamics
from codegen.flight.state import Array, State
from codegen.model.airframe import Airframe


class Disturbances:
    """Of each aircraft, as the rows of one array. All are off until they are set."""

    def __init__(self, count: int, xp: Any = np) -> None:
        self.all: Array = xp.zeros((9, count), np.float32)
        self.wind = self.all[:3]  # m/s
        self.drag = self.all[3:4]  # the share of the airspeed that is lost in a second
        self.centre_of_mass = self.all[4:6]  # metres forward and left of where the airframe has it
        self.sag = self.all[6:7]  # the share of the thrust that is lost in a second
        self.floor = self.all[7]  # its height over the target
        self.floor[:] = -np.inf
        self.held = self.all[8]  # 1 where it stays on the floor whatever it commands, as when disarmed


class DisturbedDynamics(Dynamics):
    """Set `target_velocity` and `target_acceleration` for a target that moves. It writes `state.drift`."""

    def __init__(self, airframe: Airframe, dt: float, count: int, xp: Any = np) -> None:
        super().__init__(airframe, dt, count, xp)
        self.dt, self.disturbances = dt, Disturbances(count, xp)
        self.target_velocity, self.target_acceleration = xp.zeros((2, 3, count), np.float32)
        self._leverage = xp.array(airframe.mass / airframe.inertia[:2, None] * [[-1], [1]], np.float32)

    def imbalance(self) -> Array:
        """The nominal accelerations of roll and pitch that each m/s^2 of nominal lift gives."""
        result: Array = self._leverage * self.disturbances.centre_of_mass[::-1]
        return result

    def advance(self, state: State, setpoints: Array) -> None:
        disturbances = self.disturbances
        headwind = disturbances.wind - self.target_velocity - state.velocity
        np.add(state.wind - self.target_acceleration, disturbances.drag * headwind, out=state.drift)
        before = state.between("position", "rotation").copy()
        super().advance(state, setpoints)
        below = state.position[2] < disturbances.floor
        grounded = np.logical_or(below, disturbances.held)
        if np.count_nonzero(grounded):  # it neither slides nor tips
            before[3:9], before[state.rows["action_change"]] = 0, state.action_change
            np.copyto(state.between("position", "rotation"), before, where=grounded)
        state.gains *= 1 - self.dt * disturbances.sag

    def _mix(self, thrusts: Array) -> Array:
        wrench = super()._mix(thrusts)
        wrench[:, 1:3] += self.imbalance() * wrench[:, :1]
        return wrench
