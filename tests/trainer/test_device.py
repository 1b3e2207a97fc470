"""The GPU path, against a strict stand-in. These show that it is one source, not how fast it runs."""

import sys

import numpy as np
import pytest

import trainer
from codegen import CodegenError
from tests.support import strict_cupy
from tests.support.policies import raptor
from trainer.environments import Recipe
from trainer.models import new_learner

pytestmark = pytest.mark.usefixtures("brief_flights")

TINY = {"environments": 8, "critic_hidden": (8,), "batch": 32, "steps": 256, "step_limit": 10}


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", strict_cupy.module)
    return strict_cupy


@pytest.mark.parametrize(
    ("environment", "options"),
    [
        ("pendulum", {"activation": "elu", "recurrent_critic": True, "weight_decay": 0.1}),
        ("pendulum", {"algorithm": "sac", "random_steps": 64, "updates": 1}),
        ("quadrotor", {"stride": 2, "quadratic_critic": True, "least_squares": True, "clip_errors": False}),
        ("quadrotor", {"airframe": "family", "task": "track"}),
        ("quadrotor", {"init": raptor(), "critic_warmup": 0}),
    ],
)
def test_a_device_trains_saves_and_resumes_as_the_cpu_does(tmp_path, cupy, environment, options):
    wanted = trainer.train(environment, **TINY | options)
    result = trainer.train(environment, tmp_path, device="cuda", **TINY | options)
    assert cupy.downloads and (result.policy.sha256, result.score) == (wanted.policy.sha256, wanted.score)
    assert trainer.train(environment, tmp_path, resume=True).policy.sha256 == wanted.policy.sha256


@pytest.mark.parametrize("environment", ["pendulum", "quadrotor"])
def test_a_rollout_copies_nothing_to_the_host(cupy, environment):
    recipe = Recipe(environment)
    ppo = new_learner(
        recipe.build(recipe.settings(TINY | {"device": "cuda", "network": "gru", "rollout_steps": 600}))
    )
    cupy.downloads.clear()
    data = ppo.runner.collect()
    assert not cupy.downloads and np.sum(data.resets.get()) > 400


def test_without_cupy_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(CodegenError, match=r"pip install '\.\[cuda\]'"):
        trainer.train("pendulum", device="cuda")


def test_on_a_device_the_default_quadrotor_learns_by_ppo(cupy):
    assert trainer.train("quadrotor", device="cuda", steps=1, environments=4).settings.algorithm == "ppo"


def test_a_device_gets_more_aircraft_unless_the_size_of_the_run_was_chosen():
    cpu, gpu, short = (
        Recipe("quadrotor").settings({"algorithm": "ppo"} | chosen)
        for chosen in ({}, {"device": "cuda"}, {"device": "cuda", "steps": 10_000})
    )
    assert gpu.environments / cpu.environments == gpu.batch / cpu.batch == 16 and gpu.steps > cpu.steps
    assert (short.environments, short.batch) == (cpu.environments, cpu.batch)
