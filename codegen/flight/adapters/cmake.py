"""A CMake library."""

from codegen.flight.adapters.adapter import Adapter, Request
from codegen.flight.adapters.library import optional_flight

_FILES = {"CMakeLists.txt": "cmake/CMakeLists.txt", "README.md": "cmake/README.md"}


def adapt(request: Request) -> Adapter:
    request.refuse_names("all clean help install test")
    flight, notes = optional_flight(request)
    return Adapter(flight, request.rendered(_FILES, flight), notes=notes)
