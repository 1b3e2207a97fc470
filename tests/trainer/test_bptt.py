import numpy as np
import pytest

import trainer
from codegen import CodegenError
from codegen.flight.aircraft import PRESETS
from codegen.flight.disturbances import DisturbedDynamics
from codegen.flight.dynamics import Dynamics, rotations, turned
from codegen.flight.state import State
from codegen.model import Sequential
from codegen.model.terms import Situation
from trainer.environments import Quadrotor, Recipe
from trainer.environments.quadrotor.differentiable import curriculum
from trainer.models import new_learner
from trainer.nn import Network, dense, gru
from trainer.nn.unrolled import Unrolled
from trainer.runs.snapshots import restore, snapshot

X500 = PRESETS["x500"]
IN_THE_BODY = "TargetPositionBodyFrame.LinearVelocityBodyFrame.OrientationEuler.AngularVelocityWorldFrame"


def learner_for(**chosen):
    recipe = Recipe("quadrotor", X500)
    return new_learner(recipe.build(recipe.settings(chosen)))


@pytest.mark.parametrize("fast", [False, True])
def test_step_by_step_a_network_has_the_gradient_of_a_whole_sequence(fast):
    rng = np.random.default_rng(0)
    layers = [dense(rng, 5, 7, "ELU"), gru(rng, 7, 6, fast=fast), gru(rng, 6, 3), dense(rng, 3, 2, "RELU")]
    network = Network(Sequential(layers), dtype=np.float64)
    network.parameters += rng.normal(0, 0.3, len(network.parameters))
    x, dy, memory = rng.normal(size=(9, 5, 4)), rng.normal(size=(9, 2, 4)), rng.normal(size=(9, 4))
    y = network.forward(x, memory)
    dx, gradient = network.backward(dy, to_input=True), network.gradient.copy()
    network.zero_gradient()

    unrolled, left = Unrolled(network, 9, 4), np.zeros_like(memory)
    unrolled.begin(memory)
    np.testing.assert_allclose([unrolled.forward(step, x[step]) for step in range(9)], y, atol=1e-12)
    unrolled.turn(left)
    backwards = [unrolled.backward(step, dy[step]) for step in reversed(range(9))]
    unrolled.finish()
    np.testing.assert_allclose(backwards[::-1], dx, atol=1e-12)
    np.testing.assert_allclose(network.gradient, gradient, atol=1e-12)
    network.evaluate(x, memory)
    np.testing.assert_allclose(left, memory, atol=1e-12)


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"action": "thrust_rates"},
        {"action": "rotor_thrusts", "observation": IN_THE_BODY, "action_history": 5},
    ],
    ids=["default", "thrust_rates", "body frame"],
)
def test_the_gradient_through_the_flight_matches_finite_differences(chosen, monkeypatch):
    monkeypatch.setattr(curriculum, "TAKE_OFFS", 0)  # on a floor the true gradient is 0, so another stands in
    # In longer rollouts this random policy tumbles, and a yaw has no meaning upside down.
    learner = learner_for(environments=32, horizon=16, discount=0.99999, activation="tanh", **chosen)
    learner.steps, actor, rng = learner.settings.steps // 2, learner.actor, np.random.default_rng(1)
    actor.parameters += rng.normal(0, 0.05, len(actor.parameters)).astype(np.float32)
    learner.roll_out(rng)  # so that some targets jump, and the memories are not empty
    start = {name: array.copy() for name, array in snapshot(learner).items()}

    def loss(change):
        restore(learner, start, actor.device)
        actor.parameters += change
        actor.zero_gradient()
        return learner.roll_out(np.random.default_rng(2)).loss

    loss(0)
    gradient = actor.gradient.copy()
    for trainable, places in actor.matrices(np.arange(len(gradient))).items():
        for name, part in trainable.named(places).items():
            if name != "initial_hidden_state":
                way, size = np.zeros_like(gradient), np.linalg.norm(gradient[part])
                way[part] = 0.003 * gradient[part] / size
                assert (loss(way) - loss(-way)) / 0.006 == pytest.approx(size, rel=0.03), name


def test_a_rollout_shows_what_the_flight_layer_would():
    learner = learner_for(noise=0, action_history=2, environments=8)
    rollout, state, limits = learner.rollout, learner.rollout.state, learner.environment.error_limits
    rollout.begin(np.random.default_rng(0), 1)
    for most_yaw in (0.9 * limits.yaw, 3):
        state.position[:], state.quaternion[:] = (
            np.linspace(-2, 3, 24).reshape(3, 8),
            [[0.96], [0.28], [0], [0]],
        )
        state.quaternion[:] = turned(state.quaternion, 2, np.linspace(-most_yaw, most_yaw, 8))
        state.rotation[:] = rotations(state.quaternion)
        seen = rollout.observe(0)
        now = Situation(state.position, state.velocity, state.quaternion, state.rates, state.actions)
        wanted = learner.environment.interface.view(now._replace(target_acceleration=rollout.told[0]))
        np.testing.assert_allclose(seen, wanted.observation(), atol=1e-5)


def hovering(seconds, kind=DisturbedDynamics, **disturbances):
    quadrotor = Quadrotor(trainer.Settings(environments=1, randomisation=0), X500)
    state, dynamics = State(1, 1, 0, 1), kind(X500.airframe, 0.01, 1)
    drawn = quadrotor.draw_episodes(np.random.default_rng(0), 1)
    state.rise[:], state.fall[:] = drawn.rise, drawn.fall
    state.quaternion[0] = state.gains[:] = state.response[:] = 1
    state.rotors[:] = speed = np.sqrt(2.0 * 9.81 / 4 / 15.9)
    for name, value in disturbances.items():
        getattr(dynamics.disturbances, name)[..., 0] = value
    for _ in range(round(100 * seconds)):
        dynamics.advance(state, np.full((4, 1), speed, np.float32))
    return state


def test_each_disturbance_does_what_mechanics_says_and_nothing_when_off():
    np.testing.assert_array_equal(hovering(0.5).all, hovering(0.5, Dynamics).all)
    blown = hovering(1, wind=[5, 0, 0], drag=0.3).velocity[:, 0]
    np.testing.assert_allclose(blown, [5 * (1 - np.exp(-0.3)), 0, 0], atol=0.003)
    assert hovering(1, sag=0.01).velocity[2, 0] == pytest.approx(-9.81 * 0.01 / 2, rel=0.02)
    assert not hovering(1, sag=0.5, wind=[5, 0, 0], drag=0.3, floor=0).velocity.any()
    # A weight forward and to the left lowers the nose and the left side.
    tipped = hovering(0.02, centre_of_mass=[0.01, 0.02]).rates[:2, 0]
    np.testing.assert_allclose(tipped, 0.02 * 2 * 9.81 * np.array([-0.02 / 0.0217, 0.01 / 0.0213]), rtol=1e-3)


class Custom(Quadrotor):
    def reward(self, state):
        return super().reward(state) + 1


@pytest.mark.parametrize(
    ("environment", "chosen", "cause"),
    [
        (Custom, {}, "not of Custom"),
        ("quadrotor", {"reward_yaw": 2}, "would ignore `reward_yaw`"),
        ("quadrotor", {"observation": "Position.AngularVelocityDelayed(2)"}, "AngularVelocityDelayed"),
        ("pendulum", {}, "not of Pendulum"),
    ],
)
def test_what_it_cannot_differentiate_goes_to_ppo_or_is_refused(environment, chosen, cause):
    assert Recipe("quadrotor").settings({}).algorithm == "bptt"
    assert Recipe(environment).settings(chosen).algorithm == "ppo"
    with pytest.raises(CodegenError, match=cause):
        trainer.train(environment, algorithm="bptt", **chosen)


def test_a_stopped_run_resumes_to_the_same_weights():
    whole, resumed = (learner_for(environments=8, horizon=20, steps=960) for _ in range(2))
    for _ in range(3):
        whole.iterate()
    restore(resumed, snapshot(whole), whole.actor.device)
    for learner in (whole, resumed) * 3:
        learner.iterate()
    np.testing.assert_array_equal(whole.actor.parameters, resumed.actor.parameters)


def test_a_faster_policy_looks_as_far_ahead_in_seconds():
    usual, fast = (Recipe("quadrotor").settings({"control_hz": hz}) for hz in (100, 250))
    assert fast.horizon / 250 == usual.horizon / 100
    assert fast.discount**250 == pytest.approx(usual.discount**100)


def test_more_environments_do_not_mean_fewer_updates():
    usual, wide = (Recipe("quadrotor").settings(chosen) for chosen in ({}, {"environments": 640}))
    assert wide.steps / wide.environments == usual.steps / usual.environments
