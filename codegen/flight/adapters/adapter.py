"""What an adapter is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.flight.adapters import Firmware
from codegen.flight.adapters.budget import Budget
from codegen.flight.layer import Flight, plan_flight
from codegen.lowering.program import Program
from codegen.model import Airframe, Policy
from codegen.model.airframe import CRAZYFLIE, GRAVITY, ROTORS
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import render
from codegen.targets import Target

# A policy trained for one aircraft puts up with this much less or more thrust at its hovering speed.
_THRUST_SHARES = 0.75, 1.33
# Those of RAPTOR's aircraft, which lift 1.5 to 5 times their weight, widened likewise and a little more.
_ANY_HOVER_SPEEDS = 0.35, 0.95
_ANY_HOVER_COMMANDS = 0.05, 0.95


class Request(NamedTuple):
    policy: Policy
    name: str
    split: bool
    target: Target
    program: Program
    explained: bool  # whether the user said anything of what the numbers mean

    def plan_flight(self, usual_airframe: Airframe | None = None) -> Flight:
        return plan_flight(self.policy, usual_airframe, self.program)

    def rendered(
        self, templates: Mapping[str, str], flight: Flight | None, **values: object
    ) -> dict[str, str]:
        """Renders each file from its template in templates/adapters/."""
        values |= {"policy": self.policy, "flight": flight, "split": self.split, **naming(self.name)}
        return {file: render(f"adapters/{template}", **values) for file, template in templates.items()}

    def user_file(self, flight: Flight, folder: str = "") -> dict[str, str]:
        """The function that the user completes, where the policy observes values of theirs."""
        return {f"{folder}{self.name}_user.h": "user.h"} if flight.user_size else {}

    def refuse_names(self, taken: str) -> None:
        """NAME.h must not hide a header of the firmware's."""
        if self.name.lower() in taken.split():
            raise CodegenError(f"the firmware has its own {quoted(self.name)}; choose another `name`")


@dataclass(frozen=True)
class Adapter:
    flight: Flight | None
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    header_folder: str = ""
    budget: Budget | None = None
    notes: list[tuple[str, str]] = field(default_factory=list)  # rows of the report


def adapt(firmware: Firmware, request: Request) -> Adapter:
    adapter: Adapter = import_module(f"codegen.flight.adapters.{firmware}").adapt(request)
    return adapter


def hover_range(flight: Flight) -> tuple[float, float]:
    """The rotor speeds at which an aircraft may hover for this policy."""
    if flight.action.commands_rates:
        return _ANY_HOVER_COMMANDS
    if flight.rotors is None or flight.rotors.airframe.name == "family":
        return _ANY_HOVER_SPEEDS
    weight = flight.rotors.airframe.mass * GRAVITY
    least, most = flight.rotors.speeds(np.array(_THRUST_SHARES) * weight / ROTORS - flight.rotors.idle)
    return float(least), float(most)


def corners(airframe: Airframe) -> list[int]:
    """The policy's rotors at front right, back right, back left and front left."""
    signs = np.sign(airframe.rotor_positions).tolist()
    try:
        return [signs.index(corner) for corner in np.sign(CRAZYFLIE.rotor_positions).tolist()]
    except ValueError:
        raise CodegenError(
            f"the airframe {quoted(airframe.name)} is not an X, with one rotor at each corner, so this"
            " adapter cannot match its motors; use `firmware='generic'`"
        ) from None
