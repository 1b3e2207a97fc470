from types import SimpleNamespace

import numpy as np
import pytest

from codegen import CodegenError
from codegen.model import Dense, Sequential
from tests.support.policies import Seeded
from tests.support.tasks import Counter, Recall
from trainer import Settings
from trainer.algorithms.least_squares import LeastSquares
from trainer.algorithms.minibatches import Minibatches
from trainer.algorithms.replay import Replay
from trainer.algorithms.runner import Runner
from trainer.environments import Pendulum, Quadrotor, Recipe
from trainer.episodes import Episodes
from trainer.models import new_learner
from trainer.nn import Network
from trainer.nn.products import Products

TEN_TIMES_THE_AGE = Dense(np.array([[10.0, 0]]), np.zeros(1))


def runner(critic=TEN_TIMES_THE_AGE, steps=12, **options):
    actor = Network(Dense(np.array([[0.1]]), np.zeros(1)), std=0.5)
    return Runner(Counter(Settings(environments=4)), actor, Network(critic), steps, **options)


def test_the_dataset_holds_whole_episodes():
    running = runner()
    running.collect()
    running.episodes.statistics()
    data = running.collect()
    ages, reached, ended = data.observations[:, 0], data.reached[:, 0], data.terminated | data.truncated
    assert np.array_equal(data.resets, ages == 0) and np.array_equal(data.resets[1:], ended)
    assert np.array_equal(reached, ages[:-1] + 1) and np.array_equal(data.rewards, reached)
    assert np.array_equal(data.terminated, (reached == 3) & [False, True, False, True])
    assert np.array_equal(data.truncated, reached == 5)
    assert np.array_equal(np.diff(data.privileged[:, 1], axis=0), ended)
    np.testing.assert_allclose(data.means[:, 0], 0.1 * ages[:-1], rtol=1e-6)
    density = np.exp(-2 * (data.actions - data.means)[:, 0] ** 2) / (0.5 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(np.exp(data.log_probabilities), density, rtol=1e-5)
    counts = data.terminated.sum(), data.truncated.sum()
    wanted = {"episodes": sum(counts), "return": np.average([6, 15], weights=counts)}
    assert running.episodes.statistics() == pytest.approx(
        wanted | {"length": np.average([3, 5], weights=counts)}
    )


def test_first_episodes_are_staggered_and_those_cut_short_do_not_count():
    running = runner(steps=5)
    data = running.collect()
    assert len(set(data.resets[1:].argmax(0))) > 2
    statistics = running.episodes.statistics()
    assert statistics["episodes"] < data.resets[1:].sum() and statistics["length"] >= 3


def test_a_stride_adds_up_its_rewards_until_a_failure():
    running = runner(steps=3, stride=2, truncate_rollouts=True)
    data = running.collect()
    assert data.observations[:3, 0, :2].T.tolist() == [[0, 2, 4], [0, 2, 0]]
    assert data.rewards[:, :2].T.tolist() == [[1 + 2, 3 + 4, 5 + 6], [1 + 2, 3, 1 + 2]]
    assert data.terminated[:, :2].T.tolist() == [[False] * 3, [False, True, False]]
    assert data.reached[-1, 0, :2].tolist() == [6, 2]


def test_within_a_stride_the_policy_acts_at_each_step_and_only_its_noise_is_held():
    running, given = runner(steps=1, stride=3, truncate_rollouts=True), []
    step = running.environment.step
    running.environment.step = lambda actions: given.append(actions.copy()) or step(actions)
    data = running.collect()
    np.testing.assert_allclose(given, data.actions + np.reshape([0, 0.1, 0.2], (3, 1, 1)), atol=1e-6)


def test_a_strides_steps_all_count():
    ppo = new_learner(Pendulum(Settings(environments=4, rollout_steps=5, stride=3)))
    assert ppo.iterate()["steps"] == 60


def test_a_time_limit_within_a_stride_ends_the_episode():
    class Hasty(Counter):
        def advance(self, actions):
            outcome = super().advance(actions)
            return outcome._replace(truncated=np.ones(1, bool)) if self.state[0, 0] == 1 else outcome

    _, terminated, truncated = Episodes(Hasty(Settings(environments=1))).step(np.zeros(1), [np.zeros(1)])
    assert truncated.all() and not terminated.any()


def test_sac_remembers_the_noisy_observation_that_it_acted_on():
    sac = new_learner(
        Quadrotor(Settings(algorithm="sac", environments=1, random_steps=0, updates=1, batch=4))
    )
    step, seen = sac.actor.step, []
    sac.actor.step = lambda observed: seen.append(observed[:, 0].copy()) or step(observed)
    sac.iterate()
    assert np.array_equal(sac.replay.rows[1:8, :22], seen)


def test_sac_remembers_a_stride_as_one_transition():
    sac = new_learner(Counter(Settings(algorithm="sac", environments=1, stride=2, random_steps=4, batch=4)))
    assert sac.iterate()["steps"] == 8 and sac.optimisers[0].steps
    batch = sac.replay.sample(np.random.default_rng(0), 64)
    transitions = zip(batch.observed[0], batch.rewards[0], batch.next_observed[0], strict=True)
    assert set(transitions) == {(0, 1 + 2, 2), (2, 3 + 4, 4), (4, 5 + 6, 6)}


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"stride": 2, "network": "gru"}, "`stride` must be 1"),
        ({"quadratic_critic": True, "recurrent_critic": True}, "not both"),
        ({"quadratic_critic": True, "delay": 0.1}, "inputs of a quadratic critic is over the limit of 64"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(chosen, message):
    with pytest.raises(CodegenError, match=message):
        new_learner(Quadrotor(Settings(**chosen)))


def test_a_time_limit_is_bootstrapped_and_a_failure_is_not():
    running = runner()
    data = running.collect()
    running.estimate(0.9, 0.8)
    for column in range(4):
        advantage = 0
        for step in reversed(range(12)):
            age = data.observations[step, 0, column]
            following = 0 if data.terminated[step, column] else 10 * (age + 1)
            carried = 0 if data.resets[step + 1, column] else advantage
            advantage = age + 1 + 0.9 * following - 10 * age + 0.72 * carried
            assert data.advantages[step, column] == pytest.approx(advantage, abs=1e-4)
            assert data.targets[step, column] == pytest.approx(advantage + 10 * age, abs=1e-4)


def test_a_recurrent_critic_values_the_last_observation_with_its_episodes_memory():
    critic = Sequential([Seeded().gru(2, 3), Seeded().dense(3, 1)])
    running = runner(critic, steps=4, truncate_rollouts=True)
    for _ in range(2):
        data = running.collect()
        running.estimate(1, 0)
        assert data.resets[0].all() and data.truncated[-1].all()
        episode = np.concatenate([data.privileged[:4], data.reached[3:]])[:, None, :, 0]
        values = critic.run(episode)[:, 0, 0]
        np.testing.assert_allclose(data.targets[:, 0], data.rewards[:, 0] + values[1:], atol=1e-5)


def test_a_second_estimate_starts_from_the_same_memory():
    running = runner(Sequential([Seeded().gru(2, 3), Seeded().dense(3, 1)]), steps=4)
    running.collect()
    running.estimate(0.9, 0.8)
    data = running.collect()
    running.estimate(0.9, 0.8)
    values, memory = data.values.copy(), running.critic_memory.copy()
    running.estimate(0.9, 0.8)
    assert np.array_equal(data.values, values) and np.array_equal(running.critic_memory, memory)


def test_least_squares_finds_the_values_of_a_chain_and_ignores_what_follows_a_time_limit():
    places = np.array([0, 1, 2, 0, 1, 0, 1, 2, 0])  # the second episode is cut after its second step
    steps = np.arange(8)[:, None]
    data = SimpleNamespace(
        privileged=np.eye(3, dtype=np.float32)[places, :, None],
        rewards=np.float32([1, 2, 4])[places[:-1], None],
        terminated=places[:-1, None] == 2,
        truncated=steps == 4,
        resets=None,
        critic_memory=None,
    )
    critic, wanted = Network(Dense(np.zeros((1, 3)), np.zeros(1))), [1 + 0.9 * 5.6, 2 + 0.9 * 4, 4]
    LeastSquares(critic, 0.9).refit(data, 1)
    np.testing.assert_allclose(critic.evaluate(np.eye(3, dtype=np.float32))[0], wanted, rtol=0.15)
    for _ in range(8):
        LeastSquares(critic, 0.9).refit(data, 1)
    np.testing.assert_allclose(critic.evaluate(np.eye(3, dtype=np.float32))[0], wanted, rtol=1e-5)


def test_a_quadratic_critic_finds_the_values_of_a_linear_system():
    motion, rng = np.array([[0.9, 0.3], [-0.2, 0.8]]), np.random.default_rng(0)
    starts = rng.normal(0, 0.3, (2, 200))
    path = np.stack([np.linalg.matrix_power(motion, step) @ starts for step in range(150)]).astype(np.float32)
    rewards, never = 0.5 * path[:, 1] - path[:, 0] ** 2, np.zeros((1, 200), bool)
    data = SimpleNamespace(
        privileged=path[:2],
        rewards=rewards[:1],
        terminated=never,
        truncated=never,
        resets=None,
        critic_memory=None,
    )
    critic = Network(Sequential([Products.unchanged_by([], 2), Dense(np.zeros((1, 5)), np.zeros(1))]))
    for _ in range(20):
        LeastSquares(critic, 0.9).refit(data, 1)
    wanted = 0.9 ** np.arange(150) @ rewards
    assert (critic.evaluate(path[0])[0] - wanted).std() < 0.03 * wanted.std()
    np.testing.assert_allclose(critic.evaluate(path[0]), critic.frozen().run(path[:1].mT)[0].T, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        (Pendulum, {}),
        (Pendulum, {"recurrent_critic": True}),
        (Quadrotor, {}),
        (Quadrotor, {"quadratic_critic": True}),
    ],
)
def test_least_squares_gives_the_critics_new_values_and_keeps_its_symmetries(kind, chosen):
    environment = kind(Settings(environments=8, critic_hidden=(10,), **chosen))
    ppo = new_learner(environment)
    data, critic = ppo.runner.collect(), ppo.critic

    def values(privileged):
        return critic.forward(privileged, data.critic_memory, data.resets)[:, 0]

    before, given = values(data.privileged), LeastSquares(critic, 0.9).refit(data, 0.1)
    assert np.abs(given - before).mean() > 0.1
    np.testing.assert_allclose(values(data.privileged), given, atol=1e-4)
    assert environment.symmetries
    for _, (order, signs), _ in environment.symmetries:
        np.testing.assert_allclose(values(signs[:, None] * data.privileged[:, order]), given, atol=1e-4)


@pytest.mark.parametrize(("least_squares", "wanted"), [(True, [0, 0, 1, 2]), (False, [1, 2, 3, 4])])
def test_the_critics_steps_wait_only_while_least_squares_trains_it(least_squares, wanted):
    settings = Settings(environments=4, critic_epochs=1, critic_delay=2, least_squares=least_squares)
    ppo = new_learner(Pendulum(settings))
    assert [ppo.iterate() and ppo.optimisers[1].steps for _ in wanted] == wanted


@pytest.mark.parametrize(
    ("chosen", "moves"), [({}, False), ({"learn_std": True}, True), ({"entropy": 0.1}, True)]
)
def test_the_pendulum_learns_how_much_to_explore_only_if_asked(chosen, moves):
    ppo = new_learner(Pendulum(Recipe("pendulum").settings({"initial_std": 1, "final_std": 0} | chosen)))
    ppo.iterate()
    assert ppo.actor.log_std.any() == moves


def test_each_network_takes_the_steps_that_the_settings_ask_for():
    ppo = new_learner(
        Pendulum(
            Settings(environments=4, rollout_steps=8, batch=16, epochs=3, critic_epochs=5, critic_delay=0)
        )
    )
    sac = new_learner(
        Pendulum(Settings(algorithm="sac", random_steps=0, updates=3, repeats=5, actor_interval=4))
    )
    for learner, wanted in ((ppo, [6, 10]), (sac, [6, 120, 120])):
        learner.iterate()
        assert [optimiser.steps for optimiser in learner.optimisers] == wanted


def test_the_step_limit_can_be_set():
    assert runner(step_limit=2).collect().reached[:, 0].max() == 2


@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_ppo_descends_the_clipped_loss_with_its_entropy_bonus(network):
    settings = Settings(
        network=network,
        hidden=(3,),
        environments=8,
        rollout_steps=7,
        entropy=0.3,
        clip=0.2,
        activation="tanh",
    )
    ppo = new_learner(Recall(settings))
    ppo.runner.collect()
    data, rng = ppo.runner.collect(), np.random.default_rng(0)
    ppo.actor = actor = Network(ppo.actor.frozen(), std=0.6, dtype=np.float64)
    actor.parameters += rng.normal(0, 0.2, actor.parameters.shape)
    advantages, start = rng.normal(size=(7, 8)), actor.parameters.copy()

    def loss(change):
        actor.parameters[:] = start + change
        means = actor.evaluate(data.observations[:-1], data.actor_memory.astype(float), data.resets[:-1])
        std = np.exp(actor.log_std[0])
        density = np.exp(-0.5 * ((data.actions - means)[:, 0] / std) ** 2) / (std * np.sqrt(2 * np.pi))
        ratios = density / np.exp(data.log_probabilities)
        assert 0 < (np.abs(ratios - 1) > 0.2).mean() < 1
        return -np.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages).mean() - 0.3 * np.log(std)

    data.actor_memory = data.actor_memory.astype(float)
    minibatches = Minibatches(settings, 0, recurrent=actor.recurrent)
    arrays = ppo._actor_arrays(data, advantages[:, None])
    (batch,) = minibatches.shuffled(arrays, data.actor_memory, data.resets[:-1], 1)
    ppo._improve_actor(batch)
    wanted = [(loss(change) - loss(-change)) / 2e-6 for change in 1e-6 * np.eye(len(start))]
    np.testing.assert_allclose(actor.gradient, wanted, atol=1e-5)


def test_exploration_persists_in_some_environments_and_keeps_its_spread_in_all():
    settings = Settings(environments=3, rollout_steps=4000, initial_std=1)
    data = new_learner(Pendulum(settings)).runner.collect(persistence=0.75)
    noise = (data.actions - data.means)[:, 0]
    np.testing.assert_allclose(noise.std(0), 1, atol=0.06)
    np.testing.assert_allclose((noise[1:] * noise[:-1]).mean(0) / noise.var(0), [0.75, 0.5, 0], atol=0.05)


def test_a_transition_looks_ahead_until_its_episode_ends():
    replay = Replay(Pendulum(Settings(environments=2, lookahead=3, discount=0.5, steps=10)))
    for step, reward in enumerate([1, 2, 4, 8, 16]):
        ended = np.full(2, step == 1)  # the first environment fails there, and the second runs out of time
        seen, going = np.full((3, 2), step, np.float32), ~(ended & [True, False])
        replay.add([seen, seen, seen[:1], np.full((1, 2), reward), going[None], seen + 1, seen + 1], ended)
    rewards, going, reached = replay.rows.reshape(5, 2, -1)[..., 7:10].T
    assert rewards.tolist() == [[2, 2, 12, 16, 16]] * 2
    assert going.tolist() == [[0, 0, 0.25, 0.5, 1], [0.5, 1, 0.25, 0.5, 1]]
    assert reached.tolist() == [[2, 2, 5, 5, 5]] * 2
