"""The Betaflight mode, flown through that firmware's units, frames and motor order."""

import ctypes
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import codegen
from codegen.model.airframe import CRAZYFLIE
from tests.support.builds import CC, CORE, FIRMWARE, has
from tests.support.flying import (
    STAND_INS,
    Firmware,
    Simulator,
    memory,
    rate_policy,
    stand_in,
    turned,
    vehicle,
)
from tests.support.policies import raptor

SOURCE = "policy_mode.c"
INPUTS = (
    "roll pitch yaw throttle armed selected modes failsafe link_lost crash_flip launch_control crash_recovery"
    " overflow mixer props_out mode_3d hover_throttle no_accelerometer no_position no_heading analog"
    " microseconds_per_call release_2026_6"
)
ANGLE, ALTITUDE_HOLD, POSITION_HOLD, GPS_RESCUE = 1, 1 << 3, 1 << 5, 1 << 11
READY, _, TOO_SLOW, OTHER_MOTORS, OTHER_HOVER, NO_ATTITUDE, NO_POSITION, OVERRULED, BAD_STATUS = range(9)
HOVER = 0.699  # the throttle of RotorPy's Crazyflie, above an idle of 5.5%


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    return Firmware(tmp_path_factory.mktemp("betaflight"), "betaflight", SOURCE)


@pytest.fixture(scope="module")
def rate_firmware(tmp_path_factory):
    return Firmware(tmp_path_factory.mktemp("rates"), "betaflight", SOURCE, rate_policy())


@pytest.fixture(params=["firmware", "rate_firmware"])
def either(request):
    return request.getfixturevalue(request.param)


class Betaflight:
    """It has booted, and is armed in angle mode with the policy selected and the throttle low."""

    def __init__(self, firmware, change=("", ""), loop_us=1000, **inputs):
        includes = stand_in(firmware.source, "betaflight.h")
        self.code = code = firmware.load(CC, includes, STAND_INS / "betaflight.c", change=change)
        self.inputs, self.estimate, self.gyro, self.motors, self.pid = (
            memory(code, name, ctypes.c_float, count)
            for name, count in (("inputs", 27), ("estimate", 6), ("gyro", 3), ("motor", 4), ("pidData", 6))
        )
        self.accelerometer = memory(code, "acc", ctypes.c_float, 3)
        self.debug = memory(code, "debug", ctypes.c_int16, 8)
        self.loop_us = ctypes.c_uint32.in_dll(code, "targetPidLooptime").value = loop_us
        self.set(armed=1, selected=1, modes=ANGLE, mixer=3, hover_throttle=1050 + 950 * HOVER)
        self.set(**inputs)
        code.policyTasksInit()

    active = property(lambda self: self.debug[0])
    reason = property(lambda self: self.debug[1])

    def set(self, **inputs):
        for name, value in inputs.items():
            self.inputs[INPUTS.split().index(name)] = value

    def tick(self, state=None, times=1):
        state = vehicle() if state is None else state
        self.estimate[:] = 100 * state[[1, 0, 2, 4, 3, 5]] * [-1, 1, 1, -1, 1, 1]
        self.inputs[23:], self.gyro[:] = state[6:10], np.degrees(state[10:])
        for _ in range(times):
            self.code.tick()

    def fly(self, simulator, seconds, late=0, **inputs):
        """The estimate of the velocity is `late` by so many seconds."""
        self.set(**inputs)
        velocities = deque([simulator.vehicle[3:6]], maxlen=1 + round(late * simulator.hz))
        zero, span = (1000, 1000) if self.inputs[INPUTS.split().index("analog")] else (48, 1999)
        for _ in range(int(simulator.hz * seconds)):
            if simulator.lost:
                break
            state = simulator.vehicle
            state[3:6] = velocities[0]
            self.tick(state, times=1_000_000 // simulator.hz // self.loop_us)
            simulator.step(((self.motors[[1, 0, 2, 3]] - zero) / span).clip(0))
            state = simulator.vehicle
            felt = (state[3:6] - velocities[-1]) * simulator.hz / 9.81 + [0, 0, 1]
            self.accelerometer[:] = 2048 * Rotation.from_quat(state[6:10], scalar_first=True).inv().apply(
                felt
            )
            velocities.append(state[3:6])


def takes_off_and_follows_the_sticks(betaflight):
    """Up for a second, then half a second each of forward with right, and of turning left."""
    simulator, heading = Simulator(125).parked(yaw=1), np.exp(1j)
    betaflight.fly(simulator, 0.2, throttle=0.3)
    assert not betaflight.active
    betaflight.fly(simulator, 1, throttle=1)
    betaflight.fly(simulator, 0.5, throttle=HOVER, pitch=0.575, roll=0.575)
    betaflight.fly(simulator, 0.5, pitch=0, roll=0, yaw=1)
    betaflight.fly(simulator, 4, yaw=0)
    goal = heading * (0.5 - 0.5j)
    return betaflight.active and max(simulator.misses((goal.real, goal.imag, 1), 1.75)) < 0.12


@pytest.mark.parametrize(
    "setup",
    [{}, {"analog": 1, "loop_us": 125, "release_2026_6": 1}],
    ids=["dshot", "2026.6, analog at 8 kHz"],
)
def test_it_takes_off_and_follows_the_sticks(either, setup):
    assert takes_off_and_follows_the_sticks(Betaflight(either, **setup))


@pytest.mark.parametrize(
    "change",
    [
        ("{1, 0, 2, 3}", "{0, 1, 2, 3}"),
        ("-0.01f * estimate->position.x", "0.01f * estimate->position.x"),
        ("RADIANS_PER_DEGREE * gyro.gyroADCf[FD_PITCH]", "-RADIANS_PER_DEGREE * gyro.gyroADCf[FD_PITCH]"),
        ("left = -STICK_SPEED", "left = STICK_SPEED"),
    ],
)
def test_a_flipped_sign_or_a_swapped_motor_fails_that_flight(firmware, change):
    assert not takes_off_and_follows_the_sticks(Betaflight(firmware, change))


@pytest.mark.parametrize(
    "change", [("? pilot.command", "? -pilot.command"), ("? 0 : modes", "? modes : modes")]
)
def test_so_does_a_rate_that_is_flipped_or_levelled_away(rate_firmware, change):
    assert not takes_off_and_follows_the_sticks(Betaflight(rate_firmware, change))


@pytest.mark.parametrize(
    ("change", "is_calm"), [(("", ""), True), (("vehicle->velocity[axis] = velocity[axis];", ""), False)]
)
def test_the_accelerometer_makes_up_for_a_late_velocity(firmware, change, is_calm):
    betaflight = Betaflight(firmware, change, throttle=HOVER)
    simulator = Simulator(125).placed(
        position=(0, 0, 5), velocity=(0.5, -0.5, 0), orientation=turned((0, 0, 1), 1)
    )
    betaflight.fly(simulator, 5, late=0.25)
    assert (betaflight.active and np.linalg.norm(simulator.vehicle[3:6]) < 0.05) == is_calm


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        *(({name: 1}, OVERRULED) for name in INPUTS.split()[7:13]),
        *(({"modes": mode}, OVERRULED) for mode in (ALTITUDE_HOLD, POSITION_HOLD, GPS_RESCUE)),
        ({"link_lost": 1, "throttle": 0}, OVERRULED),
        ({"no_position": 1}, NO_POSITION),
        ({"no_accelerometer": 1}, NO_ATTITUDE),
        ({"mode_3d": 1}, OTHER_MOTORS),
        ({"mixer": 26}, OTHER_MOTORS),
        ({"hover_throttle": 0}, OTHER_HOVER),
    ],
    ids=str,
)
def test_betaflight_wins_at_once_and_keeps_the_aircraft_until_the_switch_is_off(either, cause, reason):
    betaflight = Betaflight(either, throttle=HOVER)
    betaflight.tick(times=9)
    assert betaflight.active
    before = betaflight.inputs.copy()
    betaflight.set(**cause)
    betaflight.tick()
    assert not betaflight.active and np.ptp(betaflight.motors) < 0.1
    betaflight.inputs[:] = before
    betaflight.tick(times=9)
    assert not betaflight.active and betaflight.reason == reason
    for selected in (0, 1):
        betaflight.set(selected=selected)
        betaflight.tick()
        assert betaflight.active == selected


@pytest.mark.parametrize(
    ("cause", "motors"), [({"armed": 0}, 0), ({"throttle": 0}, 158), ({"selected": 0}, 1478)]
)
def test_a_disarm_a_low_throttle_or_the_switch_hands_back_without_a_jolt(either, cause, motors):
    betaflight = Betaflight(either, throttle=HOVER)
    betaflight.tick(times=9)
    betaflight.set(**cause)
    betaflight.tick()
    assert not betaflight.active and betaflight.motors == pytest.approx([motors] * 4, abs=1)


def test_it_reports_the_hash_that_its_readme_names(firmware):
    betaflight = Betaflight(firmware)
    betaflight.tick()
    assert f"`{bytes(betaflight.debug[4:].tolist()).hex()}`" in (firmware.folder / "README.md").read_text()


def test_a_compass_axis_that_passes_zero_does_not_end_the_flight(firmware):
    betaflight = Betaflight(firmware, throttle=HOVER)
    for no_heading in (0, 1):
        betaflight.set(no_heading=no_heading)
        betaflight.tick(times=9)
        assert betaflight.active


def test_the_idle_pid_does_not_wind_up_and_a_bad_status_hands_back(firmware):
    betaflight = Betaflight(firmware, throttle=HOVER)
    betaflight.tick(vehicle(rates=(3, 3, 3)), times=500)
    assert betaflight.active and not betaflight.pid.any()
    betaflight.tick(vehicle(orientation=turned((1, 0, 0), 2)), times=2)
    betaflight.tick(times=9)
    assert not betaflight.active and betaflight.reason == BAD_STATUS and np.ptp(betaflight.motors) < 0.1


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ({"props_out": 1}, OTHER_MOTORS),
        ({"no_heading": 1}, NO_POSITION),
        ({"loop_us": 125, "microseconds_per_call": 63}, TOO_SLOW),
        ({"loop_us": 10_001}, TOO_SLOW),
        ({"hover_throttle": 1275}, OTHER_HOVER),
    ],
)
def test_it_says_before_arming_why_it_will_not_fly(firmware, setup, reason):
    betaflight = Betaflight(firmware, throttle=1, **setup)
    for armed in (0, 1):
        betaflight.set(armed=armed)
        betaflight.tick()
        assert not betaflight.active and betaflight.reason == reason


def test_a_policy_for_propellers_that_turn_outwards_needs_them(tmp_path):
    airframe = replace(CRAZYFLIE, rotor_directions=-CRAZYFLIE.rotor_directions)
    firmware = Firmware(tmp_path, "betaflight", SOURCE, replace(raptor(), airframe=airframe))
    for props_out in (0, 1):
        betaflight = Betaflight(firmware, throttle=1, props_out=props_out, hover_throttle=1700)
        betaflight.tick()
        assert betaflight.active == props_out


def test_export_gives_the_hover_throttles_and_refuses_those_that_betaflight_cannot_be_set_to(tmp_path):
    def export(hover):
        curve = np.array([0, 0, CRAZYFLIE.mass * 9.81 / 4 / hover**2])
        meaning = {"airframe": replace(CRAZYFLIE, thrust_curve=curve), "policy_hz": 100}
        codegen.export(raptor(), tmp_path, firmware="betaflight", allow_unflown=True, **meaning)
        return (tmp_path / "README.md").read_text()

    assert "takes 1431 to 1574." in export(hover=0.5)  # speeds of 0.433 and 0.577
    with pytest.raises(codegen.CodegenError, match=r"1731 or more, but .* ends at 1700"):
        export(hover=0.846)


def test_a_policy_that_sees_no_position_needs_none(tmp_path):
    blind = rate_policy(("ProjectedGravity", np.zeros((4, 3))))
    betaflight = Betaflight(Firmware(tmp_path, "betaflight", SOURCE, blind), throttle=1, no_position=1)
    betaflight.tick()
    assert betaflight.active


def test_it_compiles_under_the_firmwares_flags(either):
    compiler = (
        replace(CC, command=("arm-none-eabi-gcc", *CORE.core.flags)) if has("arm-none-eabi-gcc") else CC
    )
    includes = stand_in(either.source, "betaflight.h")
    compiler.run([*FIRMWARE["betaflight-O2"].split(), includes, "-c", either.source], either.folder)
