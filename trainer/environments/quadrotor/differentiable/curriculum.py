"""What an episode draws: its start, its load, its weather and its target's path."""

import numpy as np

from codegen.flight.aircraft import Aircraft, hover_speeds
from codegen.flight.disturbances import Disturbances
from codegen.flight.dynamics import rotations, turned
from codegen.flight.state import State
from codegen.model.actions import ThrustRates
from codegen.model.airframe import GRAVITY, USUAL_LATENCY, Airframe, arm_length
from trainer.arrays import Array
from trainer.environments.quadrotor import draws
from trainer.settings import Settings

# The most of each, which `randomisation` multiplies.
_LOAD = 0.16  # a share of the mass, on top of its uncertainty
WIND = 7.0  # m/s
CENTRE_OF_MASS = 0.12  # of an arm
_PUSH = 2.0  # m/s^2, steady and level, for what linear drag does not explain
_DRAG = 0.6
_SAG = 0.004

_LEAST_LIFT, _AMPLE_LIFT = 1.2, 1.5  # in weights
_SLOWEST_YAW = 0.15  # of the bandwidth about the other axes
_RATE_SHARE = 0.6  # of a rate command's range, that holding level may take
_HARD_STARTS, _THROWS, TAKE_OFFS = 0.5, 0.15, 0.16  # shares of the episodes
_SLUGGISH = 0.4  # the share of a family's episodes whose aircraft is made slower to turn
_THROW_SPEEDS = (3, 9)
_PATH_ACCELERATION = np.array([[2.2], [2.2], [0.6]])  # of each of an axis's two sines
_PATH_FREQUENCY = (0.5, 3)  # rad/s
_STILL_TARGETS = 0.35
_LANDED, _LOWEST = (
    0.8,
    0.2,
)  # metres: the most that a target is under the floor, and the least to take off for
_WAITS, _LAUNCHES = (
    0.6,
    0.15,
)  # the share of those on a floor that wait, and the chance that a rollout ends a wait
_PARKED_YAW = 0.99  # rad; a larger error would look the same to the policy
_JUMPS = 0.15  # the chance, between two rollouts, that the target jumps, and that it turns
_JUMP, _TURN = 2.5, 1.7  # the most, in metres and radians


def delays(aircraft: Aircraft, settings: Settings) -> tuple[float, float]:
    """The shortest and the longest, in seconds."""
    return 0.7 * max(min(aircraft.airframe.latency, settings.delay) - USUAL_LATENCY, 0), settings.delay


def mass_share(aircraft: Aircraft, much: float) -> float:
    return min(much * (aircraft.uncertainty.mass + _LOAD), 0.8)


def vary_episodes(state: State, rng: np.random.Generator, aircraft: Aircraft, settings: Settings) -> None:
    """Widens episodes that were drawn with RLtools' hard starts."""
    count, frame, much = state.all.shape[1], aircraft.airframe, settings.randomisation
    kind = rng.random(count)
    np.copyto(state.rotors, hover_speeds(frame)[:, None], where=kind > _HARD_STARTS)
    state.velocity += _directions(rng, 3, count) * rng.uniform(*_THROW_SPEEDS, count) * (kind > 1 - _THROWS)
    state.actions *= rng.random(count) < 0.5  # the flight layer starts them at 0
    shortest, longest = delays(aircraft, settings)
    steps = np.asarray(rng.uniform(shortest, longest, count) * settings.control_hz)
    state.delay_weights[:] = draws.delay_weights(steps, len(state.delay_weights))
    if aircraft.family:  # the most sluggish are the hardest to fly, and too rare to be learned
        rolling = state.response[1]
        slowed = rolling.min() + (rolling - rolling.min()) * rng.random(count) ** 2
        state.response[1:] *= np.where(rng.random(count) < _SLUGGISH, slowed / rolling, 1)
    else:
        mass = 1 + mass_share(aircraft, much) * rng.uniform(-0.8, 1, count)
        state.response[0] = np.maximum(1 / mass, min(_LEAST_LIFT / frame.thrust_to_weight, 1))
        state.wind[:2] = _within(rng, much * _PUSH, 2, count)


def spare_thrust(state: State, aircraft: Aircraft) -> Array:
    """From 0 to 1. What an aircraft has no thrust to answer would only teach the policy to give up."""
    lift = state.response[0] * aircraft.airframe.thrust_to_weight
    result: Array = np.interp(lift, [_LEAST_LIFT, _AMPLE_LIFT], [0.25, 1])
    return result


def draw_disturbances(rng: np.random.Generator, aircraft: Aircraft, much: Array) -> Disturbances:
    count = len(much)
    drawn, arm = Disturbances(count), arm_length(aircraft.airframe.rotor_positions)
    drawn.wind[:] = _within(rng, much * WIND, 3, count) * [[1], [1], [0.2]]
    drawn.centre_of_mass[:] = _within(rng, much * CENTRE_OF_MASS * arm, 2, count)
    drawn.drag[:], drawn.sag[:] = rng.uniform(0, much * _DRAG, count), rng.uniform(0, much * _SAG, count)
    return drawn


def vary_rate_loops(
    state: State,
    disturbances: Disturbances,
    airframe: Airframe,
    action: ThrustRates,
    rng: np.random.Generator,
) -> None:
    """Slows the loops about z, as real ones are, and keeps each imbalance within what its loop can answer."""
    state.bandwidth[2] *= rng.uniform(_SLOWEST_YAW, 1, state.all.shape[1])
    torques = _RATE_SHARE * airframe.inertia[1::-1, None] * [[action.y], [action.x]] * state.bandwidth[1::-1]
    most = torques / (airframe.mass * GRAVITY)
    np.clip(disturbances.centre_of_mass, -most, most, out=disturbances.centre_of_mass)


def draw_paths(rng: np.random.Generator, much: Array) -> Array:
    """The peak acceleration, the frequency and the phase of two sines on each axis: [3, 2, 3, aircraft]."""
    shape = (2, 3, len(much))
    peaks = much * _PATH_ACCELERATION * rng.uniform(-1, 1, shape) * (rng.random(len(much)) > _STILL_TARGETS)
    return np.stack([peaks, rng.uniform(*_PATH_FREQUENCY, shape), rng.uniform(0, 2 * np.pi, shape)])


def park(state: State, disturbances: Disturbances, rng: np.random.Generator) -> None:
    """Puts some aircraft on a floor, with stopped rotors. Some take off at once, and others wait."""
    count = len(disturbances.floor)
    parked = rng.random(count) < TAKE_OFFS
    place = np.vstack([_within(rng, 1.5 * _JUMP, 2, count), -rng.uniform(_LOWEST, _JUMP, count)])
    waits = parked & (rng.random(count) < _WAITS)
    near = _LANDED * rng.uniform(-1, 1, (3, count)) * rng.random(count) ** [[2], [2], [1]]
    np.copyto(place, near * [[1], [1], [1.5]], where=waits)
    state.between("position", "rotors")[:, parked] = 0
    state.position[:, parked], state.quaternion[0, parked] = place[:, parked], 1
    disturbances.floor[parked], disturbances.held[:] = state.position[2, parked], waits
    _turn(state, rng, _PARKED_YAW * parked)


def launch(state: State, disturbances: Disturbances, rng: np.random.Generator, which: Array) -> None:
    """Releases some of those that wait on a floor, and gives them a target above it."""
    floor, held = disturbances.floor, disturbances.held
    launched = which & (held > 0) & (rng.random(len(held)) < _LAUNCHES)
    rises = rng.uniform(1.5 * _LANDED + _LOWEST, _JUMP, len(held)) * (launched & (floor > -_LOWEST))
    state.position[2] -= rises
    floor -= rises
    held[launched] = 0
    state.rotors *= rng.random(len(held)) > 0.5 * launched  # half were disarmed


def ease(state: State, disturbances: Disturbances, hover_speed: float, shares: Array) -> None:
    """Leaves these shares of what would flip a policy that cannot yet fly, and so teach it nothing."""
    for rows in (state.between("position", "rates"), state.wind, disturbances.wind, disturbances.floor):
        rows *= shares
    state.rotors += (1 - shares) * (hover_speed - state.rotors)
    disturbances.centre_of_mass *= shares


def jump_targets(state: State, rng: np.random.Generator, which: Array) -> None:
    jumps, turns = which & (rng.random((2, len(which))) < _JUMPS)
    state.position += _within(rng, _JUMP, 3, len(which)) * jumps
    _turn(state, rng, _TURN * turns)


def _turn(state: State, rng: np.random.Generator, most: Array) -> None:
    state.quaternion[:] = turned(state.quaternion, 2, rng.uniform(-1, 1, len(most)) * most)
    state.rotation[:] = rotations(state.quaternion)


def _directions(rng: np.random.Generator, size: int, count: int) -> Array:
    vectors = rng.normal(size=(size, count))
    result: Array = vectors / np.linalg.norm(vectors, axis=0)
    return result


def _within(rng: np.random.Generator, length: float | Array, size: int, count: int) -> Array:
    return _directions(rng, size, count) * rng.uniform(0, length, count)
