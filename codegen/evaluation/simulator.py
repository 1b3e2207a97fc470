"""The built-in simulator, set up for the trials."""

from collections.abc import Sequence

import numpy as np

from codegen.evaluation.trials import Trial
from codegen.flight.disturbances import DisturbedDynamics
from codegen.flight.dynamics import lag_left
from codegen.flight.state import State
from codegen.model import Airframe
from codegen.model.actions import Action, Rotors, ThrustRates
from codegen.model.airframe import arm_length
from codegen.model.arrays import Floats

DRAG = 0.3  # the share of the airspeed that is lost in a second; no airframe file gives it


class BuiltIn:
    """The state's target stays at the origin, so that its errors are the aircraft's own motion."""

    def __init__(self, airframe: Airframe, action: Action, hz: float, flights: Sequence[Trial]) -> None:
        self._action, self._rotors = action, Rotors(airframe)
        self._state = state = State(len(flights), 1, 0, 1)
        self._dynamics = DisturbedDynamics(airframe, 1 / hz, len(flights))
        state.quaternion[0] = state.response[:] = 1
        state.rise[:], state.fall[:] = (
            lag_left(np.array([min(1 / (hz * lag), 1)])) for lag in (airframe.rise_time, airframe.fall_time)
        )
        state.bandwidth[:] = np.mean(ThrustRates.BANDWIDTHS)
        disturbances, arm = self._dynamics.disturbances, arm_length(airframe.rotor_positions)
        disturbances.drag[:] = DRAG
        disturbances.floor[:] = [0 if flight.height else -np.inf for flight in flights]
        for index, flight in enumerate(flights):
            state.velocity[:, index] = flight.first_velocity
            state.rotors[:, index] = 0 if flight.height else self._rotors.hover_speed
            state.response[0, index], state.gains[:, index] = 1 / flight.mass, flight.thrust
            disturbances.wind[:, index] = flight.wind * flight.way
            disturbances.centre_of_mass[:, index] = flight.centre_of_mass * arm * flight.way[:2]

    def vehicles(self) -> Floats:
        state = self._state
        return np.concatenate([state.position, state.velocity, state.quaternion, state.rates]).T

    def step(self, actions: Floats) -> None:
        state = self._state
        speeds = self._action.rotor_speeds(actions.T.clip(-1, 1), self._rotors, state.rates, state.bandwidth)
        self._dynamics.advance(state, speeds.astype(np.float32))
