"""Each kind of learner really learns. What is judged is the compiled header."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codegen
import trainer
from bench.training.compiled import flying
from bench.training.pendulums import gymnasium_return
from bench.training.race import SETTINGS, hovers
from codegen import CodegenError
from codegen.model import Clip, Policy, Rescale, SampleAndSquash, Sequential, TD3Sampling
from codegen.model.airframe import CRAZYFLIE
from tests.support.policies import ROOT, Seeded, raptor
from tests.support.tasks import Recall, Team
from trainer.environments import Quadrotor
from trainer.environments.quadrotor import Aircraft

REORDERED = "Position.LinearVelocity.OrientationRotationMatrix.AngularVelocity.ActionHistory(1)"


@pytest.mark.parametrize("options", [{"seed": 0}, {"seed": 1}, {"algorithm": "sac"}])
def test_the_default_pendulum_passes_in_gymnasium(options):
    assert gymnasium_return(trainer.train("pendulum", **options).policy) >= -200


def test_strides_and_a_quadratic_critic_learn_to_hover_from_few_steps():
    policy = trainer.train("quadrotor", **SETTINGS["hover_ppo"]["ours"] | {"learning_rate": 0.008}).policy
    assert hovers(lambda observations: policy.run(observations.T[None])[0].T.astype(np.float32))


@pytest.mark.parametrize("recurrent_critic", [False, True])
def test_memory_is_learnt_and_needed(recurrent_critic):
    policy = trainer.train(Recall, network="gru", recurrent_critic=recurrent_critic).policy
    episodes = [[[secret * (age == 0), age] for secret in (-1, 1)] for age in range(5)]
    np.testing.assert_allclose(policy.run(episodes)[-1, :, 0], [-1, 1], atol=0.1)
    assert abs(trainer.train(Recall, steps=10_000).score.mean_return) < 0.25


def test_a_student_learns_to_remember_what_its_teacher_is_told():
    options = {"algorithm": "distill", "network": "gru", "teacher_hidden": (8,), "teacher_share": 0.1}
    assert trainer.train(Recall, steps=200_000, **options).score.mean_return > 0.9


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_agents_learn_to_cooperate_through_one_network(algorithm):
    result = trainer.train(Team, algorithm=algorithm)
    assert result.policy.actor.agents == 3 and result.score.mean_return > 0.8
    np.testing.assert_allclose(result.policy.run([[[1, -1, 1]]])[0, 0], [1, -1, 1], atol=0.2)


def fly(start, count, airframe=CRAZYFLIE, *, stressed=False):
    """A compiled header in the dynamics that test_quadrotor.py holds to l2f's.

    `stressed` adds the standard noise and 10 ms of delay, and makes each aircraft 10% light or heavy.
    """
    chosen = trainer.Settings(
        environments=count, seed=10**6, noise=float(stressed), delay=0.01 * stressed, randomisation=0
    )
    drones, act = Quadrotor(replace(chosen, clip_errors=False), Aircraft(airframe)), start(count)
    drones.reset_all()
    drones.impose(**{"mass": np.resize([0.9, 1.1], count), "delay": 0.01, "noise": 1} if stressed else {})
    failed, actions = np.zeros(count, bool), []
    with np.errstate(all="ignore"):
        for _ in range(500):
            actions.append(act(drones.observe().T).T.clip(-1, 1))
            failed |= drones.step(actions[-1]).terminated
        errors = np.nan_to_num(drones.errors(), nan=np.inf)
    return SimpleNamespace(
        success=((errors < 0.2) & ~failed).mean(),
        near=(errors < 0.2).mean(),
        final_error=np.median(errors),
        jitter=np.abs(np.diff(actions[-101:], axis=0)).mean(),
    )


def meets_the_hardware_targets(policy, airframe=CRAZYFLIE):
    start = flying(policy)
    calm, stressed = fly(start, 256, airframe), fly(start, 128, airframe, stressed=True)
    assert calm.success >= 0.955 and calm.final_error <= 0.04
    assert stressed.near >= 0.9 and stressed.jitter <= 0.06


def test_a_quarter_of_the_default_run_learns_the_airframe_that_it_is_given():
    policy = trainer.train("quadrotor", airframe="racer", steps=600_000).policy
    meets_the_hardware_targets(policy, policy.airframe)
    assert fly(flying(policy), 64).near < 0.8


def test_the_example_meets_the_hardware_targets_and_raptor_does_not():
    meets_the_hardware_targets(codegen.load(ROOT / "examples" / "hover.h5"))
    meets_the_hardware_targets(codegen.load(ROOT / "tests" / "data" / "hover_ppo.h5"))
    assert fly(flying(raptor()), 64, stressed=True).near < 0.2


def test_the_raptor_network_is_the_three_layers_that_px4_loads(tmp_path):
    policy = trainer.train("quadrotor", network="raptor", steps=5000).policy
    shapes = [(str(layer), layer.input_size, layer.output_size) for layer in policy.actor.layers]
    assert shapes == [("dense relu", 22, 16), ("gru", 16, 16), ("dense identity", 16, 4)]
    written = codegen.export(policy, tmp_path, firmware="px4", allow_unflown=True).files
    stock = codegen.load(next(path for path in written if path.name == "policy.tar"))
    observations = policy.example.observations
    np.testing.assert_allclose(stock.run(observations).clip(-1, 1), policy.example.actions, atol=1e-5)


@st.composite
def pendulum_policies(draw):
    seeded, head = Seeded(draw(st.integers(0, 9))), draw(st.sampled_from(["plain", "scaled", "sac", "td3"]))
    body = [seeded.standardize(3), seeded.dense(3, 5, "TANH"), seeded.gru(5, 4)]
    ends = {"sac": [seeded.dense(4, 2), SampleAndSquash(1)], "td3": [seeded.dense(4, 1), TD3Sampling(1)]}
    actor = Sequential([*body, *ends.get(head, [seeded.dense(4, 1)])])
    if head == "plain":
        return Policy(actor, action_clip=Clip(np.array([-2]), np.array([2])))
    return Policy(actor, action_scale=Rescale(np.array([0.5 if head == "scaled" else 2]), np.zeros(1)))


@settings(max_examples=12)
@given(pendulum_policies())
def test_fine_tuning_starts_from_the_policys_own_actions(policy):
    started = trainer.train("pendulum", init=policy, steps=1).policy  # the critic alone learns at first
    observations = np.random.default_rng(0).normal(size=(5, 9, 3))
    np.testing.assert_allclose(started.run(observations), policy.run(observations).clip(-2, 2), atol=1e-5)


def test_fine_tuning_moves_raptor_a_little_and_keeps_its_shape():
    policy = trainer.train("quadrotor", init=raptor(), steps=100_000, critic_warmup=8).policy
    assert [str(layer) for layer in policy.actor.layers] == [str(layer) for layer in raptor().actor.layers]
    assert 0 < np.abs(policy.actor.layers[0].weights - raptor().actor.layers[0].weights).max() < 0.05
    assert fly(flying(policy), 64).near > 0.85


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {},
            {"observation": REORDERED},
            "observation is",
        ),
        ({"control_hz": 50}, {"control_hz": 100}, "trained at 50 Hz"),
        ({"action_meaning": "thrust_moments"}, {"action": "rotor_speeds"}, "action is"),
        ({"action_clip": Clip(np.zeros(4), np.ones(4))}, {}, "other bounds"),
        ({"meta": ""}, {}, "give `observation`"),
    ],
)
def test_fine_tuning_refuses_a_policy_whose_numbers_mean_something_else(changes, options, message):
    with pytest.raises(CodegenError, match=message):
        trainer.train("quadrotor", init=replace(raptor(), example=None, **changes), **options)
