"""What the Arduino and CMake libraries share: they take any policy, and fly it where they can."""

from codegen.errors import CodegenError
from codegen.flight.adapters.adapter import Request
from codegen.flight.layer import Flight
from codegen.model.interface import drives_rotors


def optional_flight(request: Request) -> tuple[Flight | None, list[tuple[str, str]]]:
    """The flight layer, or a note on why a quadrotor's policy gets none."""
    if not drives_rotors(request.policy):
        return None, []
    try:
        return request.plan_flight(), []
    except CodegenError as reason:
        if request.explained:
            raise
        return None, [("Left out", f"the flight layer: {reason}")]
