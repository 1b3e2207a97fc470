"""What export asks for, what it refuses, and what it leaves in the folder."""

import subprocess
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import codegen
from codegen.flight.adapters import Firmware
from codegen.model import Clip, Policy, Rescale
from codegen.model.airframe import CRAZYFLIE
from codegen.options import RAPTOR_OBSERVATION
from tests.support.builds import CC, CXX, build_and_run, has
from tests.support.command import codegen_command
from tests.support.flying import ISAAC_LAB, STAND_INS, quadrotor_policy
from tests.support.policies import Seeded, checkpoint, raptor, raptor_shaped

MEANING = {"observation": RAPTOR_OBSERVATION, "action": "rotor_speeds", "policy_hz": 100}
X500 = replace(CRAZYFLIE, name="x500", mass=2.0, rotor_positions=6 * CRAZYFLIE.rotor_positions)
PENDULUM = Policy(Seeded().chain(3, (8, "TANH"), (1, "TANH")))
export = partial(codegen.export, allow_unflown=True)  # these weights are random


def small(observation="Position", **fields):
    return replace(quadrotor_policy(observation, Seeded().dense(3, 4)), **fields)


def names(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("missing", MEANING)
def test_it_asks_for_what_the_file_does_not_say_even_at_raptors_size(tmp_path, missing):
    given = {key: value for key, value in MEANING.items() if key != missing}
    with pytest.raises(codegen.CodegenError, match=f"give `{missing}` [^`]*$"):
        export(raptor_shaped(), tmp_path, firmware="generic", **given)
    assert not names(tmp_path)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (small("RandomForce"), {}, "no aircraft can measure"),
        (small("ParametersMass.Position"), {}, "no aircraft can measure"),
        (small("IMUAccelerometer"), {}, "no accelerometer"),
        (small("position"), {}, "unknown observation component 'position'"),
        (small("Position(3)"), {}, "unknown observation component"),
        (small("Position.ActionHistory(0)"), {}, "unknown observation component"),
        (small("AngularVelocityDelayed(999)"), {}, "steps of delay"),
        (small("Position.LinearVelocity"), {}, "6 values, but the network takes 3"),
        (small(action_meaning="torques"), {}, "does not know the action 'torques'"),
        (small(action_meaning="thrust_moments"), {}, "give `airframe`"),
        (small(action_meaning="thrust_moments(0.5, 1)"), {}, "times the weight"),
        (small(action_clip=Clip(np.zeros(4), np.ones(4))), {}, "runs from 0 to 1"),
        (small(action_clip=Clip([-1, -1, 0, -1], np.ones(4))), {}, "action 2 runs from 0 to 1"),
        (small(actor=Seeded().dense(3, 4, "SIGMOID")), {}, "runs from 0 to 1"),
        (small(action_scale=Rescale(np.full(4, 500), np.full(4, 1500))), {}, "runs from 1000 to 2000"),
        (
            small(
                action_clip=Clip(-np.ones(4), np.ones(4)), action_scale=Rescale(np.full(4, 9.0), np.zeros(4))
            ),
            {},
            "-9 to 9",
        ),
        (small(), {"policy_hz": 50}, "`policy_hz` contradicts"),
        (small(), {"policy_hz": float("nan")}, "positive number"),
        (small(), {"observation": "LinearVelocity"}, "`observation` contradicts"),
        (small(), {"action": "thrust_moments"}, "`action` contradicts"),
        (small(airframe=X500), {"airframe": CRAZYFLIE}, "`airframe` contradicts"),
        (small(), {"format": "rltools"}, "leave out"),
        (small(name="UNFINISHED at step 0: quadrotor"), {"firmware": "cmake"}, "never finished.*resume=True"),
        (PENDULUM, {}, "drives 4 rotors"),
        (small(airframe=X500), {"firmware": "crazyflie"}, "'x500', of 2 kg .* no Crazyflie"),
        (
            small(airframe=replace(CRAZYFLIE, rotor_directions=-CRAZYFLIE.rotor_directions)),
            {"firmware": "crazyflie"},
            "the other way",
        ),
        (
            small(airframe=replace(X500, rotor_positions=np.array([[1, 0], [0, 1], [-1, 0], [0, -1.0]]))),
            {"firmware": "px4"},
            "not an X",
        ),
        (small(control_hz=2000), {"firmware": "crazyflie"}, "needs 2000 Hz"),
        (small(), {"firmware": "crazyflie", "name": "log"}, "another `name`"),
        (raptor_shaped(), {"firmware": "cmake", "action": "rotor_speeds"}, "give `observation`"),
    ],
)
def test_refusals(tmp_path, policy, options, message):
    with pytest.raises(codegen.CodegenError, match=message):
        export(policy, tmp_path, **{"firmware": "generic"} | options)
    assert not names(tmp_path)


def test_a_sigmoid_that_is_scaled_to_the_flight_layers_range_is_taken(tmp_path):
    policy = small(actor=Seeded().dense(3, 4, "SIGMOID"), action_scale=Rescale(np.full(4, 2), -np.ones(4)))
    assert export(policy, tmp_path, firmware="generic").adapter.flight


@pytest.mark.parametrize("firmware", Firmware)
def test_each_export_repeats_itself_and_names_the_airframe_as_text(tmp_path, firmware):
    policy = small(airframe=replace(CRAZYFLIE, name="mine */ `x`\n#error"))
    first = {path: path.read_bytes() for path in export(policy, tmp_path, firmware=firmware).files}
    assert first == {path: path.read_bytes() for path in export(policy, tmp_path, firmware=firmware).files}
    for path in (*tmp_path.rglob("policy_flight.h"), *tmp_path.glob("README.md")):
        assert "mine %2A/ %60x%60%0A#error, 0.0306 kg" in path.read_text()


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        (raptor_shaped(), {"policy_hz": 50}),
        (raptor_shaped(), {"action": "thrust_moments", "airframe": X500}),
        (
            raptor_shaped(),
            {"observation": RAPTOR_OBSERVATION.replace("Position", "ProjectedGravity")},
        ),
        (Policy(Seeded().chain(22, (16, "TANH"), (16, "GRU"), (4, "IDENTITY"))), {}),
        (replace(raptor_shaped(), observation_clip=Clip(-np.ones(22), np.ones(22))), {}),
    ],
)
def test_only_raptors_like_get_a_tar_for_stock_px4_and_an_old_one_goes(tmp_path, policy, options):
    export(raptor_shaped(), tmp_path, firmware="px4", **MEANING)
    observations = Seeded().values(5, 1, 22)
    np.testing.assert_allclose(
        codegen.load(tmp_path / "policy.tar").run(observations), raptor_shaped().run(observations)
    )
    result = export(policy, tmp_path, firmware="px4", **MEANING | options)
    assert "policy.tar" not in names(tmp_path) and "policy.tar" in result.adapter.notes[0][1]


@pytest.mark.parametrize("file", ["policy.tar", "README.md", "src/CMakeLists.txt"])
def test_a_users_own_file_is_neither_replaced_nor_removed(tmp_path, file):
    export(raptor_shaped(), tmp_path, firmware="px4", **MEANING)
    (tmp_path / file).write_text("mine")
    with pytest.raises(codegen.CodegenError, match="not written by codegen"):
        export(raptor_shaped(), tmp_path, firmware="px4", **MEANING)
    export(PENDULUM, tmp_path)
    assert (tmp_path / file).read_text() == "mine"


def test_a_flight_layer_never_meets_another_policy(tmp_path):
    export(small(), tmp_path, firmware="generic")
    (tmp_path / "main.c").write_text((tmp_path / "policy_flight.h").read_text())
    export(PENDULUM, tmp_path)
    assert "policy_flight.h" not in names(tmp_path)
    with pytest.raises(codegen.CodegenError, match="from another export"):
        CC.run(["-c", tmp_path / "main.c"], tmp_path)


def test_the_command_says_what_it_assumed(tmp_path):
    codegen.save(Policy(Seeded().dense(12, 4)), tmp_path / "isaac.h5")
    meaning = "--observation", ISAAC_LAB, "--action", "thrust_moments", "--policy-hz", 50, "--allow-unflown"
    done = codegen_command("export", "isaac.h5", "--firmware", "crazyflie", *meaning, cwd=tmp_path)
    assert "1.9 times the weight" in done.stdout and "50 Hz" in done.stdout, done.stderr
    assert {"Makefile", "Kbuild", "app-config", "README.md", "policy_flight.h"} < set(names(tmp_path / "out"))
    done = codegen_command("export", checkpoint("gru.h5"), "--firmware", "generic", cwd=tmp_path)
    assert done.returncode == 1 and "--policy-hz" in done.stderr


@pytest.mark.parametrize("flies", [False, True])
def test_the_arduino_sketch_prints_the_policys_output(tmp_path, flies):
    export(small() if flies else PENDULUM, tmp_path, firmware="arduino")
    flags = (
        "-x",
        "c++",
        "-std=gnu++11",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{STAND_INS}",
        f"-I{tmp_path / 'src'}",
    )
    printed = float(build_and_run(CXX, tmp_path, *flags, "examples/Step/Step.ino").split()[0])
    action = (small() if flies else PENDULUM).run(np.zeros((1, 1, 3)))[0, 0, 0]
    assert printed == pytest.approx((action + 1) / 2 if flies else action, abs=1e-4)


@pytest.mark.skipif(not has("cmake", "make", "cc"), reason="needs CMake")
def test_a_cmake_project_links_two_policies(tmp_path):
    export(PENDULUM, tmp_path / "swing", name="swing", firmware="cmake", split=True)
    export(small(), tmp_path / "hover", name="hover", firmware="cmake")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\n"
        "add_subdirectory(swing)\nadd_subdirectory(hover)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app PRIVATE swing::swing hover::hover)\n"
    )
    (tmp_path / "main.c").write_text(
        '#include "swing.h"\n#include "hover_flight.h"\nstatic swing_state s; static hover_flight f;\n'
        "int main(void) { return swing_self_test(&s) || hover_flight_reset(&f, 100); }\n"
    )
    for command in ("cmake -B build", "cmake --build build", "build/app"):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)


def test_a_library_takes_a_quadrotors_policy_of_unknown_rate_and_says_what_it_left_out(tmp_path):
    result = export(raptor(), tmp_path, firmware="cmake")
    assert "policy_flight.h" not in names(tmp_path) and "`policy_hz`" in result.adapter.notes[0][1]
