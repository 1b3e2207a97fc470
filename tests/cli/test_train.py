import os
import pty
import signal
import subprocess
import sys

import pytest

import codegen
import trainer
from codegen.model.training import Conditions
from tests.support.command import codegen_command, in_this_process
from tests.support.policies import ROOT

FACTORY = """
import gymnasium

def make():
    return gymnasium.wrappers.ClipAction(gymnasium.make("Pendulum-v1"))
"""


def test_options_go_over_a_settings_file_and_a_factory_is_found_in_this_folder(tmp_path):
    (tmp_path / "mine.py").write_text(FACTORY)
    (tmp_path / "réglages 1.toml").write_text("\ufeffsteps = 64\r\nhidden = [5]\r\nenvironments = 2\r\n")
    options = "--settings", "réglages 1.toml", "--hidden", "7,3", "--rollout-steps", "1e1"
    done = codegen_command("train", "mine:make", *options, cwd=tmp_path)
    assert done.returncode == 0 and "out/mine-make-seed0/checkpoint.h5" in done.stdout
    assert "step 64 of 64: " in done.stderr and "steps/s" in done.stderr and "\x1b" not in done.stderr
    policy = codegen.load(tmp_path / "out" / "mine-make-seed0" / "checkpoint.h5")
    assert [leaf.output_size for leaf, _ in policy.actor.leaves()] == [3, 7, 3, 1]
    assert (policy.action_scale.scale[0], policy.action_scale.offset[0], policy.control_hz) == (2, 0, 20)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            ["quadrotor", "--settings", "bad.toml"],
            1,
            "bad.toml: unknown setting 'lerning_rate'; did you mean",
        ),
        (["quadrotor", "--airframe", "grams.toml"], 1, "looks like grams"),
        (["quadrotor", "--airframe", "x5000"], 1, "the presets are"),
        (["pendulum", "--resume"], 1, "no run to resume"),
        (["pendulum", "--out", "bad.toml"], 1, "cannot start a run"),
        (["pendulum", "--seeds", "5-2"], 2, "such as 0-15"),
    ],
)
def test_mistakes_get_one_message_and_leave_nothing(tmp_path, arguments, status, message):
    (tmp_path / "bad.toml").write_text("lerning_rate = 0.1")
    (tmp_path / "grams.toml").write_text("mass = 750\narm_length = 0.11\nmax_thrust = 9")
    done = codegen_command("train", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr
    assert "Traceback" not in done.stderr and len(list(tmp_path.iterdir())) == 2


def test_it_says_what_it_assumed_and_warns_of_a_policy_that_fails(tmp_path):
    airframe = ROOT / "examples" / "airframe.toml"
    done = codegen_command("train", "quadrotor", "--airframe", airframe, "--steps", 1, "--out", tmp_path)
    assert all(text in done.stdout for text in ("seven-inch: 1.1 kg", "Assumed", "inertia", "Do not fly"))
    assert "0 to 20 ms of delay" in done.stdout and "leave out --steps" in done.stdout


@pytest.mark.usefixtures("brief_trials")
def test_a_failed_runs_warning_and_conditions_travel_with_its_checkpoint(tmp_path, capsys):
    result = trainer.train("quadrotor", tmp_path, steps=1, noise=0.5, delay=0.02)
    checkpoint = tmp_path / "checkpoint.h5"
    policy = codegen.load(checkpoint)
    assert (policy.score, policy.conditions) == (result.score, Conditions("hover", 0.5, 0.02, 1))
    evaluating = "--env", "quadrotor", "--episodes", 8, "--report", tmp_path / "report.html"
    for command, *options in [("inspect",), ("evaluate", *evaluating)]:
        in_this_process(command, checkpoint, *options)
        assert f"Do not fly it    {result.score.flaw}" in capsys.readouterr().out


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_a_checkpoint_and_resumes_to_the_same_bytes(tmp_path, stop):
    arguments = ["train", "pendulum", "--steps", "70000", "--out"]
    assert codegen_command(*arguments, tmp_path / "whole").returncode == 0
    command = [sys.executable, "-m", "codegen", *arguments, tmp_path / "cut"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_interrupts) as running:
        running.stderr.readline()
        running.send_signal(stop)
        said = running.stderr.read()
    assert (running.returncode, "--resume" in said) == ((130, True) if stop == signal.SIGINT else (-9, False))
    assert "UNFINISHED" in codegen.load(tmp_path / "cut" / "checkpoint.h5").name
    assert codegen_command("train", "pendulum", "--resume", "--out", tmp_path / "cut").returncode == 0
    assert len({(tmp_path / run / "checkpoint.h5").read_bytes() for run in ("whole", "cut")}) == 1


def hear_interrupts():
    """A test run in the background ignores them, and its children would too."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_terminal_gets_a_live_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "codegen", "train", "pendulum", "--steps", "9000", "--out", tmp_path]
    subprocess.run(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "\x1b[" in shown and "steps/s" in shown and "step 9" not in shown


def test_a_sweep_names_its_best_run(tmp_path):
    done = codegen_command(
        "train", "pendulum", "--seeds", "0-1,7", "--jobs", 1, "--steps", 4000, cwd=tmp_path
    )
    *ranked, best, _ = (line.split() for line in done.stdout.splitlines())
    assert sorted(row[1] for row in ranked) == ["0", "1", "7"]
    scores = [(float(row[4].strip("%")), float(row[3].strip(","))) for row in ranked]
    assert scores == sorted(scores, reverse=True)
    assert best == ["Best", f"out/pendulum/seed-{ranked[0][1]}/checkpoint.h5"]
