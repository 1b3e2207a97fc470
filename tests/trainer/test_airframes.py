import json

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from codegen.flight.aircraft import PRESETS
from codegen.flight.aircraft_files import aircraft_toml
from codegen.model.airframe import CRAZYFLIE
from tests.support.policies import ROOT
from tests.support.recorded import recorded
from trainer.environments.quadrotor import load_aircraft
from trainer.nn import dense

LEAST = {"mass": "0.75", "arm_length": "0.11", "max_thrust": "9"}


def loaded(folder, text, name="mine.toml"):
    (folder / name).write_text(text)
    return load_aircraft(folder / name)


def toml(**changes):
    return "".join(f"{name} = {value}\n" for name, value in (LEAST | changes).items() if value)


def assert_same(ours, wanted, rtol=0):
    for name in vars(wanted).keys() - {"name"}:
        np.testing.assert_allclose(getattr(ours, name), getattr(wanted, name), rtol=rtol, err_msg=name)


def test_three_measurements_are_enough_and_the_rest_is_said(tmp_path):
    aircraft = loaded(
        tmp_path, toml(mass=0.0306, arm_length=0.0396, max_thrust=0.11) + "uncertainty.mass = 0.3"
    )
    np.testing.assert_allclose(aircraft.airframe.inertia, CRAZYFLIE.inertia, rtol=0.06)
    np.testing.assert_allclose(aircraft.airframe.rotor_positions, CRAZYFLIE.rotor_positions, rtol=1e-3)
    assert all(word in str(aircraft.assumed) for word in ("inertia", "time constant", "counterclockwise"))
    assert (aircraft.airframe.name, aircraft.uncertainty.mass, aircraft.uncertainty.inertia) == (
        "mine",
        0.3,
        0.3,
    )


def test_a_hover_gives_the_thrust_and_the_latency_is_kept_with_the_policy(tmp_path):
    aircraft = loaded(tmp_path, toml(max_thrust="", hover_throttle=0.5, latency=0.03))
    assert aircraft.airframe.thrust_to_weight == pytest.approx(4)
    assert "latency" not in str(aircraft.assumed)
    assert loaded(tmp_path, aircraft_toml(aircraft)).airframe.latency == 0.03
    policy = codegen.Policy(dense(np.random.default_rng(0), 22, 4), airframe=aircraft.airframe)
    codegen.save(policy, tmp_path / "policy.h5")
    assert codegen.load(tmp_path / "policy.h5").airframe.latency == 0.03


@pytest.mark.parametrize("source", [*PRESETS, ROOT / "examples" / "airframe.toml"])
def test_the_run_folders_copy_reads_back_the_same(tmp_path, source):
    aircraft = load_aircraft(source)
    copy = loaded(tmp_path, aircraft_toml(aircraft))
    assert_same(copy.airframe, aircraft.airframe)
    assert (copy.uncertainty, copy.family) == (aircraft.uncertainty, aircraft.family)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mass": 750}, "looks like grams"),
        ({"mass": 750, "max_thrust": 9000}, "looks like grams"),
        ({"arm_length": 110}, "in metres"),
        ({"max_thrust": 900}, "in newtons"),
        ({"max_thrust": 0.9}, "cannot hover"),
        ({"motor_time_constant": 30}, "in seconds"),
        ({"latency": 30}, "in seconds"),
        ({"hover_throttle": 0.4}, "exactly one of"),
        ({"max_thrust": "", "hover_throttle": 40}, "hover_throttle must be"),
        ({"max_thrust": "", "hover_throttle": 0.95}, "from 0.2 to 0.91"),
        ({"inertia": [25, 25, 45]}, "kg m"),
        ({"inertia": [1, [2], 3]}, "3 finite numbers"),
        ({"mass": ""}, "give mass"),
        ({"mass": "nan"}, "mass must be"),
        ({"mass": '"750 g"'}, "must be a number"),
        ({"mass": "0,75"}, "not valid TOML"),
        ({"thrust_curve": [0, 0, 9]}, "exactly one of"),
        ({"max_thrust": "", "thrust_curve": [9, 0, 0]}, "cannot descend"),
        ({"arm_length": "", "rotor_positions": [[0.1, 0.1], [-0.1, -0.1]] * 2}, "front right, back right"),
        ({"arm_lenght": 1}, "did you mean arm_length"),
        ({"uncertainty.mass": 10}, "from 0 to 0.8"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, message):
    with pytest.raises(CodegenError, match=rf"mine\.toml: .*{message}"):
        loaded(tmp_path, toml(**changes))


def test_l2f_json_keeps_the_inertia_that_its_six_decimals_lose(tmp_path):
    document = json.loads(recorded("parameters")["crazyflie"].item())
    assert document["dynamics"]["J"][0][0] == 9e-6
    assert_same(loaded(tmp_path, json.dumps(document), "l2f.json").airframe, CRAZYFLIE, rtol=1e-4)


def test_l2f_json_may_have_another_motor_order_and_speeds_in_rpm(tmp_path):
    frame = PRESETS["x500"].airframe
    document = json.loads(recorded("parameters")["x500"].item())
    dynamics = document["dynamics"]
    for name in ("rotor_positions", "rotor_torque_directions"):
        dynamics[name] = [dynamics[name][index] for index in (0, 2, 3, 1)]
    dynamics["action_limit"]["max"], dynamics["rotor_thrust_coefficients"] = 1e4, [[0, 0, 15.9e-8]] * 4
    assert_same(loaded(tmp_path, json.dumps(document)).airframe, frame, rtol=1e-9)

    for name, value, message in [
        ("rotor_thrust_directions", [[0, 0.1, 0.99]] * 4, "tilted"),
        ("rotor_torque_constants", [0.01, 0.01, 0.01, 0.02], "differ between"),
        ("J", np.eye(3).tolist(), "not the inverse"),
        ("rotor_torque_directions", [[0, 0, 1]] * 4, "opposite directions"),
        ("action_limit", {}, "lacks 'min'"),
    ]:
        with pytest.raises(CodegenError, match=message):
            loaded(tmp_path, json.dumps({"dynamics": dynamics | {name: value}}))


@pytest.mark.parametrize(
    ("spin", "torque"), [("anticlockwise", -1), ("counterclockwise", -1), ("clockwise", 1)]
)
def test_a_rotor_turns_the_body_against_its_own_spin(tmp_path, spin, torque):
    text = f'mass = 0.7\narm_length = 0.11\nmax_thrust = 9\nfront_right_spins = "{spin}"'
    assert loaded(tmp_path, text).airframe.rotor_directions[0] == torque
