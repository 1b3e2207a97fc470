"""One adapter for each firmware."""

from enum import StrEnum


class Firmware(StrEnum):
    """Each has a module of the same name, with an `adapt` function."""

    GENERIC = "generic"
    CRAZYFLIE = "crazyflie"
    PX4 = "px4"
    BETAFLIGHT = "betaflight"
    ARDUINO = "arduino"
    CMAKE = "cmake"
