"""The flights on which a policy learns through the dynamics, a rollout at a time, and their gradients."""

import math
from dataclasses import replace

import numpy as np

from codegen.flight.disturbances import DisturbedDynamics
from codegen.model.actions import EachRotor, ThrustRates
from codegen.model.arrays import clamped
from trainer.arrays import CPU, Array
from trainer.environments.quadrotor.differentiable import curriculum
from trainer.environments.quadrotor.differentiable.costs import Costs
from trainer.environments.quadrotor.differentiable.dynamics_gradient import (
    MOTION,
    RATES,
    DynamicsGradient,
    Track,
    times,
)
from trainer.environments.quadrotor.differentiable.observation_gradient import ObservationGradient
from trainer.environments.quadrotor.task import LIMITS, Quadrotor

_LOST_DISTANCE, _LOST_UPRIGHTNESS = 15, -0.3  # metres on any axis, and the cosine of the tilt
_EPISODES = 8192  # are drawn at once, which costs far less than a few for each rollout
_AIRBORNE = 0.05  # metres; higher up, the floor is taken away
_HELD_BY_FLOOR = ~np.isin(np.arange(MOTION + 4), [2, 5, *range(MOTION, MOTION + 4)])[:, None]
_STALE_MEMORIES = 0.2  # of the episodes start with the memory of another, as after a wait on the floor
_UNTOLD = 0.1  # of the rollouts hide the target's acceleration, as a firmware does that has none
_NUDGE = 0.01  # of an action, for the slope of the rotor speeds that it asks for


class Rollout:
    """Call `begin`, then `observe` and `advance` for each step, `turn`, and those two backwards in reverse.

    Episodes end only between rollouts, each with the same chance, so that some last far longer than most.
    """

    saved = ("quadrotor", "dynamics.disturbances.all", "paths")

    def __init__(self, quadrotor: Quadrotor) -> None:
        self.quadrotor, self.state, self.settings = quadrotor, quadrotor.state, quadrotor.settings
        self.steps, count = self.settings.horizon, quadrotor.count
        self.dynamics = DisturbedDynamics(quadrotor.aircraft.airframe, 1 / self.settings.control_hz, count)
        self.track, interface = Track(self.state, self.steps), quadrotor.interface
        self._observing = ObservationGradient(interface, self.steps, count)
        self._histories = [term for term in interface.inputs if term.is_history]
        self._now = self.state.situation()._replace(target_acceleration=CPU.zeros(3, count))
        # While no yaw is past its limit, a view without that limit gives the same in half the time.
        self._facing = replace(interface, error_limits=replace(interface.error_limits, yaw=math.pi))
        self._yaw_slope = math.tan(min(interface.error_limits.yaw, 3) / 2)
        self.paths = CPU.zeros(3, 2, 3, count)
        self.episode_steps = self.settings.step_limit or quadrotor.step_limit  # on average
        self._episodes = self._draw_episodes(CPU.generator(self.settings.seed, 4), _EPISODES)
        self.state.position[:] = _LOST_DISTANCE  # so that all begin an episode
        collective = np.full(4, 0.5) if isinstance(interface.action, EachRotor) else np.eye(4)[0]
        self._steering = CPU.put(np.eye(4) - np.outer(collective, collective))
        self._arriving = CPU.zeros(self.steps, 4, count)
        # Noise costs too much to draw afresh, so each rollout takes its own stretch of one table.
        spreads = quadrotor.sensors.noise[:, None]
        self._noise_table = CPU.zeros(4 * self.steps, len(spreads), count)
        CPU.generator(self.settings.seed, 5).standard_normal(dtype=np.float32, out=self._noise_table)
        self._noise_table *= spreads

    def begin(self, rng: np.random.Generator, difficulty: float) -> Array:
        """Returns where the policy's memory starts afresh. `difficulty` is that of new episodes, up to 1."""
        state, count = self.state, self.quadrotor.count
        flying = (np.abs(state.position).max(0) < _LOST_DISTANCE) & (np.abs(state.rates).max(0) < LIMITS[2])
        flying &= state.rotation[8] > _LOST_UPRIGHTNESS
        ended = ~flying | (rng.random(count) < self.steps / self.episode_steps)
        self.episodes_begun = int(ended.sum())
        drawn = self._episodes[:, rng.integers(_EPISODES, size=count)]
        for rows in (state.all, self.dynamics.disturbances.all, self.paths.reshape(-1, count)):
            np.copyto(rows, drawn[: len(rows)], where=ended)
            drawn = drawn[len(rows) :]
        shares = np.where(ended, np.float32(difficulty), 1)
        curriculum.ease(state, self.dynamics.disturbances, self.quadrotor.rotors.hover_speed, shares)
        floor = self.dynamics.disturbances.floor
        floor[state.position[2] > floor + _AIRBORNE] = -np.inf
        curriculum.jump_targets(state, rng, ~ended & np.isinf(floor) & (rng.random(count) < difficulty))
        curriculum.launch(state, self.dynamics.disturbances, rng, ~ended)
        self.track.record(0)

        peaks, frequencies, phases = self.paths
        midway = self.dynamics.dt * (np.arange(self.steps, dtype=np.float32) + 0.5)
        angles = phases + np.multiply.outer(midway, frequencies)
        self._accelerations = (peaks * np.sin(angles)).sum(1)
        self._velocities = (-peaks / frequencies * np.cos(angles)).sum(1)
        self.told = self._accelerations * (rng.random(count) > _UNTOLD)
        phases += self.steps * self.dynamics.dt * frequencies
        self._noises = self._noise_table[rng.integers(3 * self.steps) :][: self.steps] * state.noise
        forgets: Array = ended & ~(flying & (rng.random(count) < _STALE_MEMORIES))
        return forgets

    def observe(self, step: int) -> Array:
        now = self._now
        now.target_acceleration[:] = self.told[step]
        sizes = np.abs(now.quaternion)
        is_turned = np.count_nonzero(sizes[3] > self._yaw_slope * sizes[0])
        seen = (self.quadrotor.interface if is_turned else self._facing).view(now).observation()
        seen += self._noises[step]
        return seen

    def advance(self, step: int, outputs: Array) -> None:
        state, dynamics = self.state, self.dynamics
        dynamics.target_velocity, dynamics.target_acceleration = (
            self._velocities[step],
            self._accelerations[step],
        )
        actions = self._arriving[step] = state.command(clamped(outputs, -1, 1))
        setpoints = self.track.setpoints[step] = self._setpoints(actions, state.rates, state.bandwidth)
        dynamics.advance(state, setpoints)
        self.track.record(step + 1)

    def costs(self, outputs: Array) -> Costs:
        resting = np.asarray(self.quadrotor.resting_action, np.float32)
        steering = self._steering @ (outputs - resting[:, None])
        return Costs(self.track, outputs, steering * self.dynamics.disturbances.held)

    def turn(self, outputs: Array) -> Costs:
        """`outputs` are all that `advance` was given."""
        state, costs = self.state, self.costs(outputs)
        self._costs, self._unclipped = costs, (np.abs(outputs) < 1).astype(np.float32)
        self._moving = DynamicsGradient(self.quadrotor.aircraft.airframe, self.dynamics, state, self.track)
        self._observing.linearise(self.track, self.told)
        # The floor ends every gradient but the height's, which is let through to tell the policy to climb.
        grounded = self.track["position"][:-1, 2:] <= self.dynamics.disturbances.floor
        self._kept = np.float32(self.settings.discount) * ~(grounded & _HELD_BY_FLOOR)
        self._kept *= 1 - self.dynamics.disturbances.held
        self._acting = self._setpoint_slopes()
        # Newest first, as in the state's history, and on into the actions from before the rollout.
        self._by_action = np.concatenate(
            [costs.by_action[::-1], np.zeros_like(state.actions).reshape(-1, *outputs.shape[1:])]
        )
        return costs

    def advance_backwards(self, step: int) -> Array:
        """Returns the gradient of the step's outputs."""
        moving, weights = self._moving, self.state.delay_weights[:, None]
        moving.motion += self._costs.by_motion[step]
        by_command = times(self._acting[step], moving.step(step))
        if len(by_command) > 4:
            moving.motion[RATES] += by_command[4:]
        history = self._by_action[self.steps - 1 - step :]
        history[: len(weights)] += weights * by_command[:4]
        result: Array = history[0] * self._unclipped[step] + self._costs.by_output[step]
        return result

    def observe_backwards(self, step: int, gradient: Array) -> None:
        self._moving.motion += self._observing.backward(step, gradient)
        self._moving.all *= self._kept[step]
        history = self._by_action[self.steps - step :].reshape(-1, gradient.shape[1])
        for term in self._histories:
            history[: term.size] += gradient[term.span]

    def _setpoints(self, actions: Array, rates: Array, bandwidth: Array) -> Array:
        interface = self.quadrotor.interface
        result: Array = interface.action.rotor_speeds(actions, self.quadrotor.rotors, rates, bandwidth)
        return result

    def _setpoint_slopes(self) -> Array:
        """By each action and, through a rate loop, by each rate: [steps, 4 or 7, rotors, aircraft].

        They are taken from differences, so that every kind of action has them.
        """
        given = (
            np.concatenate([self._arriving, self.track["rates"][:-1]], axis=1).swapaxes(0, 1).reshape(7, -1)
        )
        bandwidth = np.tile(self.state.bandwidth, self.steps)
        rows = 7 if self.quadrotor.interface.action.commands_rates else 4
        slopes = np.empty_like(given, shape=(self.steps, rows, 4, self.quadrotor.count))
        for row in range(rows):
            nudged = given.copy()
            nudge = np.copysign(np.float32(_NUDGE), -given[row])  # inwards, so that it stays within bounds
            nudged[row] += nudge
            setpoints = self._setpoints(nudged[:4], nudged[4:], bandwidth).reshape(4, self.steps, -1)
            slopes[:, row] = (setpoints.swapaxes(0, 1) - self.track.setpoints) / nudge.reshape(
                self.steps, 1, -1
            )
        return slopes

    def _draw_episodes(self, rng: np.random.Generator, count: int) -> Array:
        aircraft, state = self.quadrotor.aircraft, self.quadrotor.draw_episodes(rng, count)
        curriculum.vary_episodes(state, rng, aircraft, self.settings)
        spare = curriculum.spare_thrust(state, aircraft)
        disturbances = curriculum.draw_disturbances(rng, aircraft, spare * self.settings.randomisation)
        if isinstance(action := self.quadrotor.interface.action, ThrustRates):
            curriculum.vary_rate_loops(state, disturbances, aircraft.airframe, action, rng)
        curriculum.park(state, disturbances, rng)
        return np.concatenate(
            [state.all, disturbances.all, curriculum.draw_paths(rng, spare).reshape(-1, count)],
            dtype=np.float32,
        )
