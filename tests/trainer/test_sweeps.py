import os
import re
import shutil
import sys

import pytest
from distributed import LocalCluster

import codegen
import trainer
from codegen import CodegenError
from tests.support.policies import ROOT
from tests.support.tasks import Brief, Team
from trainer.runs import sweeps

FRAGILE = "tests.support.tasks:Fragile"


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_runs_are_ranked_and_failures_do_not_end_the_sweep(tmp_path):
    runs = trainer.sweep(FRAGILE, tmp_path, [2, 0, 1, 4], jobs=2, steps=3000)
    assert {run.seed for run in runs[:2]} == {0, 4} and runs[0].score.mean_return > runs[1].score.mean_return
    assert (
        re.search(r"tasks\.py:\d+: .* the rig fell over$", runs[2].error) and "process died" in runs[3].error
    )
    alone = trainer.train(FRAGILE, seed=runs[0].seed, steps=3000).policy
    swept = codegen.load(runs[0].folder / "checkpoint.h5")
    assert (swept.example.actions == alone.example.actions).all()
    with pytest.raises(CodegenError, match="already holds"):
        trainer.sweep(FRAGILE, tmp_path, [5, 4])


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_process_that_dies_disturbs_no_other_run(tmp_path, jobs):
    class Logged(Team):
        def advance(self, actions):
            (tmp_path / f"{self.settings.seed}-in-{os.getpid()}").touch()
            if self.settings.seed == 0:
                while jobs > 1 and not list(tmp_path.glob("1-in-*")):
                    pass  # until its neighbour is at work
                os._exit(9)
            return super().advance(actions)

    runs = trainer.sweep(Logged, tmp_path / "runs", [0, 1], jobs=jobs)
    assert [(run.seed, run.error) for run in runs] == [(1, ""), (0, "its process died")]
    assert len(list(tmp_path.glob("0-in-*"))) == len(list(tmp_path.glob("1-in-*"))) == 1


def test_an_environment_that_exits_ends_only_its_run(tmp_path):
    runs = trainer.sweep(lambda: sys.exit(3), tmp_path, [0, 1], jobs=1)
    assert [run.error for run in runs] == ["SystemExit(3)"] * 2


def test_a_factory_that_cannot_be_sent_is_named(tmp_path):
    with (tmp_path / "log").open("w") as log:
        (run,) = trainer.sweep(lambda settings: log and Team(settings), tmp_path, [0])
    assert "could not be sent to its process" in run.error


def test_a_sweep_resumes_wherever_a_kill_fell(tmp_path, monkeypatch):
    """A copy of the folder after each change is what a kill at that moment would have left."""
    options = {"airframe": "x500", "steps": 1, "hidden": (3,), "environments": 2, "step_limit": 3}
    run, left = tmp_path / "run", []

    def copying(change):
        def changed(*paths):
            change(*paths)
            left.append(shutil.copytree(run, tmp_path / str(len(left)) / "seed-0"))

        return changed

    trainer.train(Brief, run, **options)
    whole = {path.name: path.read_bytes() for path in (run / "checkpoint.h5", run / "airframe.toml")}
    with monkeypatch.context() as patched:
        patched.setattr(os, "replace", copying(os.replace))
        patched.setattr(os, "unlink", copying(os.unlink))
        trainer.train(Brief, run, force=True, **options)
    assert len(left) > 15
    for folder in left:
        resumed = sweeps._run(Brief, folder, 0, options | {"resume": True, "force": False})
        assert resumed.error == "" and whole == {name: (folder / name).read_bytes() for name in whole}


def test_a_resumed_sweep_trains_its_missing_seeds_as_it_did_the_others(tmp_path):
    options = {"airframe": "x500", "steps": 1, "hidden": (3,), "environments": 2}
    trainer.sweep(Brief, tmp_path, [0], jobs=1, **options)
    with pytest.raises(CodegenError, match="steps was 1, not 2"):
        trainer.sweep(Brief, tmp_path, [0, 1], jobs=1, resume=True, steps=2)
    assert all(run.score for run in trainer.sweep(Brief, tmp_path, [0, 1], jobs=1, resume=True))
    late, alone = (
        codegen.load(tmp_path / "seed-1/checkpoint.h5"),
        trainer.train(Brief, seed=1, **options).policy,
    )
    assert late.airframe.mass == 2 and (late.example.actions == alone.example.actions).all()


def test_a_cluster_of_one_thread_does_the_work_and_sends_the_folders_back(tmp_path):
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster:
        address = cluster.scheduler_address
        runs = trainer.sweep(FRAGILE, tmp_path, [0, 1], scheduler=address, jobs=1, steps=3000)
        assert cluster.scheduler.n_tasks == 2
    assert [(run.seed, bool(run.score)) for run in runs] == [(0, True), (1, False)]
    assert trainer.train(FRAGILE, tmp_path / "seed-0", resume=True).score == runs[0].score


def test_a_cluster_without_workers_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sweeps, "CLUSTER_SECONDS", 3)
    with (
        LocalCluster(n_workers=0, dashboard_address=None, host="127.0.0.1") as cluster,
        pytest.raises(CodegenError, match="has no worker"),
    ):
        trainer.sweep(FRAGILE, tmp_path, [0], scheduler=cluster.scheduler_address)
