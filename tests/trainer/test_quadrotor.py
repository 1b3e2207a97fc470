import numpy as np
import pytest

from codegen import CodegenError
from codegen.options import RAPTOR_OBSERVATION
from tests.support.recorded import AIRFRAMES, HISTORY, LOPSIDED, SHARES, recorded
from trainer import Settings
from trainer.environments import Quadrotor
from trainer.environments.quadrotor import Aircraft, load_aircraft

EVERYTHING = (
    f"{RAPTOR_OBSERVATION}.OrientationQuaternion.AngularVelocityDelayed(2)"
    ".LinearVelocityBodyFrame.TargetPositionBodyFrame.ProjectedGravity"
)


def started(count=64, aircraft="crazyflie", kind=Quadrotor, **chosen):
    plain = {"environments": count, "noise": 0, "delay": 0, "randomisation": 0, "clip_errors": False}
    settings = Settings(**plain | chosen)
    drones = kind(settings, load_aircraft(aircraft) if isinstance(aircraft, str) else aircraft)
    drones.reset(np.ones(count, bool))
    return drones


def placed_like(flight, **chosen):
    drones = started(flight["position"].shape[1], **chosen)
    for name in ("position", "velocity", "rates", "quaternion", "rotors"):
        getattr(drones.state, name)[:] = flight[name]
    return drones


@pytest.mark.parametrize("name", AIRFRAMES)
def test_it_matches_l2f_step_for_step(name):
    flight = recorded(name)
    drones = placed_like(flight, aircraft=Aircraft(AIRFRAMES[name]), action_history=HISTORY)
    drones.state.actions[:] = flight["observations"][0, 18:]
    for step, actions in enumerate(flight["actions"]):
        assert np.array_equal(drones.step(actions).terminated, flight["failed"][step])
        wanted = flight["observations"][step + 1]
        np.testing.assert_allclose(drones.observe(), wanted, atol=1e-5 if step == 0 else 1e-3)
    assert 0 < flight["failed"].mean() < 1


def test_starts_are_distributed_as_in_l2f():
    ours = np.quantile(started(4096).observe().T, SHARES, 0)
    np.testing.assert_allclose(ours, recorded("starts")["quantiles"], atol=0.07)


def test_a_delay_and_a_mass_act_as_they_do_in_l2f():
    flight = recorded("heavy")  # by a fifth, and its first two actions are 0
    drones, commands = placed_like(flight, delay=0.03), flight["actions"][2:]
    drones.impose(mass=1.2, delay=0.02)
    drones.state.actions[:] = 0
    for command in commands:
        drones.step(command)
    np.testing.assert_allclose(drones.observe()[:18], flight["observations"][len(commands), :18], atol=1e-4)
    np.testing.assert_allclose(drones.observe()[18:], commands[-1].clip(-1, 1), atol=1e-6)


def test_noise_has_the_standard_sizes_and_spares_the_critic():
    noisy, clean = started(4096, noise=1), started(4096)
    wanted = np.repeat([0.005, 0.005, 0.03, 0.1, 0], [3, 9, 3, 3, 4])
    np.testing.assert_allclose((noisy.observe() - clean.observe()).std(1), wanted, rtol=0.05)
    assert np.array_equal(noisy.observe_privileged(), clean.observe_privileged())


def test_each_episode_draws_its_own_parameters_and_others_keep_theirs():
    drones = started(2048, randomisation=1, delay=0.02)
    before, even = drones.state.all.copy(), np.arange(2048) % 2 == 0
    assert np.ptp(1 / drones.state.response[0]) == pytest.approx(0.24, abs=0.01)
    assert np.ptp(drones.state.delay) == pytest.approx(2, abs=0.02)
    drones.reset(even)
    assert np.array_equal(drones.state.all[:, ~even], before[:, ~even])
    assert (drones.state.response[:, even] != before[drones.state.rows["response"]][:, even]).all()


def test_other_observations_mean_what_their_names_say():
    drones, rates = started(observation=EVERYTHING), []
    for _ in range(3):
        drones.step(np.zeros((4, 64)))
        rates.append(drones.observe()[15:18])
    seen = drones.observe()
    to_body = seen[3:12].T.reshape(-1, 3, 3).swapaxes(1, 2)
    assert np.array_equal(seen[26:29], rates[0])
    for rows, world in ((seen[29:32], seen[12:15]), (seen[32:35], -seen[:3]), (seen[35:], [[0], [0], [-1]])):
        np.testing.assert_allclose(rows.T, (to_body @ np.transpose(world)[..., None])[..., 0], atol=1e-6)


def test_an_observation_that_is_copied_from_the_state_is_what_the_flight_layer_shows():
    drones = started(
        observation="ActionHistory(2).LinearVelocity.OrientationRotationMatrix.AngularVelocity.Position"
    )
    for _ in range(3):
        drones.step(np.random.default_rng(0).uniform(-1, 1, (4, 64)))
    shown = drones.interface.view(drones.state.situation()._replace(rotation=None)).observation()
    np.testing.assert_allclose(drones.observe(), shown, atol=1e-6)


def test_a_moving_target_shows_as_its_own_path_in_the_errors():
    moving, still = started(task="track"), started()
    peak, phase, turn = (getattr(moving.state, f"path_{name}").copy() for name in ("peak", "phase", "turn"))
    for _ in range(100):
        for drones in (moving, still):
            drones.step(np.full((4, 64), 0.6))
    rate = 100 * turn
    path = peak * (np.cos(phase) / rate - (np.sin(phase + rate) - np.sin(phase)) / rate**2)
    np.testing.assert_allclose(still.state.position - moving.state.position, path, atol=1e-3)


@pytest.mark.parametrize("action", ["rotor_speeds", "rotor_thrusts[FR,BL,FL,BR]", "thrust_rates"])
def test_mirror_images_fly_as_the_symmetries_say(action):
    more = ".OrientationEuler.OrientationTwoRows.Magnetometer.-AngularVelocityWorldFrame*2.OrientationWorldZ"
    chosen = {"observation": EVERYTHING + more, "action": action, "clip_errors": True}
    rng = np.random.default_rng(0)
    axes = {"position": 1, "velocity": 1, "rates": -1}
    for number, flip in enumerate(np.array([[-1, 1, 1], [1, -1, 1]])[..., None]):
        drones, images = (started(**chosen, randomisation=1, delay=0.02) for _ in range(2))
        symmetry = drones.symmetries[number]
        for name, sign in axes.items():
            getattr(images.state, name)[:] *= sign * flip
        images.state.quaternion[1:] *= -flip
        for rows in (images.state.rotors, images.state.gains):
            rows[:] = rows[[[1, 0, 3, 2], [3, 2, 1, 0]][number]]
        order, signs = symmetry.action
        for rows in images.state.actions.reshape(-1, 4, 64):
            rows[:] = signs[:, None] * rows[order]
        for actions in rng.uniform(-1, 1, (5, 4, 64)):
            rewards = drones.step(actions).rewards, images.step(signs[:, None] * actions[order]).rewards
        np.testing.assert_allclose(*rewards, atol=1e-5)
        for mirror, name in ((symmetry.observation, "observe"), (symmetry.privileged, "observe_privileged")):
            ours = mirror.signs[:, None] * getattr(drones, name)()[mirror.order]
            np.testing.assert_allclose(getattr(images, name)(), ours, atol=1e-4)


def test_symmetries_are_not_assumed_of_a_lopsided_airframe_or_a_custom_reward():
    class Forwards(Quadrotor):
        def reward(self, state):
            return state.velocity[0]

    assert len(started(aircraft=Aircraft(LOPSIDED)).symmetries) == 1
    drones = started(kind=Forwards)
    rewards, failed, _ = drones.step(np.zeros((4, 64)))
    assert not drones.symmetries and np.array_equal(rewards, drones.state.velocity[0] * ~failed)


def test_the_reward_weighs_each_cost():
    weights = {"position": 1, "velocity": 2, "rates": 3, "tilt": 4, "yaw": 5, "jitter": 6}
    drones = started(reward_alive=7, **{f"reward_{name}": weight for name, weight in weights.items()})
    state, before = drones.state, drones.observe()[18:]
    rewards = drones.step(np.full((4, 64), 0.5)).rewards
    parts = (
        state.position,
        state.velocity,
        state.rates,
        state.quaternion[1:3],
        state.quaternion[3:],
        0.5 - before,
    )
    np.testing.assert_allclose(
        rewards, 7 - np.arange(1, 7) @ [np.linalg.norm(p, axis=0) for p in parts], atol=1e-5
    )


@pytest.mark.parametrize(
    "text",
    ["", "RotorSpeeds", "Position.", "ActionHistory", "ActionHistory(0)", "ActionHistory(65)", "Position(2)"],
)
def test_bad_observation_strings_are_refused(text):
    with pytest.raises(CodegenError, match=r"cannot observe|must be from 1"):
        started(observation=text)
