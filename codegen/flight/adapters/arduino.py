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
    files = _FILES | (request.user_file(flight, "src/") if flight else {})
    return Adapter(flight, request.rendered(files, flight), header_folder="src", notes=notes)
