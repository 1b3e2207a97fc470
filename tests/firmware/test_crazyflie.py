"""The Crazyflie adapter, flown through the firmware's units and motor order."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

import codegen
from codegen.evaluation.controllers import Library
from codegen.evaluation.replay import check_log
from codegen.formats.flight_log import read_log
from codegen.lowering import lower
from codegen.model.airframe import CRAZYFLIE
from tests.support.builds import CC, CORE, FIRMWARE, has
from tests.support.flying import (
    NOT_FINITE,
    OUT_OF_ENVELOPE,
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

DISABLE, ABSOLUTE, VELOCITY = range(3)
LEGACY, FORCE = 0, 2
THRUST_MIN, THRUST_MAX = 0.0128176, 0.12


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    return Firmware(tmp_path_factory.mktemp("crazyflie"), "crazyflie", "policy_controller.c")


class Crazyflie:
    def __init__(self, firmware, change=("", ""), enable=1, microseconds=50, ignores_forces=False):
        includes = stand_in(firmware.source, "crazyflie.h")
        self.code = code = firmware.load(CC, includes, STAND_INS / "crazyflie.c", change=change)
        self.setpoint, self.state = (
            memory(code, "setpoint", ctypes.c_float, 23),
            memory(code, "state", ctypes.c_float, 13),
        )
        self.gyro, self.control = (
            memory(code, "sensors", ctypes.c_float, 3),
            memory(code, "control", ctypes.c_float, 5),
        )
        self.pid_integral = ctypes.c_uint32.in_dll(code, "pid_integral")
        ctypes.c_uint32.in_dll(code, "microseconds_per_call").value = microseconds
        ctypes.c_bool.in_dll(code, "ignores_forces").value = ignores_forces
        self.thrusts = memory(code, "thrusts", ctypes.c_int32, 4)
        code.controllerOutOfTreeInit()
        self.booted = code.controllerOutOfTreeTest() & 0xFF
        if enable:
            self.variable("param_enable").value = 1

    def variable(self, name, kind=ctypes.c_uint8):
        return ctypes.POINTER(kind).in_dll(self.code, name).contents

    def aim(self, position=(0, 0, 0), degrees=0, modes=(ABSOLUTE,) * 4 + (DISABLE,), thrust=0):
        self.setpoint[:3], self.setpoint[8], self.setpoint[13] = position, degrees, thrust
        self.setpoint.view(np.int32)[14:19] = modes

    def stop(self):
        self.setpoint[:] = 0

    @property
    def mode(self):
        return self.control.view(np.int32)[4]

    def tick(self, state=None, times=1):
        """Gives the newtons of M1 to M4."""
        state = vehicle() if state is None else state
        self.state[:10], self.gyro[:] = state[[0, 1, 2, 3, 4, 5, 7, 8, 9, 6]], np.degrees(state[10:])
        for _ in range(times):
            self.code.tick()
        newtons = self.thrusts.clip(0, 65535) / 65535 * THRUST_MAX
        return np.where(newtons < THRUST_MIN, 0, newtons)

    def fly(self, simulator, seconds):
        """Gives the least force of any motor."""
        least = np.inf
        for _ in range(int(simulator.hz * seconds)):
            if simulator.lost:
                break
            newtons = self.tick(simulator.vehicle, times=1000 // simulator.hz)
            least = min(least, newtons.min())
            simulator.push(newtons)
        return least


def takes_off_and_turns(crazyflie):
    simulator = Simulator(250).parked(yaw=-0.3)
    crazyflie.aim((0.4, -0.3, 1), degrees=40)
    least = crazyflie.fly(simulator, 5)
    return max(simulator.misses((0.4, -0.3, 1), np.radians(40))) < 0.1 and least >= THRUST_MIN


def test_it_takes_off_from_stopped_rotors_and_no_motor_stalls(firmware):
    assert takes_off_and_turns(Crazyflie(firmware))


@pytest.mark.parametrize(
    "change",
    [
        ("{0, 1, 2, 3}", "{0, 3, 2, 1}"),
        ("RADIANS_PER_DEGREE * sensors->gyro.y", "-RADIANS_PER_DEGREE * sensors->gyro.y"),
        ("RADIANS_PER_DEGREE * sensors", "sensors"),
        ("? RADIANS_PER_DEGREE", "? -RADIANS_PER_DEGREE"),
        ("{q->w, q->x, q->y, q->z}", "{q->x, q->y, q->z, q->w}"),
        ("{state->velocity.x,", "{-state->velocity.x,"),
    ],
)
def test_a_flipped_sign_a_wrong_unit_or_a_swapped_motor_fails_that_flight(firmware, change):
    assert not takes_off_and_turns(Crazyflie(firmware, change))


@pytest.fixture(scope="module")
def rate_firmware(tmp_path_factory):
    return Firmware(tmp_path_factory.mktemp("rates"), "crazyflie", "policy_controller.c", rate_policy())


def test_thrust_and_rates_fly_through_the_rate_loop_of_any_release_and_stop(rate_firmware):
    crazyflie = Crazyflie(rate_firmware, ignores_forces=True)
    assert crazyflie.booted and takes_off_and_turns(crazyflie) and crazyflie.mode == LEGACY
    crazyflie.stop()
    assert not crazyflie.tick().any()


@pytest.mark.parametrize("change", [("-rates[1]", "rates[1]"), ("= -control->yaw", "= control->yaw")])
def test_a_flipped_rate_fails_that_flight(rate_firmware, change):
    assert not takes_off_and_turns(Crazyflie(rate_firmware, change))


def test_it_is_off_until_enabled_and_then_takes_over_in_mid_air(firmware):
    crazyflie, simulator = Crazyflie(firmware, enable=0), Simulator(250).placed((1, 1, 1), (0.5, 0, 0))
    crazyflie.aim((1, 1, 1), modes=(ABSOLUTE,) * 3 + (DISABLE, ABSOLUTE))
    crazyflie.setpoint[9:13] = np.roll(turned((0, 0, 1), -0.5), -1)
    crazyflie.fly(simulator, 0.5)
    assert crazyflie.booted and crazyflie.mode == LEGACY
    crazyflie.variable("param_enable").value = 1
    assert crazyflie.fly(simulator, 4) >= THRUST_MIN
    assert crazyflie.mode == FORCE and max(simulator.misses((1, 1, 1), -0.5)) < 0.1
    assert crazyflie.variable("log_stepUs", ctypes.c_uint32).value == 50
    reported = crazyflie.variable("param_hash", ctypes.c_uint32).value
    assert f"| 0x{reported:08x} ({reported})" in (firmware.folder / "README.md").read_text()


def test_the_lowest_command_keeps_a_motor_turning(firmware):
    crazyflie = Crazyflie(firmware)
    crazyflie.aim()
    newtons = crazyflie.tick(vehicle(position=(0, 0, 1), velocity=(0, 0, 2), rates=(15, 0, 0)), times=20)
    assert THRUST_MIN <= newtons.min() < 1.02 * THRUST_MIN


def test_a_stop_turns_the_motors_off_and_resets_the_memory(firmware):
    crazyflie = Crazyflie(firmware)
    assert not crazyflie.tick(times=2).any()
    flights = []
    for _ in range(2):
        crazyflie.aim((0.1, 0, 0))
        flights.append([crazyflie.tick(times=2) for _ in range(50)])
        crazyflie.stop()
        assert not crazyflie.tick().any() and not crazyflie.tick().any()
    assert np.array_equal(*flights) and np.ptp(flights[0], axis=0).all()


@pytest.mark.parametrize("enable", [0, 1])
def test_a_release_that_ignores_forces_fails_the_boot_test_and_still_stops(firmware, enable):
    crazyflie = Crazyflie(firmware, enable=enable, ignores_forces=True)
    assert not crazyflie.booted
    for stop, state in ((crazyflie.stop, vehicle()), (crazyflie.aim, vehicle(rates=(np.nan, 0, 0)))):
        crazyflie.aim()
        assert crazyflie.tick(times=20).all() and not crazyflie.variable("log_active").value
        stop()
        assert not crazyflie.tick(state).any()


@pytest.mark.parametrize(
    "modes",
    [(DISABLE, DISABLE, ABSOLUTE, VELOCITY, DISABLE), (VELOCITY,) * 4 + (DISABLE,), (DISABLE,) * 5],
    ids=["level out", "velocity", "manual"],
)
def test_other_modes_go_to_a_fresh_pid_without_a_gap(firmware, modes):
    crazyflie = Crazyflie(firmware, enable=0)
    crazyflie.aim()
    crazyflie.tick(times=100)
    crazyflie.variable("param_enable").value = 1
    crazyflie.tick(times=102)
    crazyflie.aim(modes=modes, thrust=30000)
    assert crazyflie.tick().all() and crazyflie.mode == LEGACY and crazyflie.pid_integral.value == 1


@pytest.mark.parametrize(
    ("state", "status"),
    [
        (vehicle(rates=(np.nan, 0, 0)), NOT_FINITE),
        (vehicle(orientation=turned((1, 0, 0), 2)), OUT_OF_ENVELOPE),
    ],
)
def test_after_a_bad_status_the_pid_flies_until_a_stop(firmware, state, status):
    crazyflie = Crazyflie(firmware)
    crazyflie.aim()
    crazyflie.tick(times=10)
    assert np.isfinite(crazyflie.tick(state, times=2)).all()
    assert crazyflie.tick().all() and crazyflie.tick(times=100).all() and crazyflie.mode == LEGACY
    assert crazyflie.variable("log_status").value == status
    crazyflie.stop()
    crazyflie.tick()
    crazyflie.aim()
    assert crazyflie.tick(times=2).all() and crazyflie.variable("log_active").value


def test_its_log_variables_prove_what_flew(firmware, tmp_path):
    crazyflie, simulator = Crazyflie(firmware), Simulator(1000).parked()
    kinds = {"active": ctypes.c_uint8, "step": ctypes.c_uint32, "committed": ctypes.c_uint32}
    kinds |= {
        f"{kind}{i}": ctypes.c_float for kind, count in (("obs", 22), ("action", 4)) for i in range(count)
    }
    lines = [",".join(f"policy.{name}" for name in kinds)]
    for tick in range(300):
        crazyflie.stop() if 140 <= tick < 160 else crazyflie.aim((0, 0, 1))
        simulator.push(crazyflie.tick(simulator.vehicle))
        lines.append(
            ",".join(str(crazyflie.variable(f"log_{name}", kind).value) for name, kind in kinds.items())
        )
    (tmp_path / "flight.csv").write_text("\n".join(lines))
    library = Library(raptor(), lower(raptor(), CORE, "float32").program)
    result = check_log(raptor(), library, read_log(tmp_path / "flight.csv", 22, 4), 1e-5)
    assert result.passed and result.detail.startswith("140 steps")


def test_the_envelope_is_a_parameter(firmware):
    crazyflie = Crazyflie(firmware)
    crazyflie.aim()
    crazyflie.variable("param_maxRate", ctypes.c_float).value = 0.99
    crazyflie.tick(vehicle(rates=(1, 0, 0)), times=12)
    assert crazyflie.variable("log_status").value == OUT_OF_ENVELOPE


def test_a_senseless_limit_is_undone_and_the_last_good_one_outlives_a_stop(firmware):
    crazyflie = Crazyflie(firmware)
    tilt = crazyflie.variable("param_maxTilt", ctypes.c_float)
    for tilt.value in (0.5, 60):
        crazyflie.stop()
        crazyflie.tick(times=2)
        crazyflie.aim()
        crazyflie.tick(vehicle(orientation=turned((1, 0, 0), 0.6)), times=2)
        assert tilt.value == 0.5 and crazyflie.variable("log_status").value == OUT_OF_ENVELOPE


def test_a_failed_self_test_or_a_slow_step_blocks_the_start(firmware):
    failing = ("&pilot, microseconds);", "&pilot, microseconds); pilot.healthy = 0;")
    for crazyflie in (Crazyflie(firmware, failing), Crazyflie(firmware, microseconds=900)):
        crazyflie.aim()
        crazyflie.tick(times=10)
        assert not crazyflie.booted and crazyflie.mode == LEGACY


def test_an_airframe_with_another_rotor_order_reaches_the_right_motors(tmp_path):
    order = [2, 0, 3, 1]
    airframe = replace(
        CRAZYFLIE,
        rotor_positions=CRAZYFLIE.rotor_positions[order],
        rotor_directions=CRAZYFLIE.rotor_directions[order],
    )
    crazyflie = Crazyflie(
        Firmware(tmp_path, "crazyflie", "policy_controller.c", replace(raptor(), airframe=airframe))
    )
    crazyflie.aim((0.1, 0.05, 0))
    newtons = crazyflie.tick(times=2)
    speeds = (
        np.array([crazyflie.variable(f"log_action{i}", ctypes.c_float).value for i in range(4)]) / 2 + 0.5
    )
    np.testing.assert_allclose(
        newtons[order], np.polyval([0.09223048, 0.01437313, 0.00352526], speeds), atol=3e-6
    )


def test_it_compiles_under_the_firmwares_flags_but_not_for_a_heavier_platform(tmp_path):
    codegen.export(raptor(), tmp_path, firmware="crazyflie", policy_hz=100, airframe=CRAZYFLIE)
    source = tmp_path / "policy_controller.c"
    compiler = (
        replace(CC, command=("arm-none-eabi-gcc", *CORE.core.flags)) if has("arm-none-eabi-gcc") else CC
    )
    arguments = [*FIRMWARE["crazyflie"].split(), stand_in(source, "crazyflie.h"), "-c", source]
    compiler.run([*arguments, "-Wframe-larger-than=256"], tmp_path)
    with pytest.raises(codegen.CodegenError, match=r"trained for 30\.6 g"):
        compiler.run([*arguments, "-DCF_MASS=0.0393f", "-DTHRUST_MAX=0.2f"], tmp_path)
