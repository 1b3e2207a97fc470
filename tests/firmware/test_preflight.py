"""Firmware is written only for a policy that flies, and a refusal names the likely cause."""

import json
import runpy
import shutil
from dataclasses import replace

import numpy as np
import pytest

import codegen
from codegen.model import Clip, Dense, Policy, Rescale, Sequential
from codegen.model.airframe import CRAZYFLIE
from codegen.model.training import Score
from codegen.options import RAPTOR_OBSERVATION
from tests.support.command import codegen_command
from tests.support.flying import ISAAC_LAB, OK, FlightLayer, Simulator, floats, quadrotor_policy
from tests.support.policies import ROOT, Seeded, raptor

HOVER = codegen.load(ROOT / "examples" / "hover.h5")


def altered(before=None, after=None, shift=0.0, observation=RAPTOR_OBSERVATION):
    """RAPTOR between two matrices, as a policy with other conventions would be."""
    first = Dense(np.eye(22) if before is None else before, np.eye(22)[0] * shift)
    last = Dense(np.eye(4) if after is None else after, np.zeros(4))
    return quadrotor_policy(observation, Sequential([first, raptor().actor, last]))


def rate_controller():
    """Linear, on Isaac Lab's inputs: velocity, rates, gravity and target, all in the body frame."""
    gains = np.zeros((4, 12))
    gains[0, [2, 11]] = -0.4, 0.6
    gains[1, [1, 7, 10]] = 0.22, 0.8, -0.22
    gains[2, [0, 6, 9]] = -0.22, -0.8, 0.22
    return replace(quadrotor_policy(ISAAC_LAB, Dense(gains, np.zeros(4))), action_meaning="thrust_rates")


OLDEST_FIRST = altered(
    np.eye(146)[[*range(18), *range(142, 146)]], observation=RAPTOR_OBSERVATION.replace("(1)", "(32)")
)
TO_PX4 = np.eye(4)[[0, 2, 3, 1]]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (altered(np.diag([-1] * 3 + [1] * 19)), "the other sign on Position"),
        (OLDEST_FIRST, r"ActionHistoryOldestFirst\(32\)"),
        (
            altered(np.eye(22) - np.diag([0] * 18 + [1] * 4) + np.pad(TO_PX4.T, (18, 0)), TO_PX4),
            r"\[FR,BL,FL,BR\]",
        ),
        (altered(shift=0.3), r"hovers 0.[23]\d m away.*Position\+\(-0.[23]"),
        (replace(rate_controller(), action_meaning="rotor_speeds"), "action='thrust_rates"),
        (quadrotor_policy("Position", Dense(np.zeros((4, 3)), -np.ones(4))), "it falls within"),
        (quadrotor_policy("AngularVelocity", Seeded().dense(3, 4)), "does not observe its position"),
        (quadrotor_policy("User(3)", Seeded().dense(3, 4)), "cannot be flown in simulation"),
        (replace(altered(), score=Score(64, 1.0, 0.5)), "training found that it holds its target in 50.0%"),
    ],
)
def test_a_policy_that_does_not_fly_is_refused_with_the_likely_cause(tmp_path, policy, message):
    with pytest.raises(codegen.CodegenError, match=message + ".*allow_unflown"):
        codegen.export(policy, tmp_path, firmware="cmake", airframe=CRAZYFLIE)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "ends", [{"action_clip": Clip([-5] * 4, [5] * 4)}, {"action_scale": Rescale([0.01] * 4, [0] * 4)}]
)
def test_actions_of_another_range_are_refused_whether_or_not_they_fly(tmp_path, ends):
    with pytest.raises(codegen.CodegenError, match="takes each from -1 to 1"):
        codegen.export(replace(altered(), **ends), tmp_path, firmware="generic", allow_unflown=True)


def test_the_gates_example_trains_and_leaves_its_own_values_to_the_firmware(tmp_path):
    runpy.run_path(ROOT / "examples" / "gates.py")["main"](tmp_path, steps=2000)
    assert "#define POLICY_USER_DIM 6" in (tmp_path / "firmware" / "policy_flight.h").read_text()
    assert "#error" in (tmp_path / "firmware" / "policy_user.h").read_text()
    shutil.copy(ROOT / "examples" / "gates.py", tmp_path)
    done = codegen_command("evaluate", "checkpoint.h5", "--env=gates:Gates", "--episodes=4", cwd=tmp_path)
    assert done.returncode == 0 and "Return" in done.stdout, done.stderr


def test_the_rounded_weights_are_what_is_flown(tmp_path):
    """Two vast weights cancel, and leave too few bits for the rest of their row."""
    copies = Dense(np.eye(12)[[*range(12), 11]], np.zeros(13))
    gains = np.hstack([rate_controller().actor.weights, np.zeros((4, 1))])
    gains[:, 11:] += [3000, -3000]
    policy = replace(
        rate_controller(), actor=Sequential([replace(copies, activation="TANH"), Dense(gains, np.zeros(4))])
    )
    with pytest.raises(codegen.CodegenError, match="a wider `precision`, with which"):
        codegen.export(policy, tmp_path, firmware="generic", precision="int8", tolerance=1000)


def test_the_command_prints_the_flight_and_the_readme_owns_up_to_none(tmp_path):
    codegen.save(Policy(Seeded().dense(12, 4)), tmp_path / "random.h5")
    meaning = "--observation", f"-{ISAAC_LAB}", "--action", "rotor_thrusts", "--policy-hz", 50
    command = "export", "random.h5", "--firmware", "crazyflie", *meaning
    refused = codegen_command(*command, cwd=tmp_path)
    assert refused.returncode == 1 and "--allow-unflown" in refused.stderr
    assert "NOT FLOWN" in codegen_command(*command, "--allow-unflown", cwd=tmp_path).stdout
    assert "NOT FLOWN" in (tmp_path / "out" / "README.md").read_text()
    codegen.export(HOVER, tmp_path / "out", firmware="crazyflie")
    readme = (tmp_path / "out" / "README.md").read_text()
    assert "20 of 20 simulated flights" in readme and "NOT FLOWN" not in readme


@pytest.mark.usefixtures("brief_trials")
def test_thrust_and_rates_fly_before_export_in_evaluate_and_through_rotorpys_rate_loop(tmp_path):
    layer, simulator = FlightLayer(rate_controller()), Simulator(100)
    assert layer.flight.preflight.passed
    layer.reset(100)
    for _ in range(700):
        status, command = layer.step(simulator.vehicle, floats(1, -1, 1, np.zeros(4)))
        assert status == OK
        simulator.follow(command[0], command[1:])
    assert simulator.misses((1, -1, 1))[0] < 0.1
    codegen.save(rate_controller(), tmp_path / "rates.h5")
    done = codegen_command("evaluate", "rates.h5", "--env=quadrotor", "--episodes=32", "--json", cwd=tmp_path)
    scores = json.loads(done.stdout)
    assert scores["compiled"]["success"] == scores["reference"]["success"] > 0.3
