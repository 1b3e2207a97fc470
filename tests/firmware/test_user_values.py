"""What adapters add to the vehicle's state: the user's values, and the target's acceleration."""

import ctypes

import numpy as np
import pytest

import codegen
from tests.firmware import test_betaflight, test_px4
from tests.firmware.test_crazyflie import Crazyflie
from tests.support.builds import CXX, build_and_run
from tests.support.flying import STAND_INS, Firmware, rate_policy, vehicle

UNFINISHED = '#error "complete policy_user in policy_user.h, then delete this line"'
# The second value is left out once the vehicle is high up.
FINISHED = "values[0] = 0.25f; if (vehicle->position[2] < 9) { values[1] = 0.5f; }"


def crazyflie(firmware):
    """Each of these starts a flight. Its step gives the thrust in g, and whether the policy flew."""
    flown = Crazyflie(firmware)
    flown.aim()
    return lambda state: (flown.tick(state, 2).sum() / 0.029 / 9.81, flown.variable("log_active").value)


def px4(firmware):
    flown = test_px4.PX4(firmware, hover_parameter=0.4)
    flown.set(armed=1, selected=1)
    return lambda state: flown.tick(state, 3) or (-flown.outputs[19] / 0.4, flown.can_run)


def betaflight(firmware):
    flown = test_betaflight.Betaflight(firmware, throttle=0.5, hover_throttle=1525)
    hover = (158 + 2047) / 2
    return lambda state: flown.tick(state, 2) or (((flown.motors[0] - 48) / (hover - 48)) ** 2, flown.active)


@pytest.mark.parametrize(
    ("start", "source"),
    [(crazyflie, "policy_controller.c"), (px4, test_px4.SOURCE), (betaflight, test_betaflight.SOURCE)],
)
def test_the_users_function_must_be_completed_is_kept_and_feeds_the_policy(tmp_path, start, source):
    policy = rate_policy(("User(2)", np.outer([1, 0, 0, 0], [-1, 1])))
    with pytest.raises(codegen.CodegenError, match="complete policy_user"):
        start(Firmware(tmp_path, start.__name__, source, policy))
    file = tmp_path / "policy_user.h"
    file.write_text(file.read_text().replace(UNFINISHED, FINISHED))

    step = start(Firmware(tmp_path, start.__name__, source, policy))
    assert step(vehicle()) == pytest.approx((1.25, 1), abs=1e-3)
    assert not step(vehicle(position=(0, 0, 10)))[1]

    with pytest.raises(codegen.CodegenError, match=r"written for User\(2\)"):
        start(Firmware(tmp_path, start.__name__, source, rate_policy(("User(3)", np.zeros((4, 3))))))
    assert FINISHED in file.read_text()


def test_the_arduino_sketch_calls_it_too(tmp_path):
    policy = rate_policy(("User(2)", np.outer([1, 0, 0, 0], [-1, 1])))
    codegen.export(policy, tmp_path, firmware="arduino", allow_unflown=True)
    file = tmp_path / "src/policy_user.h"
    file.write_text(file.read_text().replace(UNFINISHED, FINISHED))
    flags = "-x", "c++", "-Wall", "-Wextra", "-Werror", f"-I{STAND_INS}", f"-I{file.parent}"
    thrust = build_and_run(CXX, tmp_path, *flags, "examples/Step/Step.ino").split()[0]
    assert float(thrust) == pytest.approx(1.25 * 9.81, abs=1e-3)


def test_the_targets_acceleration_comes_from_the_setpoint(tmp_path):
    policy = rate_policy(("TargetAcceleration", np.eye(4, 3, -1) / [6, 6, 3]))
    flown = Crazyflie(Firmware(tmp_path / "crazyflie", "crazyflie", "policy_controller.c", policy))
    flown.aim()
    flown.setpoint[20:] = 1, 2, 3
    flown.tick(times=2)
    assert [flown.variable(f"log_obs{i}", ctypes.c_float).value for i in range(3)] == pytest.approx([1, 2, 3])

    flown = test_px4.PX4(Firmware(tmp_path / "px4", "px4", test_px4.SOURCE, policy))
    flown.set(armed=1, selected=1)
    flown.aim(0, 0, 0, 0)
    for acceleration in (
        2,
        np.nan,
    ):  # flipped on the way in, and back on the way out
        flown.set(acceleration=acceleration)
        flown.tick(times=3)
        assert flown.outputs[16:19] == pytest.approx([np.nan_to_num(acceleration)] * 3, abs=1e-4)
