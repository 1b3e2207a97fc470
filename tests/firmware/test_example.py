"""The example, which this trainer made, flies through both adapters at their own rates."""

import numpy as np
import pytest

import codegen
from tests.firmware.test_crazyflie import Crazyflie, Firmware, Simulator
from tests.firmware.test_px4 import PX4, SOURCE
from tests.support.flying import OK, FlightLayer
from tests.support.policies import ROOT, raptor

HOVER = codegen.load(ROOT / "examples" / "hover.h5")


def test_it_takes_off_travels_and_turns_in_a_crazyflie(tmp_path):
    crazyflie, world = (
        Crazyflie(Firmware(tmp_path, "crazyflie", "policy_controller.c", HOVER)),
        Simulator(125, HOVER.airframe).parked(),
    )
    for goal, degrees in (((0, 0, 1), 0), ((3, -2, 2), 170)):
        crazyflie.aim(goal, degrees)
        crazyflie.fly(world, 8)
        assert max(world.misses(goal, np.radians(degrees))) < 0.04


def test_it_does_the_same_in_px4(tmp_path):
    px4, world = (
        PX4(Firmware(tmp_path, "px4", SOURCE, HOVER), hover_parameter=0.8),
        Simulator(250, HOVER.airframe).parked(),
    )
    px4.set(selected=1, armed=1, landed=1)
    px4.aim(3, 2, -2, -3)
    px4.fly(world, 10)
    assert max(world.misses((3, -2, 2), 3)) < 0.04


@pytest.mark.parametrize("policy", [HOVER, raptor()], ids=["example", "raptor"])
def test_it_takes_over_in_level_flight_at_6_m_s_in_any_direction_and_stops(policy):
    layer = FlightLayer(policy, policy_hz=100)
    for direction in np.radians([45, 110, 180, 300]):
        world = Simulator(100, policy.airframe).placed(
            velocity=(6 * np.cos(direction), 6 * np.sin(direction), 0)
        )
        layer.reset(100)
        for _ in range(900):
            status, motors = layer.step(world.vehicle)
            assert status == OK
            world.step(motors)
        assert world.misses((0, 0, 0))[0] < 0.1 and np.linalg.norm(world.vehicle[3:6]) < 0.1
