"""Hold a quadrotor on a target."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codegen.errors import CodegenError
from codegen.flight.aircraft import PRESETS, Aircraft, hover_speeds
from codegen.flight.dynamics import Dynamics
from codegen.flight.state import State
from codegen.model.training import Conditions
from trainer.arrays import Array, Draws
from trainer.environments.base import Environment, Outcome
from trainer.environments.quadrotor import episodes
from trainer.environments.quadrotor.presets import presets
from trainer.environments.quadrotor.sensors import Reading, Sensors, readings, reflections, with_history
from trainer.mirrors import Symmetry
from trainer.settings import Settings

SECONDS = 5
LIMITS = (1.0, 2.0, 35.0)  # an episode fails past these on any axis: m, m/s, rad/s
# The cost that each row of the state counts towards, from the position to the action's change.
_COSTED = [*["position"] * 3, *["velocity"] * 3, *["rates"] * 3, "", "tilt", "tilt", "yaw", *["jitter"] * 4]


class Quadrotor(Environment):
    """Actions from -1 to 1 command rotor speeds: front right, back right, back left, front left."""

    name = "quadrotor"
    scopes = ("quadrotor",)
    saved = ("state", "starts", "noises")
    action_meaning = "rotor_speeds"
    error_unit = "m"
    evaluation_episodes = 1024
    # Whether mirror images earn the same, and rest on the target the most. A custom reward has to say so.
    centred_reward = False

    def __init__(self, settings: Settings, aircraft: Aircraft = PRESETS["crazyflie"]) -> None:
        super().__init__(settings, [-1] * 4, [1] * 4)
        frame, device = aircraft.airframe, self.device
        if min(frame.rise_time, frame.fall_time) * settings.control_hz < 1:
            raise CodegenError(
                f"a step at {settings.control_hz:g} Hz is longer than the motors' time constant"
            )
        self.aircraft, self.airframe = aircraft, None if aircraft.family else frame
        self.control_hz, self.step_limit = settings.control_hz, round(SECONDS * settings.control_hz)
        self.conditions = Conditions(settings.task, settings.noise, settings.delay, settings.randomisation)
        self.observation_string = with_history(settings.observation, settings.action_history)
        observed = readings(self.observation_string)
        self._body_frame = any(part.name.startswith("body_") for part in observed)

        def longest(name: str) -> int:
            return max((part.rows.stop for part in observed if part.name == name), default=0)

        delays = math.ceil(settings.delay * settings.control_hz - 1e-9) + 1
        history = max(longest("actions") // 4, delays)
        self.state = State(self.count, history, longest("past_rates") // 3, delays, device.xp)
        self.dynamics = Dynamics(frame, 1 / settings.control_hz, self.count, device.xp)
        self.starts = Draws(self._draw_episodes, self.count, device, settings.seed, 1)
        self.noises = Draws(self._draw_noise, self.count, device, settings.seed, 2)
        self._limits = device.put(np.repeat(LIMITS, 3 * self.count).reshape(9, -1))
        costs = [name for name in dict.fromkeys(_COSTED) if name]
        self._costed = device.put([[row == name for row in _COSTED] for name in costs])
        self._costs = device.put([getattr(settings, f"reward_{name}") for name in costs])

        hover = 0.55 if aircraft.family else float(hover_speeds(frame).mean())
        self.resting_action = np.full(4, 2 * hover - 1)
        self._sensors, privileged = (Sensors(p, self.state, hover) for p in (observed, self._privileged()))
        self.observation_scaling, self.privileged_scaling = self._sensors.scaling, privileged.scaling
        self._rows, self._privileged_rows = (device.put(s.rows, np.intp) for s in (self._sensors, privileged))
        if self.centred_reward or type(self).reward is Quadrotor.reward:
            self.symmetries = [
                Symmetry(self._sensors.mirror(each), privileged.mirror(each), each.rotors)
                for each in reflections(frame)
            ]
            self.equilibrium = None if aircraft.family else self._hovering()

    @classmethod
    def presets(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return presets(chosen)

    def reward(self, state: State) -> Array:
        """For the state that a step has reached. A step that fails earns nothing."""
        costed = state.between("position", "action_change")
        result: Array = self.settings.reward_alive - self._costs @ np.sqrt(self._costed @ (costed * costed))
        return result

    def reset(self, which: Array) -> None:
        np.copyto(self.state.all, self.starts(), where=which)

    def impose(self, *, mass: ArrayLike = 1, delay: ArrayLike = 0, noise: ArrayLike = 0) -> None:
        """Sets the running episodes' conditions, for all or for each: a factor on the mass, a delay in
        seconds up to the settings', and a multiple of the standard noise."""
        state, put = self.state, self.device.put
        steps = np.broadcast_to(np.multiply(delay, self.settings.control_hz), self.count)
        if not 0 <= steps.min() <= steps.max() <= len(state.delay_weights) - 1 + 1e-9:
            raise CodegenError(f"the delay must be from 0 to the settings' {self.settings.delay:g} s")
        state.response[0], state.noise[0], state.delay[0] = 1 / put(mass), put(noise), put(steps)
        state.delay_weights[:] = put(episodes.delay_weights(steps, len(state.delay_weights)))

    def advance(self, actions: Array) -> Outcome:
        state = self.state
        actions = state.command(actions)
        if self.settings.task == "track":
            state.drift[:] = state.wind - state.path_peak * np.sin(state.path_phase + state.path_turn / 2)
            state.path_phase += state.path_turn
        self.dynamics.advance(state, 0.5 * actions + 0.5)
        if self._body_frame:
            _see_from_body(state)
        flying: Any = (np.abs(state.between("position", "rates")) <= self._limits).all(0)
        return Outcome(self.reward(state) * flying, ~flying)

    def observe(self) -> Array:
        observations = self.state.all.take(self._rows, 0)
        if self.settings.noise:
            observations += self.noises() * self.state.noise
        return observations

    def observe_privileged(self) -> Array:
        return self.state.all.take(self._privileged_rows, 0)

    def errors(self) -> Array:
        result: Array = np.sqrt((self.state.position**2).sum(0))
        return result

    def _privileged(self) -> list[Reading]:
        settings, delays = self.settings, len(self.state.delay_weights)
        names = ["position", "rotation", "velocity", "rates", "rotors"]
        names += ["lift", "angular_acceleration"] * self.aircraft.family
        names += ["traits", "gains"] * (settings.randomisation > 0 or self.aircraft.family)
        names += ["drift"] * (settings.task == "track" or self.aircraft.family)
        names += ["delay"] * (delays > 1)
        pending = max(delays - 1, settings.reward_jitter > 0)
        return [*map(Reading, names), *[Reading("actions", slice(4 * pending))] * (pending > 0)]

    def _hovering(self) -> tuple[Array, Array]:
        state, actions = State(1, *self.state.lengths), 2 * hover_speeds(self.aircraft.airframe) - 1
        state.quaternion[0] = state.rotation[::4] = 1
        state.actions.reshape(-1, 4)[:] = actions
        _see_from_body(state)
        return state.all[self._sensors.rows, 0], actions

    def _draw_episodes(self, rng: np.random.Generator, count: int) -> Array:
        state = State(count, *self.state.lengths)
        episodes.draw_starts(state, rng)
        episodes.draw_parameters(state, rng, self.aircraft, self.settings)
        _see_from_body(state)
        return state.all

    def _draw_noise(self, rng: np.random.Generator, count: int) -> Array:
        spreads = self._sensors.noise
        result: Array = spreads[:, None] * rng.standard_normal((len(spreads), count), np.float32)
        return result


def _see_from_body(state: State) -> None:
    rotation = state.rotation.reshape(3, 3, -1)
    state.body_target[:] = -(rotation * state.position[:, None]).sum(0)
    state.body_velocity[:] = (rotation * state.velocity[:, None]).sum(0)
    state.body_gravity[:] = -rotation[2]
