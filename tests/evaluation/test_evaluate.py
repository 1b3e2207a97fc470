"""`codegen evaluate`, against figures from RLtools' simulator and from Gymnasium's own loop."""

import json
import re
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import codegen
from codegen.cli.options import Meaning
from codegen.cli.scenarios import Trial, scenario_for
from codegen.evaluation.controllers import Library
from codegen.evaluation.recording import run_episodes
from codegen.lowering import lower
from codegen.model import Dense, Policy
from codegen.model.airframe import CRAZYFLIE
from codegen.model.training import Conditions
from tests.support.builds import CORE
from tests.support.command import codegen_command
from tests.support.policies import Seeded, raptor, with_every_layer

SWINGER = Policy(Seeded().chain(3, (8, "TANH"), (4, "GRU"), (1, "TANH")))


def evaluate(folder, policy, *options):
    codegen.save(policy, folder / "policy.h5")
    return codegen_command("evaluate", "policy.h5", *options, cwd=folder)


def test_raptor_scores_as_it_does_in_l2f_and_the_report_stands_alone(tmp_path):
    """In l2f: 96% succeed and end 0.053 m away; 10 ms of delay is fatal; standard noise jitters by 0.116."""
    done = evaluate(
        tmp_path,
        raptor(),
        "--env",
        "quadrotor",
        "--json",
        "--episodes",
        400,
        "--noise",
        0,
        "--min-success",
        0.9,
    )
    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["passed"]
    for side in (result["compiled"], result["reference"]):
        assert side["success"] == pytest.approx(0.96, abs=0.025) and side["refused"] == 0
        assert side["final_error"] == pytest.approx(0.053, abs=0.002)
    margins = result["margins"]
    assert 0 < margins["delay"]["survived"] < 0.01 and margins["lighter"]["survived"] >= 0.1
    assert 0.1 <= margins["heavier"]["survived"] < 0.47  # past that it cannot lift itself
    assert margins["noise"]["jitter"][1] == pytest.approx(0.116, abs=0.02)
    assert result["verdict"]["level"] == "limited" and "ms of delay" in result["verdict"]["reasons"][1]
    # It has no integrator: 20% heavier, it hangs far lower than the controller that has one.
    heavier = result["trials"]["20% heavier"]
    assert heavier["policy"] > 0.1 > 2 * heavier["geometric"]
    page = (tmp_path / result["report"]).read_text()
    assert page.count("<svg") == 19 and "front right" in page and "Margins" in page
    assert not re.search(r"<script|<link|src=|href=|url\(|@import|\bnan\b", page)


def test_flights_are_as_in_training_unless_an_option_says_otherwise():
    def drawn(policy, **options):
        with scenario_for(policy, Trial("quadrotor", 200, **options), Meaning(), False).episodes() as drones:
            return drones.state

    trained = replace(raptor(), conditions=Conditions("track", noise=2, delay=0.02, randomisation=1))
    foreign, own, fixed = drawn(raptor()), drawn(trained), drawn(trained, delay=0.01, randomisation=0)
    assert (foreign.noise == 1).all() and (foreign.response == 1).all() and not foreign.delay.any()
    assert (
        own.noise.max() > 2
        and np.ptp(own.delay) > 1.8
        and np.ptp(own.response[0]) > 0.2
        and own.path_peak.any()
    )
    assert (fixed.noise == 2).all() and (fixed.delay == 1).all() and (fixed.response == 1).all()


@pytest.mark.usefixtures("brief_trials")
def test_the_checkpoints_airframe_is_flown_and_a_missed_threshold_fails(tmp_path):
    overloaded = replace(raptor(), airframe=replace(CRAZYFLIE, name="<b>lead</b>", mass=0.05))
    done = evaluate(tmp_path, overloaded, "--env", "quadrotor", "--episodes", 20, "--max-error", 0.1)
    assert done.returncode == 1 and "too few episodes lasted, which misses --max-error 0.1" in done.stderr
    assert done.stdout.startswith("Do not fly")
    page = (tmp_path / "out" / "evaluation.html").read_text()
    assert "Failed" in page and "Do not fly this policy" in page and "0.05 kg" in page and "<b>" not in page


class Counted:
    """Gymnasium's pendulum from fixed starts, with episodes of different lengths."""

    count, step_limit, control_hz = 3, 50, 20

    def __init__(self):
        self.singles = [gymnasium.make("Pendulum-v1", max_episode_steps=steps) for steps in (10, 30, 99)]
        self.seen = np.array([single.reset(seed=seed)[0] for seed, single in enumerate(self.singles)])

    def reset(self, which):
        for index in np.flatnonzero(which):
            self.seen[index] = self.singles[index].reset(seed=9)[0]

    def observe(self):
        return self.seen.T

    def step(self, actions):
        seen, *outcome, _ = zip(
            *(s.step(a) for s, a in zip(self.singles, actions.T, strict=True)), strict=True
        )
        self.seen = np.array(seen)
        return map(np.array, outcome)

    def errors(self):
        return None


@pytest.mark.parametrize("side", ["compiled", "reference"])
def test_returns_and_jitter_are_those_of_a_plain_loop(side):
    library = Library(SWINGER, lower(SWINGER, CORE, "float32").program)
    episodes = run_episodes(Counted(), getattr(library, side)(3), lambda: None)
    for index, steps in enumerate((10, 30, 50)):
        single = gymnasium.make("Pendulum-v1")
        seen, total = [single.reset(seed=index)[0]], 0
        for _ in range(steps):
            actions = SWINGER.run(np.array(seen)[:, None])[:, 0]
            observation, reward, *_ = single.step(actions[-1])
            seen, total = [*seen, observation], total + reward
        assert episodes.results.returns[index] == pytest.approx(total, rel=1e-4)
        assert episodes.jitters[index] == pytest.approx(np.abs(np.diff(actions[:, 0]))[-20:].mean(), rel=1e-3)


def test_side_by_side_policies_share_no_memory():
    policy, observations = with_every_layer(), Seeded().values(6, 5, 10)
    library = Library(policy, lower(policy, CORE, "float32").program)
    for controller in (library.compiled(5), library.reference(5)):
        actions = [controller(step)[0].copy() for step in observations]
        np.testing.assert_allclose(actions, policy.run(observations), atol=2e-5)


def test_the_precision_is_really_in_the_loop(tmp_path):
    options = "--env", "Pendulum-v1", "--episodes", 2, "--json", "--precision", "int8", "--min-return", 0
    done = evaluate(tmp_path, SWINGER, *options)
    result = json.loads(done.stdout)
    compiled, reference = (result[side]["mean_return"] for side in ("compiled", "reference"))
    assert 1e-3 < abs(compiled - reference) < 100 and result["compiled"]["success"] is None
    assert done.returncode == 1 and not result["passed"] and "--min-return 0" in done.stderr


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (Policy(Dense(np.eye(4), np.zeros(4))), ["pendulum"], "maps 4 values to 4, but pendulum gives 3"),
        (replace(SWINGER, control_hz=50), ["pendulum"], "trained at 50 Hz"),
        (SWINGER, ["Pendulum-v1", "--min-success", 0.5], "has no target"),
        (SWINGER, ["pendulum", "--noise", 1], "is for the quadrotor"),
        (SWINGER, ["pendulum", "--report", "policy.h5"], "not written by codegen"),
        (Policy(Seeded().dense(22, 4)), ["quadrotor"], "give --observation"),
    ],
)
def test_refusals(tmp_path, policy, options, message):
    done = evaluate(tmp_path, policy, "--env", *options)
    assert done.returncode == 1 and message in done.stderr and not (tmp_path / "out").exists()
