"""Hold a quadrotor on a target."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from codegen.errors import CodegenError
from codegen.flight.aircraft import PRESETS, Aircraft, hover_speeds
from codegen.flight.dynamics import Dynamics
from codegen.flight.state import State
from codegen.model.actions import Rotors, RotorSpeeds, ThrustRates, action_named
from codegen.model.interface import Interface
from codegen.model.terms import UNLIMITED, ErrorLimits, Term
from codegen.model.training import Conditions
from trainer.arrays import Array, Draws
from trainer.environments.base import Environment, Outcome
from trainer.environments.quadrotor import draws
from trainer.environments.quadrotor.presets import BPTT_LIMITS, presets
from trainer.environments.quadrotor.sensors import (
    WIDE_SCALES,
    Sensors,
    observed_terms,
    reflections,
    with_history,
)
from trainer.mirrors import Symmetry
from trainer.settings import Settings

SECONDS = 5
LIMITS = (1.0, 2.0, 35.0)  # an episode fails past these on any axis: m, m/s, rad/s
# The cost that each row of the state counts towards, from the position to the action's change.
_COSTED = [*["position"] * 3, *["velocity"] * 3, *["rates"] * 3, "", "tilt", "tilt", "yaw", *["jitter"] * 4]
_SHOWN_AS_STORED = ("position", "velocity", "rates", "rotation", "actions")  # unless errors are shortened


class Quadrotor(Environment):
    """It observes and acts as the flight layer does, by the settings `observation` and `action`."""

    name = "quadrotor"
    scopes = ("quadrotor",)
    saved = ("state", "starts", "noises")
    error_limits: ErrorLimits | None = ErrorLimits()
    error_unit = "m"
    evaluation_episodes = 1024
    # Whether mirror images earn the same, and rest on the target the most. A custom reward has to say so.
    centred_reward = False
    # Whether an `observe` or an `advance` of its own leaves the numbers' meaning alone. It has to say so.
    keeps_meaning = False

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
        observation = with_history(settings.observation, settings.action_history)
        inputs, action = observed_terms(observation), action_named(settings.action)
        limits = BPTT_LIMITS if settings.algorithm == "bptt" else self.error_limits
        self.error_limits = limits if settings.clip_errors else None
        self.interface = Interface(inputs, action, settings.control_hz, frame, self.error_limits or UNLIMITED)
        self.rotors = Rotors(frame, device.xp)
        if aircraft.family and action != RotorSpeeds():
            raise CodegenError(
                f"{action.name} are for one aircraft; a policy for the family takes rotor_speeds"
            )
        if self.inherits("observe"):
            self.observation_string = observation
        if self.inherits("advance", "step"):
            self.action_meaning = settings.action
        elif not self.action_meaning:
            self.action_meaning = f"the action of {type(self).__name__}"

        delays = math.ceil(settings.delay * settings.control_hz - 1e-9) + 1
        history = max(self.interface.past_actions, delays)
        self.state = State(self.count, history, self.interface.longest_delay("rates"), delays, device.xp)
        self.dynamics = Dynamics(frame, 1 / settings.control_hz, self.count, device.xp)
        self.starts = Draws(
            lambda rng, count: self.draw_episodes(rng, count).all, self.count, device, settings.seed, 1
        )
        self.noises = Draws(self._draw_noise, self.count, device, settings.seed, 2)
        self._limits = device.put(np.repeat(LIMITS, 3 * self.count).reshape(9, -1))
        costs = [name for name in dict.fromkeys(_COSTED) if name]
        self._costed = device.put([[row == name for row in _COSTED] for name in costs])
        self._costs = device.put([getattr(settings, f"reward_{name}") for name in costs])

        hover = 0.55 if aircraft.family else float(hover_speeds(frame).mean())
        self.resting_action = resting = action.hovering(self.rotors, np.full(4, hover))
        privileged = self._privileged()
        self._privileged_rows = self._rows(privileged)
        is_stored = all(t.quantity in _SHOWN_AS_STORED and t.is_plain and not t.delay for t in inputs)
        self._seen_rows = self._rows(inputs) if is_stored and not self.error_limits else None
        users = (
            [Term("", 0, size=self.interface.user_size, quantity="user")] if self.interface.user_size else []
        )
        self.sensors = Sensors(inputs, hover, resting, WIDE_SCALES if settings.algorithm == "bptt" else {})
        critic = Sensors(privileged + users, hover, resting, {})
        self.observation_scaling, self.privileged_scaling = self.sensors.scaling, critic.scaling
        is_centred = self.centred_reward or type(self).reward is Quadrotor.reward
        if is_centred and self.inherits("observe", "advance", "step") and not self.interface.user_size:
            self.symmetries = [
                Symmetry(self.sensors.mirror(each), critic.mirror(each), each.action)
                for each in reflections(frame, action)
                if self.sensors.has_mirror_images
            ]
            self.equilibrium = None if aircraft.family else self._hovering()

    @classmethod
    def inherits(cls, *methods: str) -> bool:
        """Whether these still mean what they mean to the flight layer."""
        return cls.keeps_meaning or all(getattr(cls, name) is getattr(Quadrotor, name) for name in methods)

    @classmethod
    def presets(cls, chosen: Mapping[str, Any]) -> dict[str, Any]:
        return presets(chosen, built_in=cls is Quadrotor)

    def reward(self, state: State) -> Array:
        """For the state that a step has reached. A step that fails earns nothing."""
        costed = state.between("position", "action_change")
        result: Array = self.settings.reward_alive - self._costs.dot(
            np.sqrt(self._costed.dot(costed * costed))
        )
        return result

    def user(self, state: State) -> Array:
        """What the firmware will write to `flight.user`, for `User(n)`: [n, environments]."""
        raise CodegenError("User(n) needs a subclass of Quadrotor whose user(state) gives those values")

    def reset(self, which: Array) -> None:
        self.device.copy_columns(self.state.all, self.starts(), which)

    def impose(
        self, *, mass: ArrayLike | None = None, delay: ArrayLike | None = None, noise: ArrayLike | None = None
    ) -> None:
        """Sets the running episodes' conditions, for all or for each: a factor on the mass, a delay in
        seconds up to the settings', and a multiple of the standard noise. Others stay as they were drawn."""
        state, put = self.state, self.device.put
        if mass is not None:
            state.response[0] = 1 / put(mass)
        if noise is not None:
            state.noise[0] = put(noise)
        if delay is not None:
            steps = np.broadcast_to(delay, self.count) * self.settings.control_hz
            if not 0 <= steps.min() <= steps.max() <= len(state.delay_weights) - 1 + 1e-9:
                raise CodegenError(f"the delay must be from 0 to the settings' {self.settings.delay:g} s")
            state.delay[0] = put(steps)
            state.delay_weights[:] = put(draws.delay_weights(steps, len(state.delay_weights)))

    def advance(self, actions: Array) -> Outcome:
        state = self.state
        actions = state.command(actions)
        if self.settings.task == "track":
            state.drift[:] = state.wind - state.path_peak * np.sin(state.path_phase + state.path_turn / 2)
            state.path_phase += state.path_turn
        speeds = self.interface.action.rotor_speeds(actions, self.rotors, state.rates, state.bandwidth)
        self.dynamics.advance(state, speeds)
        flying: Any = (np.abs(state.between("position", "rates")) <= self._limits).all(0)
        return Outcome(self.reward(state) * flying, ~flying)

    def observe(self) -> Array:
        rows = self._seen_rows
        observations = self._seen(self.state) if rows is None else self.state.all.take(rows, 0)
        if self.settings.noise:
            observations += self.noises() * self.state.noise
        return observations

    def observe_privileged(self) -> Array:
        known = self.state.all.take(self._privileged_rows, 0)
        return np.concatenate([known, self._user()]) if self.interface.user_size else known

    def errors(self) -> Array:
        result: Array = np.sqrt((self.state.position**2).sum(0))
        return result

    def _privileged(self) -> list[Term]:
        settings, delays = self.settings, len(self.state.delay_weights)
        names = ["position", "rotation", "velocity", "rates", "rotors"]
        if self.aircraft.family:
            names += ["lift", "angular_acceleration"]
        if settings.randomisation > 0 or self.aircraft.family:
            names += ["traits", "gains"]
        if settings.task == "track" or self.aircraft.family:
            names.append("drift")
        if delays > 1:
            names.append("delay")
        pending = max(delays - 1, settings.reward_jitter > 0)
        sizes = {name: len(self.state.rows[name]) for name in names} | {"actions": 4 * pending}
        return [Term(name, 0, size=size, quantity=name) for name, size in sizes.items() if size]

    def _rows(self, terms: Sequence[Term]) -> Array:
        return self.device.put([row for t in terms for row in self.state.rows[t.quantity][: t.size]], np.intp)

    def _seen(self, state: State) -> Array:
        interface = self.interface
        now = state.situation()
        if "target_acceleration" in interface.quantities:
            now = now._replace(target_acceleration=state.path_peak * np.sin(state.path_phase))
        return interface.view(now._replace(user=self._user()) if interface.user_size else now).observation()

    def _user(self) -> Array:
        values, size = self.user(self.state), self.interface.user_size
        if getattr(values, "shape", None) != (size, self.count):
            raise self._misshapen("user(state)", values, f"[{size}, {self.count}]")
        return values.astype(np.float32)

    def _hovering(self) -> tuple[Array, Array]:
        state = State(1, *self.state.lengths)
        actions = self.interface.action.hovering(self.rotors, hover_speeds(self.aircraft.airframe))
        state.quaternion[0] = state.rotation[::4] = 1
        state.actions.reshape(-1, 4)[:] = actions
        return self._seen(state)[:, 0], actions

    def draw_episodes(self, rng: np.random.Generator, count: int) -> State:
        state = State(count, *self.state.lengths)
        draws.draw_starts(state, rng)
        draws.draw_parameters(state, rng, self.aircraft, self.settings)
        if self.interface.action.commands_rates:
            state.bandwidth[:] = rng.uniform(*ThrustRates.BANDWIDTHS, count)
        if self.interface.action != RotorSpeeds():
            state.actions.reshape(-1, 4, count)[:] = 0  # as after the flight layer's reset
        return state

    def _draw_noise(self, rng: np.random.Generator, count: int) -> Array:
        spreads = self.sensors.noise
        result: Array = spreads[:, None] * rng.standard_normal((len(spreads), count), np.float32)
        return result
