"""An external PX4 module and, where stock PX4 can fly the policy, the tar for its SD card."""

import hashlib

import numpy as np

from codegen.errors import CodegenError
from codegen.flight.adapters.adapter import Adapter, Request, corners, hover_range
from codegen.flight.adapters.budget import Budget
from codegen.flight.layer import Flight
from codegen.formats.rltools import tar
from codegen.model import raptor
from codegen.model.actions import RotorSpeeds
from codegen.model.airframe import CRAZYFLIE
from codegen.model.interface import observation_string
from codegen.model.terms import same_observation
from codegen.options import RAPTOR_OBSERVATION
from codegen.targets import BOARDS

_STOCK_TAR = "policy.tar"


def adapt(request: Request) -> Adapter:
    request.refuse_names("px4 raptor nn_control pos_control att_control rate_control")
    flight = request.plan_flight()
    airframe = request.policy.airframe or CRAZYFLIE  # only for RLtools' order and spin of the rotors
    if not flight.action.commands_rates:
        corners(airframe)
    try:
        stock, notes = _stock_tar(flight), []
    except CodegenError as reason:
        stock, notes = None, [("Left out", f"policy.tar for stock PX4: {reason}")]
    module = f"mc_{request.name}"
    files = {
        "src/CMakeLists.txt": "px4/modules.txt",
        f"src/modules/{module}/CMakeLists.txt": "px4/CMakeLists.txt",
        f"src/modules/{module}/{module}.cpp": "px4/module.cpp",
        "README.md": "px4/README.md",
        **request.user_file(flight),
    }
    values = {"module": module, "airframe": airframe, "hover_range": hover_range(flight)}
    texts = request.rendered(files, flight, **values, tar_sha256=stock and hashlib.sha256(stock).hexdigest())
    contents: dict[str, str | bytes] = {**texts, _STOCK_TAR: stock} if stock else {**texts}
    # The board is unknown: take the fastest, with half of its memory, in a loop as slow as the policy.
    board = BOARDS["pixhawk-6c"]
    budget = Budget("PX4", board, board.flash_bytes // 2, board.ram_bytes // 2, step_us=0.5e6 / flight.hz)
    return Adapter(flight, contents, budget=budget, notes=notes)


def _stock_tar(flight: Flight) -> bytes:
    """Stock PX4 takes only the weights from it, and would fly them wrongly if anything else differed."""
    airframe = flight.airframe or CRAZYFLIE
    same = {
        "shape": raptor.has_its_layers(flight.policy.actor),
        "observation": same_observation(observation_string(flight.policy), RAPTOR_OBSERVATION, flight.size),
        "rate": flight.hz == raptor.HZ,
        "action meaning": flight.action == RotorSpeeds(),
        "rotor layout": not flight.action.commands_rates
        and corners(airframe) == [0, 1, 2, 3]
        and (np.sign(airframe.rotor_directions) == CRAZYFLIE.rotor_directions).all(),
    }
    if differences := [what for what, equal in same.items() if not equal]:
        raise CodegenError(f"the policy differs from RAPTOR in {' and '.join(differences)}")
    return tar.write(flight.policy)
