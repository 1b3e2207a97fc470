"""How an episode starts, and the parameters that it draws."""

import numpy as np

from codegen.flight.aircraft import Aircraft
from codegen.flight.dynamics import lag_left, mixing, rotations
from codegen.flight.state import State
from trainer.arrays import Array
from trainer.settings import Settings

_LEAST_LIFT = 1.15  # in weights, so that no episode is lost from the start
_PATH_ACCELERATION = np.array([[3.0], [3.0], [0.7]])  # the most, in m/s^2
_PATH_FREQUENCY = (0.5, 2.5)  # rad/s


def draw_starts(state: State, rng: np.random.Generator) -> None:
    """As in RLtools' simulator: up to 0.5 m away and 1 rad over, moving, with slow rotors."""
    count = state.all.shape[1]
    upset = rng.random(count) >= 0.1
    state.position[:] = rng.uniform(-0.5, 0.5, (3, count)) * upset
    state.between("velocity", "rates")[:] = rng.uniform(-1, 1, (6, count)) * upset
    axis, half_angle = rng.normal(size=(3, count)), rng.uniform(0, 0.5, count) * upset
    q = np.vstack([np.cos(half_angle), np.sin(half_angle) * axis / np.linalg.norm(axis, axis=0)])
    state.quaternion[:], state.rotation[:] = q, rotations(q)
    state.rotors[:] = rng.uniform(0, 0.5, (4, count))
    state.actions.reshape(-1, 4, count)[:] = 2 * state.rotors - 1
    state.past_rates.reshape(-1, 3, count)[:] = state.rates


def draw_parameters(state: State, rng: np.random.Generator, aircraft: Aircraft, settings: Settings) -> None:
    count, frame, uncertainty = state.all.shape[1], aircraft.airframe, aircraft.uncertainty

    def factor(share: float, rows: int = 1) -> Array:
        return 1 + min(settings.randomisation * share, 0.8) * rng.uniform(-1, 1, (rows, count))

    state.gains[:] = factor(uncertainty.thrust, 4)
    if aircraft.family:
        lags = _draw_family(state, rng, aircraft)
    else:
        least = min(_LEAST_LIFT / frame.thrust_to_weight, 1)
        state.response[:1] = np.maximum(1 / factor(uncertainty.mass), least)
        state.response[1:3] = factor(uncertainty.arm_length, 2)
        state.response[3:] = factor(uncertainty.torque_constant)
        state.response[1:] /= factor(uncertainty.inertia, 3)
        lags = factor(uncertainty.motor_time_constant, 2)
    state.traits[:], dt = np.log([*state.response, *lags]), 1 / settings.control_hz
    state.rise[:] = lag_left(np.minimum(dt / (frame.rise_time * lags[0]), 1))
    state.fall[:] = lag_left(np.minimum(dt / (frame.fall_time * lags[1]), 1))
    thrusts = np.polyval(frame.thrust_curve[::-1], state.rotors) * state.gains
    state.between("lift", "angular_acceleration")[:] = mixing(frame) @ thrusts * state.response
    state.noise[:] = settings.noise * (rng.uniform(0, 1.5, count) if settings.randomisation else 1)
    state.delay[:] = rng.uniform(0, settings.delay * settings.control_hz, count)
    state.delay_weights[:] = delay_weights(state.delay[0], len(state.delay_weights))
    if settings.task == "track":
        state.path_peak[:] = _PATH_ACCELERATION * rng.uniform(-1, 1, (3, count))
        state.path_phase[:] = rng.uniform(-np.pi, np.pi, (3, count))
        state.path_turn[:] = dt * rng.uniform(*_PATH_FREQUENCY, (3, count))
    state.drift[:] = state.wind


def delay_weights(steps: Array, length: int) -> Array:
    """Under a delay of part of a step, the motors get the mean of the two commands that share the step."""
    weights: Array = np.maximum(1 - np.abs(steps - np.arange(length)[:, None]), 0)
    return weights


def _draw_family(state: State, rng: np.random.Generator, aircraft: Aircraft) -> Array:
    """RAPTOR's ranges. Returns the factors on the motors' time constants.

    The mass itself cancels: it only sets the arms, and with them the yaw response.
    """
    count, frame = state.all.shape[1], aircraft.airframe
    lift = rng.uniform(1.5, 5, count)
    size = rng.uniform(0.02 ** (1 / 3), 5 ** (1 / 3), count) / frame.mass ** (1 / 3)
    size *= np.exp(rng.normal(-0.1, 0.1, count))
    roll = rng.uniform(40, 1200, count) / (np.sqrt(2) * frame.max_thrust * abs(mixing(frame)[1, 0]))
    yaw = roll / size * rng.uniform(0.005, 0.05, count) / frame.torque_constant
    state.response[:] = lift / frame.thrust_to_weight, roll, roll, yaw
    state.wind[:] = rng.normal(size=(3, count)) * rng.uniform(0, 0.3 * (lift - 1)) * lift / 3
    return rng.uniform(0.03, [[0.1], [0.3]], (2, count)) / [[frame.rise_time], [frame.fall_time]]
