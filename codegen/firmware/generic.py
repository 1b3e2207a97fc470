"""The flight layer alone."""

from codegen.firmware.adapter import Adapter, Request
from codegen.firmware.flight import plan_flight


def adapt(request: Request) -> Adapter:
    return Adapter(plan_flight(request.policy))
