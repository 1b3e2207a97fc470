"""The PX4 module, flown through NED, FRD and PX4's motor order."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

import codegen
from codegen.model.airframe import CRAZYFLIE
from tests.support.builds import CORE, CXX, CXX_COMPILERS, FIRMWARE, has, suited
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

SOURCE = "src/modules/mc_policy/mc_policy.cpp"
# PX4's quad X: each motor's x, y and moment, where a positive moment is an anticlockwise rotor.
FRONT_RIGHT, BACK_LEFT, FRONT_LEFT, BACK_RIGHT = (1, 1, 0.05), (-1, -1, 0.05), (1, -1, -0.05), (-1, 1, -0.05)
QUAD_X = [FRONT_RIGHT, BACK_LEFT, FRONT_LEFT, BACK_RIGHT]
SWITCHES = (
    "rotor_count thrust_model armed selected failsafe landed resets position_valid"
    " sends_rates sends_attitude sends_position sends_setpoint reversible dshot_3d microseconds_per_call"
    " hover_parameter hover_estimate claim_delay acceleration"
)
DOWN = np.array([1, -1, -1] * 2 + [1, 1, -1, -1] + [1, -1, -1])


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    return Firmware(tmp_path_factory.mktemp("px4"), "px4", SOURCE)


class PX4:
    """It has booted, and waited disarmed for long enough to know its loop's rate."""

    def __init__(self, firmware, change=("", ""), hz=250, rotors=QUAD_X, **switches):
        includes = stand_in(firmware.source, "px4.h")
        self.code = firmware.load(CXX, includes, STAND_INS / "px4.cpp", change=change)
        self.inputs = memory(self.code, "inputs", ctypes.c_float, 51)
        self.outputs = memory(self.code, "outputs", ctypes.c_float, 20)
        self.hz, self.rotors, self.inputs[20:32] = hz, rotors, np.ravel(rotors)
        self.set(rotor_count=4, position_valid=1, sends_rates=1, sends_attitude=1, sends_position=1)
        self.set(**{"hover_parameter": 0.72, "acceleration": np.nan} | switches)
        assert self.code.mc_policy_main(2, (ctypes.c_char_p * 2)(b"mc_policy", b"start")) == 0
        self.set(microseconds_per_call=0)
        self.tick(times=2 * hz)

    published = property(lambda self: self.outputs[13])
    can_run = property(lambda self: self.outputs[14])

    def set(self, **switches):
        for name, value in switches.items():
            self.inputs[32 + SWITCHES.split().index(name)] = value

    def aim(self, north, east, down, yaw):
        self.inputs[13:20] = north, east, down, *[np.nan] * 3, yaw
        self.set(sends_setpoint=1)

    def tick(self, state=None, times=1):
        self.inputs[:13] = DOWN * (vehicle() if state is None else state)
        for _ in range(times):
            self.code.tick(round(1e6 / self.hz))

    def fly(self, simulator, seconds, offset=0):
        wiring = [self.rotors.index(rotor) for rotor in (FRONT_RIGHT, BACK_RIGHT, BACK_LEFT, FRONT_LEFT)]
        for _ in range(int(self.hz * seconds)):
            if simulator.lost:
                break
            self.tick(simulator.vehicle + vehicle((offset, 0, 0), orientation=np.zeros(4)))
            if self.outputs[19]:  # PX4's rate loop, with a thrust that is linear in its command
                simulator.follow(-9.81 * self.outputs[19] / self.inputs[47], DOWN[:3] * self.outputs[16:19])
                continue
            commands, factor = self.outputs[wiring], self.inputs[33]
            assert (commands >= 0).all() and (commands <= 1).all()
            if factor:  # PX4's output driver
                commands = (np.sqrt((1 - factor) ** 2 + 4 * factor * commands) - (1 - factor)) / (2 * factor)
            simulator.step(commands)


def takes_off_and_turns(px4):
    simulator = Simulator(px4.hz).parked(yaw=-0.3)
    px4.set(selected=1, armed=1, landed=1)
    px4.fly(simulator, 0.2)
    assert px4.published and not px4.outputs[:4].any()
    px4.aim(0.4, 0.3, -1, yaw=-0.7)
    px4.fly(simulator, 0.75)
    assert px4.published and not px4.outputs[[0, 1, 2, 3, 19]].any()  # the motors are spooling up
    px4.fly(simulator, 5)
    return max(simulator.misses((0.4, -0.3, 1), 0.7)) < 0.1


@pytest.mark.parametrize("setup", [{}, {"hz": 400, "thrust_model": 0.7, "rotors": QUAD_X[::-1]}])
def test_it_idles_on_the_ground_then_takes_off(firmware, setup):
    px4 = PX4(firmware, **setup)
    assert takes_off_and_turns(px4)
    *motors, thrust, _, can_run, claimed = px4.outputs[:16]
    assert can_run and claimed and thrust > 0.5 and np.isnan(motors[4:]).all()


@pytest.mark.parametrize(
    "change",
    [
        ("motors[_rotor_of_motor[motor]]", "motors[motor]"),
        ("ours[1] = -px4[1]", "ours[1] = px4[1]"),
        ("flip(_rates.xyz, vehicle.angular_velocity)", "memcpy(vehicle.angular_velocity, _rates.xyz, 12)"),
        ("-_setpoint.yaw", "_setpoint.yaw"),
    ],
)
def test_a_flipped_sign_or_a_swapped_motor_fails_that_flight(firmware, change):
    assert not takes_off_and_turns(PX4(firmware, change))


@pytest.fixture(scope="module")
def rate_firmware(tmp_path_factory):
    return Firmware(tmp_path_factory.mktemp("rates"), "px4", SOURCE, rate_policy())


def test_thrust_and_rates_fly_through_the_rate_loop_and_stop_turning_on_a_fault(rate_firmware):
    px4 = PX4(rate_firmware, hover_parameter=0.4, rotor_count=6)
    assert takes_off_and_turns(px4)
    px4.tick(vehicle(rates=(np.nan, 0, 0)))
    assert not px4.can_run and px4.outputs[16:] == pytest.approx([0, 0, 0, -0.4], abs=0.02)


@pytest.mark.parametrize("axis", ["pitch", "yaw"])
def test_a_flipped_rate_fails_that_flight(rate_firmware, axis):
    assert not takes_off_and_turns(PX4(rate_firmware, (f"command.{axis} = -", f"command.{axis} = ")))


@pytest.mark.parametrize("which", ["firmware", "rate_firmware"])
def test_it_waits_until_px4s_own_controllers_are_off_but_not_for_ever(request, which):
    for delay in (20_000, 1e6):
        px4 = PX4(request.getfixturevalue(which), claim_delay=delay)
        px4.set(armed=1, selected=1)
        for _ in range(150):
            px4.tick()
            assert px4.published == px4.outputs[15]
        assert px4.can_run == px4.published == (delay < 1e6)


def test_it_refuses_an_aircraft_that_hovers_far_from_the_policys(tmp_path):
    """That airframe hovers at a speed of 0.81. The estimate replaces the parameter."""
    firmware = Firmware(tmp_path, "px4", SOURCE, replace(raptor(), airframe=CRAZYFLIE))
    assert [PX4(firmware, hover_parameter=hover).can_run for hover in (0.6, 0.8, 0.97)] == [0, 1, 0]
    assert PX4(firmware, hover_parameter=0.6, thrust_model=1).can_run
    for parameter, estimate in ((0.5, 0.8), (0.8, 0.5)):
        px4 = PX4(firmware, hover_parameter=parameter)
        px4.set(armed=1, hover_estimate=estimate)
        px4.tick()
        px4.set(selected=1)
        px4.tick(times=9)
        assert px4.can_run == px4.published == (estimate == 0.8)


def test_in_mid_air_it_holds_its_position_through_old_setpoints_and_estimator_resets(firmware):
    px4 = PX4(firmware)
    simulator = Simulator(250).placed((1, 2, 3), (0.5, 0, 0), turned((0, 0, 1), 2.5))
    px4.aim(9, 9, -9, 0)
    px4.set(armed=1)
    px4.tick(simulator.vehicle)
    assert not px4.published
    px4.set(selected=1, sends_setpoint=0)
    px4.fly(simulator, 4)
    assert max(simulator.misses((1, 2, 3), 2.5)) < 0.1
    px4.set(resets=1)
    px4.fly(simulator, 2, offset=5)
    assert simulator.misses((1, 2, 3))[0] < 0.15


def test_when_setpoints_stop_it_holds_where_it_is(firmware):
    px4, simulator = PX4(firmware), Simulator(250).placed()
    px4.set(armed=1, selected=1)
    px4.aim(50, 0, 0, np.nan)
    px4.fly(simulator, 1)
    px4.set(sends_setpoint=0)
    px4.fly(simulator, 5)
    assert 0.5 < simulator.vehicle[0] < 2 and np.abs(simulator.vehicle[3:6]).max() < 0.05


@pytest.mark.parametrize(
    ("switch", "state", "milliseconds"),
    [
        ("sends_rates", None, 25),
        ("sends_attitude", None, 55),
        ("sends_position", None, 105),
        ("position_valid", None, 2.5),
        (None, vehicle(rates=(np.nan, 0, 0)), 2.5),
        (None, vehicle(orientation=turned((0, 1, 0), 2)), 2.5),
    ],
)
def test_stale_inputs_and_bad_statuses_go_to_the_failsafe_until_the_mode_is_left(
    firmware, switch, state, milliseconds
):
    px4 = PX4(firmware, hz=400)
    px4.set(armed=1, selected=1)
    px4.tick(times=10)
    assert px4.can_run and px4.published
    px4.set(**{switch: 0} if switch else {})
    for _ in range(int(milliseconds / 2.5)):
        if px4.can_run:
            flown = px4.outputs[:4].copy()
        px4.tick(state)
    upright = state is None or state[6] == 1
    assert not px4.can_run and np.ptp(flown) > 1e-3
    assert px4.outputs[:4] == pytest.approx([flown.mean() * upright] * 4)  # until the failsafe acts
    px4.set(**{switch: 1} if switch else {}, failsafe=1)
    px4.tick(times=900)
    assert not px4.can_run and not px4.published
    px4.set(selected=0, failsafe=0)
    px4.tick()
    assert px4.can_run


def test_it_runs_on_dshot_that_cannot_reverse(firmware):
    assert PX4(firmware, dshot_3d=-1).can_run


@pytest.mark.parametrize(
    "setup",
    [
        {"rotor_count": 6},
        {"rotors": [(x, y, -moment) for x, y, moment in QUAD_X]},
        {"reversible": 4},
        {"dshot_3d": 1},
        {"hz": 98},
        {"microseconds_per_call": 2100},
    ],
)
def test_it_does_not_run_on_other_rotors_a_slow_gyro_or_a_slow_core(firmware, setup):
    px4 = PX4(firmware, **setup)
    assert not px4.can_run
    px4.set(armed=1, selected=1)
    px4.tick(times=10)
    assert not px4.published


@pytest.mark.parametrize(("hz", "flies_on"), [(98, True), (90, False)])
def test_a_few_lost_gyro_samples_do_not_end_a_flight(firmware, hz, flies_on):
    px4 = PX4(firmware, hz=100, microseconds_per_call=4900)
    px4.set(armed=1, selected=1)
    px4.tick(times=10)
    assert px4.published
    px4.hz = hz
    px4.tick(times=300)
    assert px4.can_run == px4.published == flies_on


@pytest.mark.parametrize("without", [(), ("setpoint_config.h",)], ids=["newer", "older"])
@pytest.mark.parametrize("policy", [raptor, rate_policy])
def test_it_compiles_under_the_firmwares_flags_but_not_without_external_modes(tmp_path, policy, without):
    codegen.export(policy(), tmp_path, firmware="px4", policy_hz=100)
    name, compiler = next(iter(CXX_COMPILERS.items()))
    flags = FIRMWARE["px4"].split()
    if has("arm-none-eabi-gcc"):
        name, compiler = "gcc", replace(CXX, command=("arm-none-eabi-gcc", *CORE.core.flags))
    else:
        flags.remove("-nostdinc++")
    includes = [stand_in(tmp_path / SOURCE, "px4.h", without), f"-I{tmp_path}"]
    compiler.run([*suited(flags, name), *includes, "-c", tmp_path / SOURCE], tmp_path)
    with pytest.raises(codegen.CodegenError, match="leaves external modes out"):
        compiler.run(["-DCONSTRAINED_FLASH", *includes, "-E", tmp_path / SOURCE], tmp_path)
