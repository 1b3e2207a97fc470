"""From PyTorch's ONNX file, through the flight layer, into RotorPy."""

import numpy as np
import pytest

import codegen
from codegen.model.airframe import CRAZYFLIE
from codegen.model.closed_loop import NEAR
from tests.support.command import codegen_command
from tests.support.flying import FLYING_PRECISIONS, ISAAC_LAB, OK, FlightLayer, Simulator, floats, turned
from tests.support.policies import ONNX

TARGET = (1, -1, 1)


def miss(normalizer, precision="float32"):
    """Metres from the target after ten seconds, or infinity if the flight layer gave up."""
    policy = codegen.load(ONNX / "flyer.onnx", normalizer=normalizer, action_clip=(-1, 1))
    meaning = {"observation": ISAAC_LAB, "action": "thrust_moments", "policy_hz": 50, "airframe": CRAZYFLIE}
    layer = FlightLayer(policy, precision=precision, **meaning)
    simulator = Simulator(100, CRAZYFLIE).placed(orientation=turned((0, 0, 1), 2))
    layer.reset(100)
    for _ in range(1000):
        status, motors = layer.step(simulator.vehicle, floats(TARGET, np.zeros(4)))
        if status != OK:
            return np.inf
        simulator.step(motors)
    return simulator.misses(TARGET)[0]


@pytest.mark.parametrize("precision", FLYING_PRECISIONS)
def test_an_onnx_policy_with_thrust_and_moments_reaches_its_target(precision):
    assert miss(ONNX / "flyer.json", precision) < 0.1


def test_it_does_not_without_its_normaliser():
    assert miss("none") > NEAR


def test_one_command_makes_its_crazyflie_controller(tmp_path):
    result = codegen_command(
        *("export", ONNX / "flyer.onnx", "--normalizer", ONNX / "flyer.json", "--out", tmp_path),
        *(
            "--observation",
            ISAAC_LAB,
            "--action",
            "thrust_moments",
            "--policy-hz",
            50,
            "--firmware",
            "crazyflie",
        ),
    )
    assert result.returncode == 0 and "included: standardize" in result.stdout
    assert "dense elu" in next(tmp_path.rglob("policy.h")).read_text() and any(
        tmp_path.rglob("policy_flight.h")
    )
