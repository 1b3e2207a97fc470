"""An Arduino library, which PlatformIO reads too."""

from codegen.flight.adapters.adapter import Adapter, Request
from codegen.flight.adapters.library import optional_flight

_FILES = {
    "library.properties": "arduino/library.properties",
    "examples/Step/Step.ino": "arduino/sketch.ino",
    "README.md": "arduino/README.md",
}


def adapt(request: Request) -> Adapter:
    request.refuse_names("arduino binary print stream serial input output loop setup")
    flight, notes = optional_flight(request)
    return Adapter(flight, request.rendered(_FILES, flight), header_folder="src", notes=notes)
