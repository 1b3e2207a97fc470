"""What an adapter is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError, quoted
from codegen.flight.adapters import Firmware
from codegen.flight.layer import Flight
from codegen.model import Airframe, Policy
from codegen.model.airframe import CRAZYFLIE
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import render


class Request(NamedTuple):
    policy: Policy
    name: str
    split: bool
    explained: bool  # whether the user said anything of what the numbers mean

    def rendered(
        self, templates: Mapping[str, str], flight: Flight | None, **values: object
    ) -> dict[str, str]:
        """Renders each file from its template in templates/adapters/."""
        values |= {"policy": self.policy, "flight": flight, "split": self.split, **naming(self.name)}
        return {file: render(f"adapters/{template}", **values) for file, template in templates.items()}

    def refuse_names(self, taken: str) -> None:
        """NAME.h must not hide a header of the firmware's."""
        if self.name.lower() in taken.split():
            raise CodegenError(f"the firmware has its own {quoted(self.name)}; choose another `name`")


@dataclass(frozen=True)
class Adapter:
    flight: Flight | None
    files: dict[str, str] = field(default_factory=dict)
    header_folder: str = ""
    stock_px4_tar: bytes | None = None
    notes: list[tuple[str, str]] = field(default_factory=list)  # rows of the report


def adapt(firmware: Firmware, request: Request) -> Adapter:
    adapter: Adapter = import_module(f"codegen.flight.adapters.{firmware}").adapt(request)
    return adapter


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
