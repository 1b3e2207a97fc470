import csv
import errno
import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import codegen
import trainer
from codegen import CodegenError
from codegen.flight.aircraft_files import aircraft_toml, load_aircraft
from tests.support.policies import ROOT, raptor
from tests.support.tasks import Brief, Fragile, Recall
from trainer.environments import Quadrotor
from trainer.models import new_learner
from trainer.runs import training
from trainer.runs.migrations import migrated, migrated_settings
from trainer.settings import read_settings

pytestmark = pytest.mark.usefixtures("brief_flights")

TINY = {"environments": 8, "hidden": (8,), "critic_hidden": (8,), "batch": 32, "steps": 640}
PPO = TINY | {"rollout_steps": 16, "epochs": 1}
RUNS = {
    "pendulum": ("pendulum", PPO),
    "sac": ("pendulum", TINY | {"algorithm": "sac", "random_steps": 64, "replay_size": 200, "lookahead": 3}),
    "gymnasium": ("Pendulum-v1", PPO | {"step_limit": 20}),
    "strided": (
        "Pendulum-v1",
        PPO | {"step_limit": 9, "rollout_steps": 4, "stride": 2, "quadratic_critic": True},
    ),
    "recurrent": (Recall, PPO | {"network": "gru", "recurrent_critic": True}),
    "quadrotor": ("quadrotor", PPO | {"airframe": "x500", "task": "track"}),
    "distilled": ("quadrotor", PPO | {"airframe": "family", "environments": 2, "teacher_share": 0.2}),
    "fine-tuned": ("quadrotor", PPO | {"init": raptor(), "critic_warmup": 1}),
}


def stop_at(steps):
    def report(settings, row):
        if row["steps"] >= steps:
            raise KeyboardInterrupt

    return report


def without_times(metrics):
    return np.array([[value for name, value in row.items() if name != "seconds"] for row in metrics])


@pytest.fixture
def saving_always(monkeypatch):
    monkeypatch.setattr(training, "SAVE_SECONDS", 0)
    monkeypatch.setattr(training, "WORK_PER_SAVE", 0)


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_ends_bit_for_bit_as_an_unbroken_one(tmp_path, name, saving_always):
    environment, options = RUNS[name]
    whole = trainer.train(environment, **options)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(environment, tmp_path / "run", report=stop_at(500), **options)
    assert codegen.load(tmp_path / "run" / "checkpoint.h5").name.startswith("UNFINISHED at step")
    reported = []
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    resumed = trainer.train(environment, moved, resume=True, report=lambda _, row: reported.append(row))
    assert reported[0]["steps"] == 512
    assert trainer.train(environment, moved, resume=True, **options).score == whole.score
    assert (resumed.policy.sha256, resumed.score) == (whole.policy.sha256, whole.score)
    np.testing.assert_array_equal(without_times(resumed.metrics), without_times(whole.metrics))


def test_another_seed_gives_another_policy():
    assert len({trainer.train("pendulum", seed=seed, **PPO).policy.sha256 for seed in (1, 1, 2)}) == 2


def test_the_run_folder_holds_the_checkpoint_settings_metrics_and_a_curve(tmp_path):
    result = trainer.train(
        "quadrotor", tmp_path, airframe="racer", action_history=3, **PPO | {"step_limit": 9}
    )
    policy = codegen.load(tmp_path / "checkpoint.h5")
    assert (policy.input_size, policy.control_hz, policy.action_meaning) == (30, 100, "rotor_speeds")
    assert policy.bounded and policy.airframe.mass == 0.7 and "ActionHistory(3)" in policy.meta
    assert trainer.Settings(**read_settings(tmp_path / "settings.toml")) == result.settings
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [int(row["steps"]) for row in rows] == [128, 256, 384, 512, 640]
    line = ElementTree.parse(tmp_path / "learning_curve.svg").find("{*}polyline")
    assert len(line.get("points").split()) == 5


def test_an_earlier_run_is_replaced_only_on_request(tmp_path):
    trainer.train("quadrotor", tmp_path, airframe="x500", **PPO)
    (tmp_path / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for environment, options, message in [
        ("quadrotor", PPO, "already holds"),
        ("quadrotor", {"resume": True, "seed": 5}, "seed was 0, not 5"),
        ("quadrotor", {"resume": True, "airframe": "racer"}, "airframe was another"),
        ("quadrotor", {"resume": True, "init": raptor()}, "first policy was another"),
        ("quadrotor", {"force": True, "observation": "Luck"}, "cannot observe"),
        ("pendulum", {"resume": True}, "environment was quadrotor"),
    ]:
        with pytest.raises(CodegenError, match=message):
            trainer.train(environment, tmp_path, **options)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    trainer.train("pendulum", tmp_path, force=True, **PPO)
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "airframe.toml").exists()


@pytest.mark.parametrize("name", ["checkpoint.h5", "airframe.toml", "settings.toml"])
def test_force_replaces_a_run_but_no_file_of_the_users(tmp_path, name):
    (tmp_path / name).write_text("mass = 1")
    with pytest.raises(CodegenError, match=f"holds {name}, but no run"):
        trainer.train("pendulum", tmp_path, force=True, **PPO)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mass = 1"]


def test_force_replaces_a_run_whose_state_was_deleted(tmp_path):
    trainer.train("pendulum", tmp_path, **PPO)
    (tmp_path / "state.npz").unlink()
    trainer.train("pendulum", tmp_path, force=True, seed=1, **PPO)
    assert codegen.load(tmp_path / "checkpoint.h5").name.endswith("seed 1")


def test_resuming_compares_what_is_meant_and_not_its_spelling(tmp_path):
    run, small = tmp_path / "run", PPO | {"step_limit": 0, "steps": 1}
    trainer.train(Brief, run, **small)
    copy, surer = tmp_path / "copy.toml", tmp_path / "surer.toml"
    copy.write_text(aircraft_toml(load_aircraft("crazyflie")).replace("crazyflie", "mine"))
    surer.write_text(copy.read_text().replace("uncertainty.mass = 0.12", "uncertainty.mass = 0.01"))
    bare = "Position.OrientationRotationMatrix.LinearVelocity.AngularVelocity"
    for same in [
        {"airframe": "crazyflie", "action_history": 1, "activation": "RELU", "step_limit": 20},
        {"airframe": copy, "observation": f"{bare}.ActionHistory(7)", "action_history": 1},
    ]:
        resumed = trainer.train("tests.support.tasks:Brief", run, resume=True, **same)
        assert (resumed.policy.airframe.name, resumed.settings.action_history) == ("crazyflie", -1)
    for other in [
        {"airframe": "family"},
        {"airframe": surer},
        {"action_history": 2},
        {"observation": bare},
        {"activation": "tanh"},
        {"step_limit": 499},
    ]:
        with pytest.raises(CodegenError, match=f"the {next(iter(other))} was"):
            trainer.train(Brief, run, resume=True, **other)
    with pytest.raises(CodegenError, match="environment was Brief, not quadrotor"):
        trainer.train("quadrotor", run, resume=True)


def test_a_run_that_cannot_save_at_all_does_not_block_the_next(tmp_path, monkeypatch):
    def full_disk(descriptor):
        if sum(path.stat().st_size for path in tmp_path.iterdir()) > 20_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched, pytest.raises(CodegenError, match="No space"):
        patched.setattr(os, "fsync", full_disk)
        trainer.train("pendulum", tmp_path, **PPO)
    assert not list(tmp_path.iterdir())


def test_a_missing_or_damaged_state_is_named(tmp_path):
    with pytest.raises(CodegenError, match="no run to resume"):
        trainer.train("pendulum", tmp_path, resume=True)
    trainer.train("pendulum", tmp_path, **PPO)
    state = tmp_path / "state.npz"
    state.write_bytes(state.read_bytes()[:-200])
    with pytest.raises(CodegenError, match=r"state\.npz: it is damaged"):
        trainer.train("pendulum", tmp_path, resume=True)


@pytest.mark.parametrize(
    ("environment", "options", "cause"),
    [(Fragile, {"seed": 3}, "reward"), ("pendulum", {"learning_rate": 1e4}, "lower the learning rate")],
)
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, environment, options, cause):
    seen = [{"steps": 0}]
    with pytest.raises(CodegenError, match=f"diverged.*{cause}"):
        trainer.train(environment, tmp_path, report=lambda _, row: seen.append(row), **options)
    assert codegen.load(tmp_path / "checkpoint.h5").name.startswith(
        f"UNFINISHED at step {seen[-1]['steps']}:"
    )


@pytest.mark.parametrize(
    "stored", sorted(ROOT.glob("tests/trainer/runs_*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_runs_that_earlier_versions_stored_still_resume(tmp_path, stored):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    environment = RUNS[stored.name][0]
    ended = trainer.train(environment, tmp_path, resume=True)
    wanted = codegen.load(tmp_path / "finished.h5")
    assert [row["steps"] for row in ended.metrics][-1] == 640
    np.testing.assert_allclose(
        ended.policy.run(wanted.example.observations), wanted.example.actions, atol=1e-3
    )
    assert trainer.train(environment, tmp_path, resume=True).policy.sha256 == ended.policy.sha256


def test_a_stored_run_does_not_take_a_later_preset():
    assert migrated_settings({"algorithm": "ppo"}, 3) == {
        "algorithm": "ppo",
        "critic_delay": 0,
        "advantage_memory": 1,
    }
    assert migrated_settings({"algorithm": "ppo", "learn_std": False, "entropy": 0.1}, 3)["learn_std"]
    assert migrated_settings({"algorithm": "sac"}, 3) == {"algorithm": "sac"}


def test_the_migration_names_each_row_of_a_version_1_quadrotor():
    stored = dict(np.load(ROOT / "tests" / "trainer" / "runs_1" / "quadrotor" / "state.npz"))
    arrays = migrated(stored, 1, new_learner(Quadrotor(trainer.Settings(environments=8, delay=0.015))))
    state = {path.rpartition("state.")[2]: rows for path, rows in arrays.items()}
    np.testing.assert_allclose((state["quaternion"] ** 2).sum(0), 1, atol=1e-5)
    np.testing.assert_allclose((state["rotation"] ** 2).sum(0), 3, atol=1e-4)
    np.testing.assert_allclose(state["delay_weights"].sum(0), 1, atol=1e-6)
    np.testing.assert_allclose(np.exp(state["traits"][:4]), state["response"], rtol=1e-5)
    np.testing.assert_array_equal(state["path_turn"], state["all"][-3:])


def test_a_run_resumes_in_a_simulator_that_has_grown(tmp_path):
    trainer.train("quadrotor", tmp_path, **PPO)
    stored = dict(np.load(tmp_path / "state.npz"))
    del stored["runner.episodes.environment.state.wind"]
    np.savez(tmp_path / "state.npz", **stored)
    assert trainer.train("quadrotor", tmp_path, resume=True).metrics[-1]["steps"] == 640
    del stored["networks.0.parameters"]
    np.savez(tmp_path / "state.npz", **stored)
    with pytest.raises(CodegenError, match=r"lacks networks\.0\.parameters"):
        trainer.train("quadrotor", tmp_path, resume=True)


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"learning_rat": 1}, "did you mean learning_rate"),
        ({"steps": "many"}, "whole number"),
        ({"steps": 1.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"discount": 1}, "from 0 to 0.99999"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"hidden": []}, "list of 1 to 16"),
        ({"activation": "swish"}, "unknown activation"),
        ({"noise": 2}, "setting of quadrotor"),
        ({"updates": 2}, "setting of sac"),
        ({"airframe": "x500"}, "only a quadrotor"),
        ({"algorithm": "sac", "network": "gru"}, "feed-forward"),
        ({"init": raptor()}, "maps 22 values to 4"),
        ({"environments": 2**20, "rollout_steps": 2**16}, "over the limit"),
    ],
)
def test_bad_settings_are_named(chosen, message):
    with pytest.raises(CodegenError, match=message):
        trainer.train("pendulum", **chosen)
