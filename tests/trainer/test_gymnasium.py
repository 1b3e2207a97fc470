from itertools import cycle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import trainer
from codegen import CodegenError
from trainer import Settings
from trainer.environments import Pendulum, Recipe
from trainer.models import new_learner


class Dial(gymnasium.Env):
    """Shows a pressure and its age, and pays for actions near values that follow from the pressure."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(np.float32([10, -np.inf]), np.float32([30, np.inf]))
    dt = 0.004

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([101_325 + self.np_random.uniform(-20, 20), 0])
        return self.state.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        offset = (self.state[0] - 101_325) / 20
        self.state[1] += 1
        reward = -abs(action[0] - 22 - 5 * offset) / 10 - abs(action[1] - 1.5)
        return self.state.copy(), reward, False, self.state[1] == 3, {}


def test_the_pendulum_matches_gymnasiums():
    theirs, ours = gymnasium.make("Pendulum-v1"), Pendulum(Settings(environments=1))
    ours.reset(np.ones(1, bool))
    theirs.reset(seed=0)
    for step in range(200):
        theirs.unwrapped.state = ours.state[[3, 2], 0].astype(float)
        torque = np.float32([3 * np.sin(step / 40) * np.sign(ours.state[2, 0])])
        observation, reward, *_ = theirs.step(torque)
        assert ours.step(torque[:, None]).rewards[0] == pytest.approx(reward, abs=1e-4)
        np.testing.assert_allclose(ours.observe()[:, 0], observation, atol=1e-5)


@pytest.mark.parametrize("make", [Dial, lambda: wrappers.Autoreset(Dial())])
def test_the_true_last_observation_is_kept_and_no_step_is_spent_on_a_reset(make):
    ppo = new_learner(Recipe(make).build(Settings(environments=2, rollout_steps=7)))
    data = ppo.runner.collect()
    assert data.observations[:, 1, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert data.reached[:, 1, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert data.truncated[:, 0].tolist() == [False, False, True] * 2 + [False] and not data.terminated.any()
    assert len(np.unique(data.observations[:, 0])) == 6 and (data.rewards < 0).all()


def test_a_stride_takes_no_step_past_the_end():
    data = new_learner(
        Recipe(Dial).build(Settings(environments=2, rollout_steps=4, stride=2))
    ).runner.collect()
    assert data.reached[:, 1, 0].tolist() == [2, 3, 2, 3]
    assert data.truncated[:, 0].tolist() == [False, True] * 2


def test_the_policy_takes_raw_observations_and_acts_in_the_environments_units():
    small = {"hidden": (16,), "critic_hidden": (16,), "rollout_steps": 16, "learning_rate": 0.03}
    policy = trainer.train(Dial, steps=10_000, discount=0.5, **small).policy
    actions = policy.run([[[101_315, 0], [101_335, 1], [0, 0], [1e6, 0]]])[0]
    np.testing.assert_allclose(actions[:2, 0], [19.5, 24.5], atol=0.5)
    np.testing.assert_allclose(actions[:2, 1], 1.5, atol=0.1)
    assert sorted(actions[2:, 0]) == [10, 30] and policy.control_hz == 250


class Repeating(gymnasium.Wrapper):
    def __init__(self, inner, times):
        super().__init__(inner)
        self.times = times

    def step(self, action):
        return [self.env.step(action) for _ in range(self.times())][-1]


def pendulum():
    return gymnasium.make("Pendulum-v1")


@pytest.mark.parametrize(
    ("make", "hz", "inputs"),
    [
        (lambda: Repeating(pendulum(), lambda: 4), 5, 3),
        (lambda: Repeating(wrappers.ClipAction(Repeating(pendulum(), lambda: 2)), lambda: 5), 2, 3),
        (lambda: wrappers.FrameStackObservation(pendulum(), 2, padding_type="zero"), 20, 6),
        (lambda: wrappers.DelayObservation(wrappers.NormalizeReward(pendulum()), 2), 20, 3),
        (lambda: wrappers.StickyAction(pendulum(), 0.5), 20, 3),
    ],
)
def test_behind_wrappers_the_policy_has_the_systems_rate_and_bounds(make, hz, inputs):
    policy = trainer.train(lambda: wrappers.TimeLimit(make(), 5), steps=1, environments=1).policy
    assert (policy.control_hz, policy.input_size) == (hz, inputs)
    assert np.abs(policy.run(1e6 * np.eye(inputs)[None])).max() == 2


def with_spaces(**changes):
    return type("Changed", (Dial,), changes)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("CartPole-v1", "action space is Discrete"),
        ("FrozenLake-v1", "Discrete"),
        ("Pendulun-v1", "Did you mean"),
        ("no_such_module:make", "no module"),
        ("math:make", "cannot import"),
        ("math:pi", "not a function"),
        (with_spaces(observation_space=spaces.Dict(x=Dial.observation_space)), "observation space is Dict"),
        (with_spaces(observation_space=spaces.Box(0, 255, (8, 8, 3), np.uint8)), "image"),
        (with_spaces(action_space=spaces.Box(0, 3, (1,), np.int64)), "continuous"),
        (with_spaces(reset=lambda self, seed: np.ones(2)), r"must return \(observation, info"),
        (with_spaces(step=lambda self, a: (np.ones(2), 0, False, {})), "terminated, truncated, info"),
        (with_spaces(step=lambda self, a: (1.0, 0, False, False, {})), "of size 1, but .* size 2"),
        (with_spaces(step=lambda self, a: ([0, np.nan], 0, False, False, {})), "not finite"),
        (lambda: wrappers.ClipAction(wrappers.NormalizeObservation(Dial())), "NormalizeObservation"),
        (lambda: wrappers.RescaleAction(pendulum(), np.float32(0), np.float32(1)), "values of the actions"),
        (lambda: wrappers.TransformAction(pendulum(), np.negative, None), "values of the actions"),
        (lambda: wrappers.RescaleObservation(pendulum(), np.float32(-1), np.float32(1)), "the observations"),
        (lambda: wrappers.TransformObservation(pendulum(), np.flip, None), "the observations"),
        (
            lambda: wrappers.FrameStackObservation(
                wrappers.TransformObservation(pendulum(), np.tanh, None), 2
            ),
            "the observations",
        ),
        (lambda: Repeating(pendulum(), cycle([1, 2]).__next__), "no fixed number of steps"),
        (lambda: gymnasium.make_vec("Pendulum-v1"), "one Gymnasium environment"),
        (lambda shared=Dial(): shared, "a new environment at each call"),  # noqa: B008
    ],
)
def test_what_is_not_supported_is_refused_before_any_file_is_written(tmp_path, source, message):
    with pytest.raises(CodegenError, match=message):
        trainer.train(source, tmp_path / "run")
    assert not (tmp_path / "run").exists()
