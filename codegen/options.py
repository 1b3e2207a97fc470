"""The choices that the command line and the Python interface share."""

from enum import StrEnum

from codegen.errors import CodegenError

DEFAULT_TARGET = "cortex-m4f"
DEFAULT_PRECISION = "float32"
RAPTOR_OBSERVATION = (
    "Position.OrientationRotationMatrix.LinearVelocity.AngularVelocityDelayed(0).ActionHistory(1)"
)


class Precision(StrEnum):
    FLOAT32 = "float32"
    INT16 = "int16"
    INT8 = "int8"


class Format(StrEnum):
    CPP = "cpp"
    C = "c"
    RLTOOLS = "rltools"


class RLtoolsLayout(StrEnum):
    CURRENT = "current"
    V2_2_1 = "2.2.1"


class Gates(StrEnum):
    EXACT = "exact"
    FAST = "fast"


def chosen[Choice: StrEnum](kind: type[Choice], value: str) -> Choice:
    try:
        return kind(value)
    except ValueError:
        raise CodegenError(
            f"unknown {kind.__name__.lower()} {value!r}; choose from {', '.join(kind)}"
        ) from None
