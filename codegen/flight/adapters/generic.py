"""The flight layer alone."""

from codegen.flight.adapters.adapter import Adapter, Request
from codegen.flight.layer import plan_flight


def adapt(request: Request) -> Adapter:
    return Adapter(plan_flight(request.policy))
