"""The flight before export: gentle starts in simulation, to catch a policy or a meaning that cannot fly."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.flight.aircraft import PRESETS, hover_speeds
from codegen.flight.dynamics import Dynamics, lag_left
from codegen.flight.reference import ReferenceFlight
from codegen.flight.state import State
from codegen.lowering.interpreter import stepper
from codegen.lowering.program import Program
from codegen.model import Airframe, Policy
from codegen.model.actions import ACTIONS, EachRotor, ThrustRates
from codegen.model.closed_loop import NEAR
from codegen.model.interface import Interface
from codegen.model.terms import STANDARD_NOISE, Array, Situation
from codegen.model.training import FIT_TO_FLY

FLIGHTS, SECONDS = 20, 5
_START, _LOST = 0.3, 2.0  # metres from the target
_SPINNING = 5.0  # rad/s
_RATES = (10, 2000)  # Hz; a slower policy flies nothing, and a faster one would take too long
_PHYSICS_HZ = 100
_ORDERS = [(0, 1, 2, 3), (0, 2, 3, 1), (1, 0, 2, 3), (3, 0, 1, 2)]  # ours, PX4's, Betaflight's, RotorPy's
_REVERSED = {"actions": "oldest_actions", "oldest_actions": "actions"}


class Trial(NamedTuple):
    interface: Interface  # with the airframe that was flown
    seconds: float  # until too many flights were lost, or the end
    held: int
    symptom: str = ""  # of the flights that failed, if too many did
    offset: Array | None = None  # where they all hover, if that is not the target


@dataclass(frozen=True)
class Preflight:
    """`obstacle` says why there is no trial."""

    policy: Policy
    program: Program | None
    trial: Trial | None
    obstacle: str = ""

    @property
    def passed(self) -> bool:
        return self.trial is not None and not self.trial.symptom and not self._flaw

    @property
    def _flaw(self) -> str:
        return self.policy.score.flaw if self.policy.score else ""

    def __str__(self) -> str:
        if self.trial is None:
            return f"it cannot be flown in simulation: {self.obstacle}"
        assert self.trial.interface.airframe is not None
        airframe = quoted(self.trial.interface.airframe.name)
        flown = f"it does not hold its target in simulation on {airframe}: {self.trial.symptom}"
        if not self.trial.symptom:
            flown = f"{self.trial.held} of {FLIGHTS} simulated flights held the target on {airframe}"
        return f"{flown}; its training found that {self._flaw}" if self._flaw else flown

    def require_passed(self) -> None:
        if not self.passed:
            raise CodegenError(f"{self}. {self._remedy()}; `allow_unflown=True` writes the firmware as it is")

    def _remedy(self) -> str:
        if self._flaw:
            return "Train it again"
        if self.trial is None:
            return "Prove it in a simulator of your own"
        interface = self.trial.interface
        if not {"position", "body_target", "lookahead"} & interface.quantities:
            return "It does not observe its position"
        if self.program and self.program.weight_bits < 32 and not _fly(interface, self.policy, None).symptom:
            return "The likely remedy is a wider `precision`, with which it does hold"
        for change, other in _alternatives(self.trial):
            if not _fly(other, self.policy, None).symptom:
                return f"The likely remedy is {change}, with which it does hold"
        return (
            "Likely causes are too little training, another order or unit in `observation`, another `action`"
            " or `policy_hz`, a missing `normalizer`, or an `airframe` that it was not trained for"
        )


def preflight(interface: Interface, policy: Policy, program: Program | None) -> Preflight:
    """Without an airframe, it is enough to fly one of the presets."""
    if interface.user_size:
        return Preflight(policy, program, None, "only its firmware knows the values of User(n)")
    if not _RATES[0] <= interface.hz <= _RATES[1]:
        return Preflight(policy, program, None, f"its rate is not from {_RATES[0]} to {_RATES[1]} Hz")
    presets = [aircraft.airframe for aircraft in PRESETS.values() if not aircraft.family]
    trials = []
    for airframe in [interface.airframe] if interface.airframe else presets:
        trials.append(trial := _fly(replace(interface, airframe=airframe), policy, program))
        if not trial.symptom:
            return Preflight(policy, program, trial)
    return Preflight(policy, program, max(trials, key=lambda trial: trial.seconds))


def _alternatives(trial: Trial) -> Iterator[tuple[str, Interface]]:
    """The usual mistakes, each put right."""
    interface = trial.interface
    action, airframe, inputs = interface.action, interface.airframe, interface.inputs
    for index, term in enumerate(inputs):
        if term.is_history and term.size > 4:
            other = replace(term, quantity=_REVERSED[term.quantity])
            name = "ActionHistoryOldestFirst" if other.quantity == "oldest_actions" else "ActionHistory"
            change = f"{name}({term.size // 4}) in `observation`"
        elif term.quantity == "position" and term.is_plain and trial.offset is not None:
            other = replace(term, offset=tuple(trial.offset.round(2).tolist()))
            change = f"{term.kind}+({','.join(map(str, other.offset))}) in `observation`"
        elif term.quantity in ("position", "body_target"):
            other = replace(term, scale=tuple(-factor for factor in term.scale))
            change = f"the other sign on {term.kind} in `observation`"
        else:
            continue
        yield change, replace(interface, inputs=[*inputs[:index], other, *inputs[index + 1 :]])
    actions = [kind() for kind in ACTIONS.values() if not isinstance(action, kind)]
    if isinstance(action, EachRotor):
        actions += [replace(action, order=order) for order in _ORDERS if order != action.order]
    for other_action in actions:
        yield f"`action='{other_action}'`", replace(interface, action=other_action)
    assert airframe is not None
    mirrored = replace(airframe, rotor_directions=-airframe.rotor_directions)
    yield "rotors that spin the other way in `airframe`", replace(interface, airframe=mirrored)


@np.errstate(all="ignore")  # a lost flight may overflow
def _fly(interface: Interface, policy: Policy, program: Program | None) -> Trial:
    airframe, rotors, rng = interface.airframe, interface.rotors, np.random.default_rng(0)
    assert airframe is not None and rotors is not None
    # The physics, and a firmware's rate loop, need shorter steps than a slow policy takes.
    substeps = math.ceil(_PHYSICS_HZ / interface.hz)
    dt = 1 / (interface.hz * substeps)
    # In float32, a program is its reference to within far less than the noise.
    network = stepper(program, FLIGHTS) if program and program.weight_bits < 32 else policy.network.stepper()
    state, dynamics = _started(airframe, dt, rng), Dynamics(airframe, dt, FLIGHTS)
    layer, bandwidths = (
        ReferenceFlight(interface, network, FLIGHTS),
        np.linspace(*ThrustRates.BANDWIDTHS, FLIGHTS),
    )
    symptoms = np.full(FLIGHTS, "", object)
    for step in range(round(SECONDS * interface.hz)):
        actions = layer.step(_sensed(state, rng))
        for _ in range(substeps):
            dynamics.advance(state, interface.action.rotor_speeds(actions, rotors, state.rates, bandwidths))
        distances = np.linalg.norm(state.position, axis=0)
        for index in np.flatnonzero((layer.stopped | ~(distances < _LOST)) & (symptoms == "")):
            symptoms[index] = "tumbles or spins" if layer.stopped[index] else _way(state.position[:, index])
        if (symptoms == "").mean() < FIT_TO_FLY:
            seconds = (step + 1) / interface.hz
            return Trial(interface, seconds, 0, f"it {symptoms[symptoms != ''][0]} within {seconds:.1f} s")
    near = (symptoms == "") & (distances < NEAR)
    held, symptom = near & (np.linalg.norm(state.rates, axis=0) < _SPINNING), ""
    if near.mean() < FIT_TO_FLY:
        if not any(symptoms) and state.position.std(1).max() < NEAR / 4:
            symptom = f"it hovers {distances.mean():.2f} m away"
            return Trial(interface, SECONDS, int(held.sum()), symptom, state.position.mean(1, float))
        symptom = f"only {near.sum()} of {FLIGHTS} flights end within {NEAR} m of it"
    elif held.mean() < FIT_TO_FLY:
        symptom = "it keeps spinning or shaking"
    return Trial(interface, SECONDS, int(held.sum()), symptom)


def _way(position: Array) -> str:
    if abs(position[2]) < np.hypot(*position[:2]):
        return "flies away"
    return "climbs away" if position[2] > 0 else "falls"


def _started(airframe: Airframe, dt: float, rng: np.random.Generator) -> State:
    """Hovering a little way off, but for a slight tilt and drift."""
    state, way = State(FLIGHTS, 1, 0, 1), rng.normal(size=(3, FLIGHTS))
    state.position[:] = _START * way / np.linalg.norm(way, axis=0)
    state.between("velocity", "rates")[:] = rng.uniform(-0.2, 0.2, (6, FLIGHTS))
    state.quaternion[1:] = rng.uniform(-0.05, 0.05, (3, FLIGHTS))
    state.quaternion[0] = np.sqrt(1 - (state.quaternion[1:] ** 2).sum(0))
    state.rotors[:] = hover_speeds(airframe)[:, None]
    state.response[:] = state.gains[:] = 1
    state.rise[:], state.fall[:] = (
        lag_left(np.array([min(dt / lag, 1)])) for lag in (airframe.rise_time, airframe.fall_time)
    )
    return state


def _sensed(state: State, rng: np.random.Generator) -> Situation:
    exact = {name: getattr(state, name) for name in Situation._fields[:4]}
    position, velocity, quaternion, rates = (
        values + STANDARD_NOISE[name] * rng.standard_normal(values.shape) for name, values in exact.items()
    )
    still, unit = np.zeros_like(position), quaternion / np.linalg.norm(quaternion, axis=0)
    return Situation(position, velocity, unit, rates, target_velocity=still, target_acceleration=still)
