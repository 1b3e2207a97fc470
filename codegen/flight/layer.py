"""Every decision about the flight layer: where each input comes from, and how actions reach the rotors."""

from dataclasses import dataclass

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.flight.meaning import ROTOR_SPEEDS, THRUST_MOMENTS, Wrench, action_meaning, wrench_of
from codegen.model import Activation, Airframe, Policy
from codegen.model.airframe import GRAVITY, ROTORS
from codegen.model.arrays import Floats
from codegen.model.layers import Activated
from codegen.model.observation import KINDS, Term, observation_string, spelt, terms
from codegen.options import RAPTOR_OBSERVATION
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import render

FASTEST_LOOP_HZ = 1_000_000  # rates are counted in thousandths of a hertz, in 32 bits
_LONGEST_DELAY = 100

_REFUSALS = {
    ("RotorSpeeds", "RandomForce", "Parameters"): "only a simulator knows it; no aircraft can measure it",
    ("IMUAccelerometer", "LinearAcceleration"): "the flight layer is given no accelerometer",
    ("PoseIntegral",): "in a long flight it would grow past anything that the policy saw in training",
}


@dataclass(frozen=True)
class Flight:
    policy: Policy
    hz: float
    inputs: list[Term]
    wrench: Wrench | None  # None where the actions are rotor speeds
    airframe: Airframe | None
    mixer: Floats | None  # each rotor's newtons for a unit of each action

    def header(self, name: str) -> dict[str, str]:
        values = {"flight": self, "policy": self.policy, "fastest_loop": FASTEST_LOOP_HZ, **naming(name)}
        return {f"{name}_flight.h": render("flight/header.h", **values)}


def plan_flight(policy: Policy, usual_airframe: Airframe | None = None) -> Flight:
    """`usual_airframe` is the one that a firmware flies, for a checkpoint that names none."""
    observation, action, hz = observation_string(policy), action_meaning(policy), policy.control_hz
    if policy.output_size != ROTORS:
        raise CodegenError(
            f"the flight layer drives {ROTORS} rotors, but this policy has {policy.output_size} actions;"
            " `firmware='arduino'` and `firmware='cmake'` take any policy"
        )
    if not (observation and action and hz):
        questions = {
            f"`observation` (RAPTOR's is '{RAPTOR_OBSERVATION}')": observation,
            f"`action` ({ROTOR_SPEEDS} or {THRUST_MOMENTS})": action,
            "`policy_hz` (the rate that it was trained at; RAPTOR's is 100)": hz,
        }
        unanswered = " and ".join(question for question, answer in questions.items() if not answer)
        raise CodegenError(f"the checkpoint does not say all that the flight layer needs; give {unanswered}")
    if not 1 <= hz <= FASTEST_LOOP_HZ:
        raise CodegenError(f"the flight layer takes rates of 1 to {FASTEST_LOOP_HZ:,} Hz, not {hz:g}")
    inputs = terms(observation, policy.input_size)
    for term in inputs:
        _check_input(term)
    if (size := sum(term.size for term in inputs)) != policy.input_size:
        raise CodegenError(f"the observation has {size} values, but the network takes {policy.input_size}")
    wrench, airframe = wrench_of(action), policy.airframe or usual_airframe
    _check_action_range(policy)
    return Flight(policy, hz, inputs, wrench, airframe, _mixer(wrench, airframe) if wrench else None)


def _check_input(term: Term) -> None:
    if reason := _refusal(term.kind):
        raise CodegenError(f"the policy observes {quoted(term.text)}, but {reason}. Train it without")
    if not term.size:
        known = spelt(kind for kind in KINDS if not _refusal(kind))
        raise CodegenError(
            f"unknown observation component {quoted(term.text)}; join these with dots: {known}"
        )
    limits.require(term.delay, _LONGEST_DELAY, "steps of delay")


def _refusal(kind: str) -> str:
    return next((reason for prefixes, reason in _REFUSALS.items() if kind.startswith(prefixes)), "")


def _check_action_range(policy: Policy) -> None:
    """Actions in units of their own, such as rpm or 0 to 1, would be taken for -1 to 1."""
    clip, scale = policy.action_clip, policy.action_scale
    *_, (last, _) = policy.actor.leaves()
    is_positive = isinstance(last, Activated) and last.activation in (Activation.SIGMOID, Activation.RELU)
    ends: Floats = np.outer([0.0 if is_positive else -1.0, 1.0], np.ones(ROTORS))
    if clip:
        bounds = np.array([clip.low, clip.high])
        ends = clip.run(ends) if is_positive else np.where(np.isfinite(bounds), bounds, ends)
    for index, (low, high) in enumerate(np.sort((scale.run(ends) if scale else ends).T)):
        if low >= 0 or (scale and max(-low, high) > 1.001):
            raise CodegenError(
                f"this policy's action {index} runs from {low:g} to {high:g}, but the flight layer takes"
                " each from -1 to 1; train it with that action range"
            )


def _mixer(wrench: Wrench, airframe: Airframe | None) -> Floats:
    if airframe is None:
        raise CodegenError(
            "thrust and moments become rotor speeds only for a known aircraft, and the checkpoint names none;"
            " give `airframe`"
        )
    effects = airframe.rotor_effects
    _, linear, square = airframe.thrust_curve
    if np.linalg.matrix_rank(effects, rtol=1e-6) < ROTORS or linear + 2 * square <= 0:
        raise CodegenError(
            f"the airframe {quoted(airframe.name)} cannot be steered: its rotors must control all three axes,"
            " and their thrust must rise up to full speed"
        )
    half_thrust = wrench.thrust_to_weight * airframe.mass * GRAVITY / 2
    mixer: Floats = np.linalg.inv(effects) * [half_thrust, *[wrench.moment] * 3]
    return mixer
