"""The flight layer alone."""

from codegen.flight.adapters.adapter import Adapter, Request


def adapt(request: Request) -> Adapter:
    return Adapter(request.plan_flight())
