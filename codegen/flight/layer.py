"""The flight layer: the C that stands between an aircraft and its policy."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from codegen.errors import CodegenError
from codegen.flight.preflight import Preflight, preflight
from codegen.flight.reference import MOST_RATE, MOST_TILT
from codegen.lowering.program import Program
from codegen.model import Activation, Airframe, Policy, Softmax
from codegen.model.airframe import ROTORS
from codegen.model.arrays import Floats
from codegen.model.containers import in_series
from codegen.model.interface import Interface, interface_of
from codegen.model.layers import Activated
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import render

FASTEST_LOOP_HZ = 1_000_000  # rates are counted in thousandths of a hertz, in 32 bits


@dataclass(frozen=True)
class Flight(Interface):
    policy: Policy
    program: Program | None  # what the firmware will run, once that is known

    @cached_property
    def preflight(self) -> Preflight:
        return preflight(self, self.policy, self.program)

    def header(self, name: str) -> dict[str, str]:
        values = {"flight": self, "policy": self.policy, "fastest_loop": FASTEST_LOOP_HZ, **naming(name)}
        envelope = {"most_tilt": MOST_TILT, "most_rate": MOST_RATE}
        return {f"{name}_flight.h": render("flight/header.h", **values, **envelope)}


def plan_flight(
    policy: Policy, usual_airframe: Airframe | None = None, program: Program | None = None
) -> Flight:
    """`usual_airframe` is the one that a firmware flies, for a checkpoint that names none."""
    if policy.output_size != ROTORS:
        raise CodegenError(
            f"the flight layer drives {ROTORS} rotors, but this policy has {policy.output_size} actions;"
            " `firmware='arduino'` and `firmware='cmake'` take any policy"
        )
    interface = interface_of(policy, usual_airframe)
    if not 1 <= interface.hz <= FASTEST_LOOP_HZ:
        raise CodegenError(
            f"the flight layer takes rates of 1 to {FASTEST_LOOP_HZ:,} Hz, not {interface.hz:g}"
        )
    _check_action_range(policy)
    return Flight(
        **{each.name: getattr(interface, each.name) for each in fields(interface)},
        policy=policy,
        program=program,
    )


def _check_action_range(policy: Policy) -> None:
    """Actions in units of their own, such as rpm or 0 to 1, would be taken for -1 to 1."""
    clip, scale = policy.action_clip, policy.action_scale
    *_, (last, _) = in_series(policy.actor)
    activation = last.activation if isinstance(last, Activated) else Activation.IDENTITY
    is_positive = isinstance(last, Softmax) or activation in (Activation.SIGMOID, Activation.RELU)
    ends: Floats = np.outer([0.0 if is_positive else -1.0, 1.0], np.ones(ROTORS))
    if clip:
        bounds = np.array([clip.low, clip.high])
        is_bounded = is_positive or activation.bounded
        ends = clip.run(ends) if is_bounded else np.where(np.isfinite(bounds), bounds, ends)
    for index, (low, high) in enumerate(np.sort((scale.run(ends) if scale else ends).T)):
        if not np.allclose([low, high], [-1, 1], atol=1e-3):
            raise CodegenError(
                f"this policy's action {index} runs from {low:g} to {high:g}, but the flight layer takes"
                " each from -1 to 1; train it for that range or, if its simulator clamped it so, give"
                " `action_clip`"
            )
