"""The flight layer: what it feeds the network, what it refuses, and that RAPTOR flies on it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import codegen
from codegen.model import Dense, Policy
from codegen.model.airframe import CRAZYFLIE
from codegen.toolchain.bench import count_cycles
from codegen.toolchain.building import compiled
from tests.support.builds import CC, CORE, CORE_CC, CXX, HOST_COMPILERS, STRICT
from tests.support.flying import (
    BAD_LIMITS,
    BAD_LOOP_RATE,
    BAD_ORIENTATION,
    FLYING_PRECISIONS,
    ISAAC_LAB,
    NOT_FINITE,
    OK,
    OUT_OF_ENVELOPE,
    FlightLayer,
    Simulator,
    floats,
    quadrotor_policy,
    raptor_layer,
    turned,
    vehicle,
)
from tests.support.policies import Seeded, raptor

SIZES = {
    "TrajectoryTrackingPosition": 3,
    "OrientationRotationMatrix": 9,
    "LinearVelocity": 3,
    "AngularVelocity": 3,
    "OrientationQuaternion": 4,
    "OrientationWorldZ": 3,
    "Magnetometer": 2,
    "LinearVelocityBodyFrame": 3,
    "TargetPositionBodyFrame": 3,
    "ProjectedGravity": 3,
    "TrajectoryTrackingLookahead(2, 10)": 12,
    "AngularVelocityDelayed(2)": 3,
    "LinearVelocityDelayed(1)": 3,
    "ActionHistory(3)": 12,
}
EVERYTHING = quadrotor_policy(
    ".".join(SIZES), Seeded().chain(sum(SIZES.values()), (5, "GRU"), (4, "IDENTITY"))
)
LONG_HISTORY = "Position.OrientationRotationMatrix.LinearVelocity.AngularVelocity.ActionHistory(32)"


@cache
def everything():
    return FlightLayer(EVERYTHING, flags=["-O1", *STRICT])


def parts(observation):
    return dict(zip(SIZES, np.split(observation.copy(), np.cumsum(list(SIZES.values()))[:-1]), strict=True))


def rotation(axis, angle):
    """Rodrigues' formula, which shares nothing with the quaternions under test."""
    cross = np.cross(np.eye(3), np.array(axis) / np.linalg.norm(axis))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def shortened(vector, limit):
    return vector * min(1, limit / np.linalg.norm(vector))


def product(a, b):
    return np.hstack([a[0] * b[0] - a[1:] @ b[1:], a[0] * b[1:] + b[0] * a[1:] + np.cross(a[1:], b[1:])])


@given(st.integers(0, 2**16), st.floats(-20, 20), st.sampled_from([1, -1, 0.95, -1.05]))
def test_the_observation_is_in_the_targets_yaw_frame_and_clipped_there(seed, yaw, length):
    rng = np.random.default_rng(seed)
    position, goal = rng.normal(scale=0.4, size=(2, 3))
    velocity, rates, goal_velocity, axis = rng.normal(size=(4, 3))
    angle = rng.uniform(0, 0.74)
    orientation = length * product(turned((0, 0, 1), yaw), turned(axis, angle))
    layer = everything()
    layer.reset(100)
    assert (
        layer.step(vehicle(position, velocity, orientation, rates), floats(goal, goal_velocity, yaw))[0] == OK
    )

    frame, body = rotation((0, 0, 1), yaw).T, rotation(axis, angle)
    p, v = shortened(frame @ (position - goal), 0.5), shortened(frame @ (velocity - goal_velocity), 1.4)
    ahead = shortened(frame @ (position - goal - 0.1 * goal_velocity), 0.5)
    expected = [p, body.ravel(), v, rates, turned(axis, angle), body[2], body[:2, 0] / np.hypot(*body[:2, 0])]
    expected += [body.T @ v, -body.T @ p, body.T @ [0, 0, -1], p, v, ahead, v, rates, v, np.zeros(12)]
    np.testing.assert_allclose(layer.observation, np.hstack(expected), atol=2e-5)


@pytest.mark.parametrize(
    ("heading", "yaw", "seen"), [(0, 3, -0.75), (0, -3, 0.75), (2, -2, -0.75), (3, -3, -0.2832)]
)
def test_a_yaw_error_is_clipped_the_short_way_round(heading, yaw, seen):
    layer = everything()
    layer.reset(100)
    layer.step(vehicle(orientation=turned((0, 0, 1), heading)), floats(np.zeros(6), yaw))
    np.testing.assert_allclose(
        parts(layer.observation)["Magnetometer"], [np.cos(seen), np.sin(seen)], atol=1e-4
    )


@pytest.mark.parametrize("loop_hz", [100, 250, 500, 667])
def test_memory_history_and_delays_advance_at_the_policys_rate(loop_hz):
    layer, rng = everything(), np.random.default_rng(0)
    assert layer.reset(loop_hz) == OK
    committed, means, applied, rates = [], [np.zeros(4)] * 2, [np.zeros(4)], []
    for call in range(loop_hz // 4):
        state = vehicle(rates=3 * rng.normal(size=3))
        status, motors = layer.step(state)
        seen, rates = parts(layer.observation), rates or [state[10:]] * 2
        mean = np.mean(applied, axis=0)
        np.testing.assert_allclose(
            seen["ActionHistory(3)"], np.hstack([mean, means[-1], means[-2]]), atol=1e-6
        )
        np.testing.assert_array_equal(seen["AngularVelocityDelayed(2)"], rates[-2])
        action = EVERYTHING.run(np.array([*committed, layer.observation])[:, None])[-1, 0].clip(-1, 1)
        assert status == OK
        np.testing.assert_allclose(motors, (action + 1) / 2, atol=1e-5)
        if call * 100 >= len(committed) * loop_hz:  # the first call at or after each 10 ms
            committed.append(layer.observation.copy())
            means, applied, rates = [*means, mean], [], [*rates, state[10:]]
        applied.append(2 * motors - 1)
    assert len(committed) == 25


@pytest.mark.parametrize("loop_hz", [0, 99, 2**32 - 1])
def test_a_loop_that_is_too_slow_never_flies(loop_hz):
    layer = raptor_layer()
    assert layer.reset(loop_hz) == BAD_LOOP_RATE
    status, motors = layer.step(vehicle())
    assert status == BAD_LOOP_RATE and not motors.any()


@pytest.mark.parametrize("compiler", HOST_COMPILERS)
def test_bad_sensor_values_give_a_status_and_leave_no_trace_under_fast_math(compiler):
    layer = FlightLayer(EVERYTHING, HOST_COMPILERS[compiler], ["-O2", "-ffast-math"])
    good = floats(vehicle(position=(0.1, 0, 0), rates=(1, 2, 3)), np.zeros(7))
    layer.reset(250)
    undisturbed = [layer.step(good[:13])[1] for _ in range(102)]
    layer.reset(250)
    last, expected = np.zeros(4), iter(undisturbed)
    cases = [(i, value, NOT_FINITE) for i in range(20) for value in (np.nan, -np.nan, np.inf, -np.inf, 1e12)]
    for index, value, wanted in [*cases, (6, 0, BAD_ORIENTATION), (7, 1, BAD_ORIENTATION)]:
        bad = good.copy()
        bad[index] = value
        status, motors = layer.step(bad[:13], bad[13:])
        assert status == wanted and np.array_equal(motors, last)
        status, last = layer.step(good[:13])
        assert status == OK and np.array_equal(last, next(expected))


@given(st.lists(st.floats(width=32) | st.floats(-1, 1, width=32), min_size=20, max_size=20), st.booleans())
def test_no_input_gives_a_motor_command_outside_0_to_1(values, upright):
    for layer in (everything(), mixer()):
        layer.reset(100)
        assert layer.limit(tilt=np.pi, rate=100) == OK
        _, motors = layer.step(vehicle(values[:3], values[3:6]) if upright else values[:13], values[13:])
        assert ((motors >= 0) & (motors <= 1)).all()


@pytest.mark.parametrize(
    ("inside", "outside", "limit"),
    [
        (vehicle(orientation=turned((1, 1, 0), 1.55)), vehicle(orientation=turned((1, 1, 0), 1.59)), "tilt"),
        (vehicle(orientation=turned((0, 0, 1), np.pi)), vehicle(orientation=(0, 1, 0, 0)), "tilt"),
        (vehicle(rates=(0, -19, 0)), vehicle(rates=(0, -15, 15)), "rate"),
    ],
)
def test_leaving_the_envelope_latches_until_reset(inside, outside, limit):
    layer = raptor_layer()
    layer.reset(500)
    patience = 5 if limit == "rate" else 0
    statuses = [layer.step(state)[0] for state in (inside, *[outside] * (patience + 1), inside)]
    assert statuses == [OK] * (patience + 1) + [OUT_OF_ENVELOPE] * 2
    assert not layer.step(inside)[1].any()
    layer.reset(500)
    layer.limit(**{limit: 30 if limit == "rate" else np.pi})
    assert [layer.step(outside)[0] for _ in range(9)] == [OK] * 9


@pytest.mark.parametrize("loop_hz", [100, 500])
def test_a_gyro_spike_is_flown_with_the_rates_from_before(loop_hz):
    layer, flights = raptor_layer(), []
    for spike in ((1, 2, 3), (25, 0, 0)):
        layer.reset(loop_hz)
        rates = [(1, 2, 3), spike] * 20
        flights.append([np.hstack(layer.step(vehicle((i / 99, 0, 0), rates=r))) for i, r in enumerate(rates)])
    assert np.array_equal(*flights) and not np.array(flights)[..., 0].any()


@cache
def fast_math():
    return FlightLayer(EVERYTHING, flags=["-O2", "-ffast-math"])


@pytest.mark.parametrize("limit", ["tilt", "rate", "position", "velocity", "yaw"])
def test_senseless_limits_are_refused_and_the_old_ones_stay(limit):
    layer = fast_math()
    for value in (0, -1, np.nan, np.inf, {"tilt": 60, "rate": 1200, "yaw": 45}.get(limit, 1e9)):
        layer.reset(100)
        assert layer.limit(tilt=0.5, position=0.25) == OK and layer.limit(**{limit: value}) == BAD_LIMITS
        assert layer.step(vehicle(position=(9, 0, 0)))[0] == OK
        assert layer.observation[0] == pytest.approx(0.25, rel=1e-4)
        assert layer.step(vehicle(orientation=turned((1, 0, 0), 0.6)))[0] == OUT_OF_ENVELOPE


def test_a_senseless_limit_given_when_compiling_never_flies():
    layer = FlightLayer(EVERYTHING, flags=["-DPOLICY_MAX_TILT=60"])
    assert layer.reset(100) == layer.step(vehicle())[0] == BAD_LIMITS


def test_the_limits_can_be_set_when_compiling():
    layer = FlightLayer(EVERYTHING, flags=["-DPOLICY_MAX_TILT=0.5f", "-DPOLICY_MAX_POSITION_ERROR=0.25f"])
    layer.reset(100)
    assert layer.step(vehicle(position=(9, 0, 0)))[0] == OK and layer.observation[0] == pytest.approx(
        0.25, 1e-5
    )
    assert layer.step(vehicle(orientation=turned((1, 0, 0), 0.6)))[0] == OUT_OF_ENVELOPE


def flown(layer, simulator, hz, seconds, target=(0,) * 7):
    layer.reset(hz)
    for _ in range(hz * seconds):
        status, motors = layer.step(simulator.vehicle, target)
        assert status == OK
        simulator.step(motors)
    return simulator.misses(target[:3], target[6])


@pytest.mark.parametrize("precision", FLYING_PRECISIONS)
@pytest.mark.parametrize(
    ("hz", "position", "yaw"),
    [(100, (3, -2, 0.83), 0), (150, (-1, 2, 0), -3.1)],
)
def test_raptor_reaches_its_target(precision, hz, position, yaw):
    misses = flown(raptor_layer(precision), Simulator(hz).placed(), hz, 7, floats(position, 0, 0, 0, yaw))
    assert max(misses) < 0.1


def test_the_default_envelope_lets_raptor_recover_from_random_starts():
    for position, velocity, axis, rates in np.random.default_rng(0).uniform(-1, 1, (8, 4, 3)):
        simulator = Simulator(100).placed(position / 2, velocity, turned(axis, 0.8), rates)
        assert flown(raptor_layer(), simulator, 100, 4)[0] < 0.2


def mixing(policy, action="thrust_moments"):
    return replace(policy, action_meaning=action, airframe=CRAZYFLIE)


@cache
def mixer():
    """Its action is the forward velocity and the rates, as they are."""
    policy = quadrotor_policy("LinearVelocity.AngularVelocity", Dense(np.eye(6)[[0, 3, 4, 5]], np.zeros(4)))
    return FlightLayer(mixing(policy, "thrust_moments(1.4, 0.002)"), flags=STRICT)


def wrench(action):
    mixer().reset(100)
    _, speeds = mixer().step(vehicle(velocity=(action[0], 0, 0), rates=action[1:]))
    forces = 0.00352526 + 0.01437313 * speeds + 0.09223048 * speeds**2
    front_right, back_right, back_left, front_left = forces
    roll = 0.028 * (back_left + front_left - front_right - back_right)
    pitch = 0.028 * (back_left + back_right - front_right - front_left)
    yaw = 0.004665 * (back_right + front_left - front_right - back_left)
    return np.array([2 * forces.sum() / (1.4 * 0.0306 * 9.81) - 1, *np.array([roll, pitch, yaw]) / 0.002])


@given(st.floats(-0.1, 0.2), st.floats(-0.5, 0.5), st.floats(-0.5, 0.5), st.floats(-0.1, 0.1))
def test_thrust_and_moments_are_what_the_rotors_give(thrust, roll, pitch, yaw):
    np.testing.assert_allclose(wrench([thrust, roll, pitch, yaw]), [thrust, roll, pitch, yaw], atol=3e-5)


@pytest.mark.parametrize("thrust", [-1, 0, 1])
def test_saturated_rotors_keep_roll_and_pitch(thrust):
    _, roll, pitch, yaw = wrench([thrust, 0.5, -1, 1])
    np.testing.assert_allclose([roll, pitch], [0.5, -1], atol=1e-3)
    assert -1e-3 < yaw < 1


def test_a_policy_with_isaac_labs_inputs_and_actions_flies():
    """A linear controller on velocity, rates, gravity and target, all in the body frame."""
    gains = np.zeros((4, 12))
    gains[0, [2, 11]] = -0.4, 0.6
    gains[1, [1, 3, 7, 10]] = 0.012, -0.02, 0.06, -0.009
    gains[2, [0, 4, 6, 9]] = -0.012, -0.02, -0.06, 0.009
    gains[3, 5] = -0.005
    policy = Policy(Dense(gains, np.array([2 / 1.9 - 1, 0, 0, 0])))
    layer = FlightLayer(
        policy, observation=ISAAC_LAB, action="thrust_moments", policy_hz=50, airframe=CRAZYFLIE
    )
    simulator = Simulator(100, CRAZYFLIE).placed(orientation=turned((0, 0, 1), 2))
    assert flown(layer, simulator, 100, 10, floats(1, -1, 1, np.zeros(4)))[0] < 0.1


@pytest.mark.parametrize(
    "policy",
    [
        replace(raptor(), control_hz=100),
        quadrotor_policy(LONG_HISTORY, Seeded().dense(146, 4)),
        mixing(quadrotor_policy(ISAAC_LAB, Seeded().dense(12, 4))),
    ],
    ids=["raptor", "long history", "isaac lab"],
)
def test_it_adds_under_1000_cycles_and_little_stack_on_the_core(policy, tmp_path):
    """The emulator calls policy_step, so the flight layer goes by that name here."""
    files = codegen.export(
        policy, tmp_path, name="net", format="c", firmware="generic", allow_unflown=True
    ).files
    entry = """#include "net_flight.h"
        typedef net_flight policy_state;
        #define policy_reset(flight) net_flight_reset(flight, 2 * NET_MILLIHERTZ / 1000)
        #define policy_step(flight, in, out) """
    state = floats(vehicle((1, 2, 3), (1, 1, 1), turned((1, 2, 3), 0.5), (1, 2, 3)), np.zeros(6), 3)
    costs = []
    for call in (
        "net_flight_step(flight, (const net_vehicle *)in, (const net_target *)(in + 13), out)",
        "((void)in, net_step(&(flight)->state, (flight)->observation, out))",
    ):
        sources = {path.name: path.read_text() for path in files} | {"policy.h": f"{entry}{call}\n"}
        with compiled(sources, (20, 4), CORE, CORE_CC, checks=False) as core:
            core.reset()
            assert core.step(state).status == OK
            costs.append([*(count_cycles(core, CORE.core, state).core for _ in range(2)), core.stack_bytes])
    *both, stack = np.subtract(*costs)
    cycles = max(both)  # of a step between commits, and a commit
    print(f"{cycles} cycles, {stack} bytes of stack")
    assert 200 < cycles < 1000 and stack < 160


@pytest.mark.parametrize(("compiler", "language"), [(CC, "c99"), (CXX, "c++11")])
def test_each_component_alone_compiles_strictly_beside_the_others(compiler, language, tmp_path):
    for index, (component, size) in enumerate(SIZES.items()):
        policy = quadrotor_policy(component, Seeded().dense(size, 4))
        codegen.export(
            policy,
            tmp_path,
            name=f"p{index}",
            format="c",
            firmware="generic",
            allow_unflown=True,
            target="host",
        )
    main = tmp_path / f"main.{'c' if compiler is CC else 'cpp'}"
    main.write_text(2 * "".join(f'#include "p{index}_flight.h"\n' for index in range(len(SIZES))))
    compiler.run([f"-std={language}", *STRICT, "-Wfloat-equal", "-c", main], tmp_path)
