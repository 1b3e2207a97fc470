"""The options that several commands share."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from codegen.cli.parsing import positive
from codegen.flight.aircraft_files import one_airframe
from codegen.lowering import Lowered, lower
from codegen.model import Airframe, Policy
from codegen.options import DEFAULT_TARGET, Precision
from codegen.targets import TARGETS, Target

if TYPE_CHECKING:
    TargetName = str
else:
    TargetName = StrEnum("TargetName", {name: name for name in TARGETS})

_tuning = partial(Option, rich_help_panel="What the code is tuned for")
_meaning = partial(Option, rich_help_panel="What a quadrotor's numbers mean, if the checkpoint does not say")

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
AllowUnfinished = Annotated[
    bool, Option("--allow-unfinished", help="Let firmware have a policy whose training stopped or diverged.")
]
AllowUnflown = Annotated[
    bool, Option("--allow-unflown", help="Let firmware have a policy that did not fly in simulation.")
]


@dataclass(frozen=True)
class Tuning:
    target: Annotated[
        TargetName | None,
        _tuning(
            metavar="CORE",
            help=f"{', '.join(TARGETS)}. The code compiles anywhere.",
            show_default=DEFAULT_TARGET,
        ),
    ] = None
    precision: Annotated[
        Precision, _tuning(help="The width of the weights; narrower is faster and smaller.")
    ] = Precision.FLOAT32
    tolerance: Annotated[
        float | None,
        _tuning(
            parser=positive,
            metavar="ERROR",
            help="Refuse code whose actions are further off than this.",
            show_default="1e-5, 2e-3 or 0.1, by precision",
        ),
    ] = None

    @property
    def machine(self) -> Target:
        return TARGETS[self.target or DEFAULT_TARGET]

    def lower(self, policy: Policy) -> Lowered:
        return lower(policy, self.machine, self.precision, self.tolerance)


@dataclass(frozen=True)
class Meaning:
    observation: Annotated[
        str | None, _meaning(metavar="A.B.C", help="The inputs in order, such as Position.LinearVelocity.")
    ] = None
    action: Annotated[
        str | None,
        _meaning(metavar="MEANING", help="rotor_speeds, rotor_thrusts, thrust_moments or thrust_rates."),
    ] = None
    policy_hz: Annotated[float | None, _meaning(metavar="HZ", help="The rate that it was trained at.")] = None
    airframe: Annotated[
        str | None, _meaning(metavar="FILE", help="The aircraft: a preset or a file, as for train.")
    ] = None

    def load_airframe(self) -> Airframe | None:
        return one_airframe(self.airframe) if self.airframe else None
