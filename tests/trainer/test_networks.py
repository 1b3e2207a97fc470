import tracemalloc
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codegen import CodegenError
from codegen.model import MLP, Activation, Dense, MultiAgent, Sequential
from tests.support.policies import Seeded
from trainer.mirrors import Mirror
from trainer.nn import Network, dense, gru, mlp, standardize
from trainer.optimisers import SGD, Adam, WhitenedAdam


def numeric_gradient(loss, values):
    result = np.zeros_like(values)
    for index in np.ndindex(values.shape):
        kept = values[index]
        values[index] = kept + 1e-6
        above = loss()
        values[index] = kept - 1e-6
        result[index] = (above - loss()) / 2e-6
        values[index] = kept
    return result


def check_passes(layers, steps=3, batch=2):
    rng, network = np.random.default_rng(0), Network(layers, dtype=np.float64)
    x, dy = (rng.normal(size=(steps, size, batch)) for size in (layers.input_size, layers.output_size))
    np.testing.assert_allclose(network.evaluate(x), layers.run(x.swapaxes(1, 2)).swapaxes(1, 2), atol=1e-12)

    resets = rng.random((steps, batch)) < 0.3
    memory = rng.normal(size=network.memory(batch).shape) if batch % 2 else None

    def loss():
        return (network.evaluate(x, memory if memory is None else memory.copy(), resets) * dy).sum()

    network.forward(x, memory, resets)
    wanted = numeric_gradient(loss, network.parameters)  # these evaluations must not disturb `backward`
    dx = network.backward(dy, to_input=True)
    np.testing.assert_allclose(network.gradient, wanted, atol=1e-6)
    np.testing.assert_allclose(dx, numeric_gradient(loss, x), atol=1e-6)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("activation", list(Activation))
def test_dense_gradients_match_finite_differences(activation, steps):
    seeded = Seeded()
    check_passes(Sequential([Dense(seeded.values(6, 3, scale=2), seeded.values(6), activation)]), steps, 4)


@pytest.mark.parametrize("steps", [1, 3])
def test_each_kind_of_layer_may_follow_each(steps):
    seeded = Seeded()
    kinds = seeded.standardize(2), seeded.dense(2, 2, "RELU"), seeded.dense(2, 2, "TANH"), seeded.gru(2, 2)
    for pair in product(kinds, repeat=2):
        check_passes(Sequential([seeded.dense(2, 2), *pair]), steps)


@st.composite
def trees(draw):
    seeded, agents = Seeded(draw(st.integers(0, 99))), draw(st.integers(1, 3))
    layers, size = [], draw(st.integers(1, 3))
    for kind in draw(st.lists(st.sampled_from(["standardize", "dense", "gru", "fast", "mlp"]), max_size=3)):
        width = size if kind == "standardize" else draw(st.integers(1, 3))
        made = {
            "standardize": seeded.standardize(size),
            "dense": seeded.dense(size, width, "TANH"),
            "gru": seeded.gru(size, width),
            "fast": seeded.gru(size, width, fast=True),
            "mlp": MLP([seeded.dense(size, 3, "RELU"), seeded.dense(3, width)]),
        }
        layers.append(made[kind])
        size = width
    body = Sequential([*layers, seeded.dense(size, 2)])
    shared = MultiAgent(body, agents)
    return draw(st.sampled_from([body, shared, Sequential([shared, seeded.gru(2 * agents, 2)])]))


@given(trees(), st.integers(1, 4), st.integers(1, 3))
def test_any_tree_matches_the_reference_and_finite_differences(layers, steps, batch):
    check_passes(layers, steps, batch)


def recurrent(seed=0):
    rng = np.random.default_rng(seed)
    return Network(
        Sequential([standardize(3), dense(rng, 3, 8, "RELU"), gru(rng, 8, 4), mlp(rng, [4, 8, 2], std=0.5)])
    )


X = np.random.default_rng(1).normal(size=(6, 3, 5)).astype(np.float32)


def test_steps_continue_a_sequence_and_a_reset_begins_one():
    network = recurrent()
    memory, resets = network.memory(5), np.zeros((6, 5), bool)
    np.testing.assert_allclose([network.step(x, memory) for x in X], network.evaluate(X), atol=1e-6)
    resets[2, 1] = True
    np.testing.assert_allclose(
        network.evaluate(X, None, resets)[2:, :, 1], network.evaluate(X[2:])[..., 1], atol=1e-6
    )


def test_results_are_not_overwritten_by_later_calls():
    network = recurrent()
    first = network.evaluate(X)
    kept = first.copy()
    network.evaluate(-X)
    assert np.array_equal(first, kept)


def test_gradients_add_up_and_can_go_to_the_input_alone():
    network = recurrent()
    dy = network.forward(X)
    assert network.backward(dy) is None
    once = network.gradient.copy()
    assert network.backward(dy, to_input=True, to_parameters=False).any()
    assert np.array_equal(network.gradient, once)
    network.backward(dy)
    np.testing.assert_allclose(network.gradient, 2 * once)
    assert network.gradient_norm() == pytest.approx(2 * np.linalg.norm(once))
    network.clip_gradient(0.01)
    np.testing.assert_allclose(network.gradient, once * 0.01 / np.linalg.norm(once), rtol=1e-5)
    network.clip_gradient(1)
    assert network.gradient_norm() == pytest.approx(0.01)


def test_seeds_copies_differences_and_files(tmp_path):
    network = recurrent()
    assert network.difference(recurrent()) == 0 < network.difference(recurrent(1))
    network.track(X)
    network.log_std[:] = [-1, -2]
    network.save(tmp_path / "network.h5")
    for twin in (network.copy(), Network.load(tmp_path / "network.h5")):
        assert twin.difference(network) == 0
        twin.parameters[3] += 0.25
        assert twin.difference(network) == pytest.approx(0.25)
        twin.parameters[3] = np.nan
        assert network.is_finite() and not twin.is_finite()


def test_running_statistics_are_those_of_all_the_data():
    network = Network(Sequential([standardize(3), dense(np.random.default_rng(0), 3, 1)]))
    data = X * np.array([[20], [1e-3], [0]]) + np.array([[101_325], [0], [7]])
    for part in (data[:1], data[1:3], data[3:]):
        network.track(part)
    scaling = network.frozen().layers[0]
    np.testing.assert_allclose(scaling.mean, data.mean((0, 2)), rtol=1e-6)
    np.testing.assert_allclose(scaling.precision, [*1 / data.std((0, 2))[:2], 1], rtol=1e-6)


def test_passes_allocate_no_layer_buffers_after_the_first():
    network, x = Network(mlp(np.random.default_rng(0), [4, 256, 256, 1])), np.ones((1, 4, 1024), np.float32)
    network.backward(network.forward(x))
    tracemalloc.start()
    network.backward(network.forward(x))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 256 * 1024 * 4 / 2


def test_optimisers_follow_their_formulas():
    start = recurrent().parameters.astype(float)
    gradients = np.random.default_rng(2).normal(size=(5, len(start)))
    sgd, adam = (
        SGD(recurrent(), 0.1),
        Adam(recurrent(), 0.01, betas=(0.8, 0.9), epsilon=1e-3, weight_decay=0.5),
    )
    wanted, mean, square = start.copy(), 0, 0
    for step, gradient in enumerate(gradients, 1):
        for optimiser in (sgd, adam):
            optimiser.network.gradient += gradient
            optimiser.step()
        mean, square = 0.8 * mean + 0.2 * gradient, 0.9 * square + 0.1 * gradient**2
        wanted[:-2] *= 1 - 0.01 * 0.5
        wanted -= 0.01 * mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.9**step)) + 1e-3)
    np.testing.assert_allclose(sgd.network.parameters, start - 0.1 * gradients.sum(0), atol=1e-6)
    np.testing.assert_allclose(adam.network.parameters, wanted, atol=1e-6)

    adam.reset()
    adam.weight_decay, adam.network.gradient[:] = 0, 1000
    adam.step()
    np.testing.assert_allclose(adam.network.parameters, wanted - 0.01, atol=1e-6)


@pytest.mark.parametrize("kind", [Adam, WhitenedAdam])
def test_tied_weights_stay_symmetric_as_they_learn(kind):
    swap = Mirror(np.array([1, 0]), np.ones(2))
    pairs = [(Mirror.flipping(-1, 1, 1), swap), (Mirror.flipping(1, -1, -1), Mirror.flipping(-1, -1))]
    network = recurrent()
    network.tie(pairs)
    optimiser = kind(network, 0.01)
    for _ in range(5):
        network.backward(network.forward(X) - X[:, 1:2] * (1 + X[:, :1] * [[1], [-1]]))
        optimiser.step()
    y = network.evaluate(X)
    assert y.std() > 0.01
    for before, after in pairs:
        mirrored = network.evaluate(before.signs[:, None] * X[:, before.order])
        np.testing.assert_allclose(mirrored, after.signs[:, None] * y[:, after.order], atol=1e-6)


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(CodegenError, match=r"no backward pass.*lstm"):
        Network(Seeded().lstm(2, 2))
    with pytest.raises(CodegenError, match=r"not \[steps, 3, batch\]"):
        recurrent().evaluate(X.swapaxes(1, 2))


def test_a_gradient_of_another_shape_is_refused_and_not_spread():
    network = recurrent()
    with pytest.raises(CodegenError, match="but the output was"):
        network.backward(network.forward(X)[..., :1])


def test_whitened_steps_fit_correlated_inputs_sooner():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(8, 256)) + 2 * rng.normal(size=256) + 2).astype(np.float32)
    wanted, errors = (x[:1] - x[1:2]) * 2, {}
    for kind in (Adam, WhitenedAdam):
        network = Network(Dense(np.zeros((1, 8)), np.zeros(1)))
        optimiser = kind(network, 0.02)
        for _ in range(60):
            network.backward(error := network.forward(x) - wanted)
            optimiser.step()
        errors[kind] = error.std()
    assert errors[WhitenedAdam] < errors[Adam] / 3
