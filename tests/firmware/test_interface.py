"""Each term and each action: the C half, the NumPy half and the trainer agree, and mean what they say."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import codegen
from codegen.flight.aircraft import PRESETS
from codegen.flight.reference import ReferenceFlight
from codegen.model import Dense
from codegen.model.actions import ACTIONS, action_named
from codegen.model.airframe import CRAZYFLIE
from codegen.model.terms import KINDS, ErrorLimits, Situation, same_observation, terms
from tests.support.builds import STRICT
from tests.support.flying import NOT_FINITE, OK, FlightLayer, floats, quadrotor_policy, vehicle
from tests.support.policies import Seeded
from trainer import Settings
from trainer.environments import Quadrotor

NAMES = [f"{kind}({', '.join('32'[: len(rest) - 1])})".removesuffix("()") for kind, rest in KINDS.items()]
ADJUSTED = ["-Position*2.5+(0, 0, 1)", "ActionHistoryOldestFirst(2)*(1, -1, 2, 0.5)", "-User(2)"]
LIMITS = ErrorLimits(0.8, 1.1, 0.6)


def seeing(observation):
    size = sum(term.size for term in terms(observation, 99))
    return replace(quadrotor_policy(observation, Seeded().dense(size, 4, "TANH")), error_limits=LIMITS)


@cache
def layer_of(observation):
    return FlightLayer(seeing(observation), flags=["-O1", *STRICT])


def quaternion(rotation):
    return rotation.as_quat(scalar_first=True)


@given(st.integers(0, 2**16), st.floats(-20, 20))
def test_the_two_halves_of_every_term_agree(seed, yaw):
    layer, rng = layer_of(".".join(NAMES + ADJUSTED)), np.random.default_rng(seed)
    reference, heading = (
        ReferenceFlight(layer.flight, layer.flight.policy.network.stepper(), 1),
        Rotation.from_euler("z", yaw),
    )
    layer.reset(100)
    for _ in range(5):
        position, velocity, rates, goal, goal_velocity, push = rng.normal(scale=0.6, size=(6, 3))
        attitude, user = Rotation.from_euler("ZYX", rng.uniform(-1, 1, 3) * [3, 1, 1]), rng.normal(size=5)
        layer.user(user)
        world = heading.apply([position + goal, velocity + goal_velocity, goal, goal_velocity, push])
        state = vehicle(*world[:2], quaternion(heading * attitude), rates)
        assert layer.step(state, floats(*world[2:4], yaw, world[4]))[0] == OK
        parts = (
            position,
            velocity,
            quaternion(attitude),
            rates,
            rates,
            rates,
            rates,
            goal_velocity,
            push,
            user,
        )
        reference.step(Situation(*(part[:, None] for part in parts)))
        np.testing.assert_allclose(layer.observation, reference.observation[:, 0], atol=2e-4)


def test_the_trainer_shows_a_policy_what_its_flight_layer_will():
    class Gates(Quadrotor):
        error_limits = LIMITS

        def user(self, state):
            return state.rates[::-1]

    observation = ".".join(name for name in NAMES if not name.startswith(("LinearVelocityDel", "Traj")))
    layer = layer_of(observation)
    drones = Gates(Settings(environments=24, noise=0, task="track", observation=observation))
    drones.reset_all()
    state = drones.state
    state.actions[:] = 0
    for index, wanted in enumerate(drones.observe().T):
        parts = state.position, state.velocity, state.quaternion, state.rates
        push = state.path_peak[:, index] * np.sin(state.path_phase[:, index])
        layer.reset(100)
        layer.user(state.rates[::-1, index])
        layer.step(floats(*(part[:, index] for part in parts)), floats(np.zeros(7), push))
        np.testing.assert_allclose(layer.observation, wanted, atol=1e-4)


def test_the_terms_of_other_simulators_mean_what_they_say():
    layer = layer_of(
        "-Position*2+(0,0,1).OrientationEuler.OrientationTwoRows.AngularVelocityWorldFrame"
        ".TargetAcceleration.User(1).User(2)*0.5.ActionHistoryOldestFirst(3)"
    )
    attitude, rates = Rotation.from_euler("xyz", [1.2, -0.7, 0.1]), [1, 2, 3]  # PyBullet's roll, pitch, yaw
    layer.reset(100)
    layer.limit(yaw=3)
    layer.user([5, 6, 7])
    state, target = (
        vehicle((0.1, 0.2, 0.3), orientation=quaternion(attitude), rates=rates),
        floats(np.zeros(7), 4, 3, 2),
    )
    actions = [2 * layer.step(state, target)[1] - 1 for _ in range(3)]
    expected = [-0.2, -0.4, 0.4, 1.2, -0.7, 0.1, *attitude.as_matrix()[:2].ravel(), *attitude.apply(rates)]
    expected += [4, 3, 2, 5, 3, 3.5, 0, 0, 0, 0, *actions[0], *actions[1]]
    np.testing.assert_allclose(layer.observation, expected, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e12])
def test_a_bad_value_of_the_firmwares_own_is_a_bad_status_under_fast_math(value):
    layer = FlightLayer(seeing("TargetAcceleration.User(2)"), flags=["-O2", "-ffast-math"])
    layer.reset(100)
    assert layer.step(vehicle(), floats(np.zeros(9), value))[0] == NOT_FINITE
    layer.user([0, value])
    assert layer.step(vehicle())[0] == NOT_FINITE
    layer.user([0, 1])
    assert layer.step(vehicle())[0] == OK


@cache
def passing(action, airframe="crazyflie"):
    """Its action is the firmware's own four values."""
    policy = quadrotor_policy("User(4)", Dense(np.eye(4), np.zeros(4)))
    return FlightLayer(replace(policy, action_meaning=action), flags=["-O1", *STRICT], airframe=airframe)


def outputs(layer, actions):
    layer.reset(100)
    layer.user(actions)
    return layer.step(vehicle())[1]


ORDERED = ["rotor_speeds(0.3)[BL,FR,BR,FL]", "rotor_thrusts(0.1)[FR,BL,FL,BR]"]


@pytest.mark.parametrize("meaning", [*ACTIONS, *ORDERED])
def test_the_two_halves_of_every_action_agree(meaning):
    layer = passing(meaning)
    action, rng = layer.flight.action, np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (4, 200)) * rng.choice([0.05, 1], (4, 200))
    wanted = (
        action.command(actions)
        if action.commands_rates
        else action.rotor_speeds(actions, layer.flight.rotors, None, None)
    )
    np.testing.assert_allclose([outputs(layer, each) for each in actions.T], wanted.T, atol=2e-4)
    assert action_named(str(action)) == action


def test_the_actions_mean_what_they_say():
    actions = np.array([0.5, -0.25, 0, 3])
    np.testing.assert_allclose(outputs(passing("thrust_rates"), actions), [1.5 * 9.81, -1.5, 0, 3], rtol=1e-6)
    thrusts = np.polyval(CRAZYFLIE.thrust_curve[::-1], outputs(passing(ORDERED[1]), actions))
    np.testing.assert_allclose(thrusts, [0.075, 0.1, 0.0375, 0.05], rtol=1e-4)
    np.testing.assert_allclose(
        15.9 * outputs(passing("rotor_thrusts", "x500"), actions) ** 2,
        15.9 * np.array([0.75, 0.375, 0.5, 1]),
        rtol=1e-4,
    )
    hover = np.sqrt(PRESETS["x500"].airframe.mass * 9.81 / 4 / 15.9)
    speeds = outputs(passing("rotor_speeds(0.05)", "x500"), actions)
    np.testing.assert_allclose(speeds, hover * (1 + 0.05 * actions.clip(max=1)), rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "thrust_rates(2)",
        "thrust_rates(2,6,0,3)",
        "thrust_rates[FR,BR,BL,FL]",
        "rotor_speeds[FR,FR,BL,FL]",
        "rotor_speeds(2)",
    ],
)
def test_senseless_actions_are_refused(text):
    with pytest.raises(codegen.CodegenError, match=r"does not know|must be"):
        action_named(text)


@pytest.mark.parametrize(
    "text", ["Position*(1,2)", "ActionHistory(2)+1", "User(0)", "Position*", "Position*nan"]
)
def test_senseless_terms_are_unknown(text):
    assert not any(term.quantity for term in terms(text, 9))


def test_spellings_of_one_observation_are_the_same():
    assert same_observation("-Position.AngularVelocityDelayed(0)", "Position*-1.0.AngularVelocity", 9)
    assert not same_observation("-Position", "Position", 9)


def test_the_checkpoint_keeps_its_error_limits(tmp_path):
    codegen.save(seeing("Position"), tmp_path / "policy.h5")
    assert codegen.load(tmp_path / "policy.h5").error_limits == LIMITS


def test_a_subclass_that_changes_observing_or_acting_does_not_inherit_their_meaning():
    class Negated(Quadrotor):
        def observe(self):
            return -super().observe()

    class Reversed(Quadrotor):
        def advance(self, actions):
            return super().advance(actions[::-1])

    class Counted(Quadrotor):
        keeps_meaning, steps = True, 0

        def advance(self, actions):
            self.steps += 1
            return super().advance(actions)

    negated, reversed_, counted = (kind(Settings()) for kind in (Negated, Reversed, Counted))
    assert (negated.observation_string, negated.action_meaning) == ("", "rotor_speeds")
    assert reversed_.observation_string and reversed_.action_meaning == "the action of Reversed"
    assert counted.observation_string and counted.action_meaning == "rotor_speeds"
    assert not negated.symmetries and reversed_.equilibrium is None
