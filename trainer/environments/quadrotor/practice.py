"""The flights on which a policy learns through the dynamics, a rollout at a time, and their gradients."""

import numpy as np

from codegen.flight.disturbances import DisturbedDynamics
from trainer.arrays import CPU, Array, Draws
from trainer.environments.quadrotor import courses
from trainer.environments.quadrotor.costs import Costs
from trainer.environments.quadrotor.gradients import MOTION, RATES, Reverse, Track, times
from trainer.environments.quadrotor.sight import Sight
from trainer.environments.quadrotor.task import LIMITS, Quadrotor

_LOST_DISTANCE, _LOST_UPRIGHTNESS = 15, -0.3  # metres on any axis, and the cosine of the tilt
_AIRBORNE = 0.05  # metres; higher up, the floor is taken away
_HELD_BY_FLOOR = ~np.isin(np.arange(MOTION + 4), [2, 5, *range(MOTION, MOTION + 4)])[:, None]
_STALE_MEMORIES = 0.2  # of the episodes start with the memory of another, as after a wait on the floor
_UNTOLD = 0.1  # of the rollouts hide the target's acceleration, as a firmware does that has none
_NUDGE = 0.01  # of an action, for the slope of the rotor speeds that it asks for


class Practice:
    """Call `begin`, then `observe` and `advance` for each step, `turn`, and those two backwards in reverse.

    Episodes end only between rollouts, each with the same chance, so that some last far longer than most.
    """

    saved = ("quadrotor", "dynamics.disturbances.all", "paths", "starts")

    def __init__(self, quadrotor: Quadrotor) -> None:
        self.quadrotor, self.state, self.settings = quadrotor, quadrotor.state, quadrotor.settings
        self.steps, count = self.settings.horizon, quadrotor.count
        self.dynamics = DisturbedDynamics(quadrotor.aircraft.airframe, 1 / self.settings.control_hz, count)
        self.track, self._sight = (
            Track(self.state, self.steps),
            Sight(quadrotor.interface, self.state, self.steps),
        )
        self.paths = CPU.zeros(3, 2, 3, count)
        self.episode_steps = self.settings.step_limit or quadrotor.step_limit  # on average
        self.starts = Draws(self._draw_episodes, count, CPU, self.settings.seed, 4)
        self._arriving = CPU.zeros(self.steps, 4, count)
        # Noise costs too much to draw afresh, so each rollout takes its own stretch of one table.
        spreads = quadrotor.sensors.noise[:, None]
        self._noise_table = CPU.zeros(4 * self.steps, len(spreads), count)
        CPU.generator(self.settings.seed, 5).standard_normal(dtype=np.float32, out=self._noise_table)
        self._noise_table *= spreads

    def begin(self, rng: np.random.Generator) -> Array:
        """Returns where the policy's memory starts afresh."""
        state, count = self.state, self.quadrotor.count
        flying = (np.abs(state.position).max(0) < _LOST_DISTANCE) & (np.abs(state.rates).max(0) < LIMITS[2])
        flying &= (state.rotation[8] > _LOST_UPRIGHTNESS) & (self.starts.calls > 0)
        ended = ~flying | (rng.random(count) < self.steps / self.episode_steps)
        self.episodes_begun = int(ended.sum())
        drawn = self.starts()
        for rows in (state.all, self.dynamics.disturbances.all, self.paths.reshape(-1, count)):
            np.copyto(rows, drawn[: len(rows)], where=ended)
            drawn = drawn[len(rows) :]
        floor = self.dynamics.disturbances.floor
        floor[state.position[2] > floor + _AIRBORNE] = -np.inf
        courses.jump_targets(state, rng, ~ended & np.isinf(floor))
        self.track.record(0)

        peaks, frequencies, phases = self.paths
        midway = self.dynamics.dt * (np.arange(self.steps, dtype=np.float32) + 0.5)
        angles = phases + np.multiply.outer(midway, frequencies)
        self._accelerations = (peaks * np.sin(angles)).sum(1)
        self._velocities = (-peaks / frequencies * np.cos(angles)).sum(1)
        self._told = self._accelerations * (rng.random(count) > _UNTOLD)
        phases += self.steps * self.dynamics.dt * frequencies
        self._noises = self._noise_table[rng.integers(3 * self.steps) :][: self.steps] * state.noise
        forgets: Array = ended & ~(flying & (rng.random(count) < _STALE_MEMORIES))
        return forgets

    def observe(self, step: int) -> Array:
        seen = self._sight.observe(self._told[step])
        seen += self._noises[step]
        return seen

    def advance(self, step: int, outputs: Array) -> None:
        state, dynamics = self.state, self.dynamics
        dynamics.target_velocity, dynamics.target_acceleration = (
            self._velocities[step],
            self._accelerations[step],
        )
        actions = self._arriving[step] = state.command(np.minimum(np.maximum(outputs, -1), 1))
        setpoints = self.track.setpoints[step] = self._setpoints(actions, state.rates, state.bandwidth)
        dynamics.advance(state, setpoints)
        self.track.record(step + 1)

    def turn(self, outputs: Array) -> Costs:
        """`outputs` are all that `advance` was given."""
        state, costs = self.state, Costs(self.track, outputs)
        self._costs, self._unclipped = costs, (np.abs(outputs) < 1).astype(np.float32)
        self._reverse = Reverse(self.quadrotor.aircraft.airframe, self.dynamics, state, self.track)
        self._sight.turn(self.track)
        # The floor ends every gradient but the height's, which is let through to tell the policy to climb.
        grounded = self.track["position"][:-1, 2:] <= self.dynamics.disturbances.floor
        self._kept = np.float32(self.settings.discount) * ~(grounded & _HELD_BY_FLOOR)
        self._acting = self._setpoint_slopes()
        # Newest first, as in the state's history, and on into the actions from before the rollout.
        self._by_action = np.concatenate(
            [costs.by_action[::-1], np.zeros_like(state.actions).reshape(-1, *outputs.shape[1:])]
        )
        return costs

    def advance_backwards(self, step: int) -> Array:
        """Returns the gradient of the step's outputs."""
        reverse, weights = self._reverse, self.state.delay_weights[:, None]
        reverse.motion += self._costs.by_motion[step]
        by_command = times(self._acting[step], reverse.step(step))
        if len(by_command) > 4:
            reverse.motion[RATES] += by_command[4:]
        history = self._by_action[self.steps - 1 - step :]
        history[: len(weights)] += weights * by_command[:4]
        result: Array = history[0] * self._unclipped[step] + self._costs.by_output[step]
        return result

    def observe_backwards(self, step: int, gradient: Array) -> None:
        self._reverse.motion += self._sight.backward(step, gradient)
        self._reverse.all *= self._kept[step]
        history = self._by_action[self.steps - step :].reshape(-1, gradient.shape[1])
        for span in self._sight.histories:
            history[: span.stop - span.start] += gradient[span]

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
        courses.vary_episodes(state, rng, aircraft, self.settings)
        spare = courses.spare_thrust(state, aircraft)
        disturbances = courses.draw_disturbances(rng, aircraft, spare * self.settings.randomisation)
        courses.park(state, disturbances, rng)
        return np.concatenate(
            [state.all, disturbances.all, courses.draw_paths(rng, spare).reshape(-1, count)]
        )
