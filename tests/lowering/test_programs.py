"""Lowered programs, run in NumPy, against the float64 reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from codegen import CodegenError
from codegen.lowering import lower
from codegen.lowering.curves import fit_curve, unfolded
from codegen.lowering.fixed_ops import FixedDense, FixedGru, Quantise, ShiftLeft
from codegen.lowering.products import WORDS
from codegen.lowering.sparse import SparseDense
from codegen.model import GRU, Activation, Clip, Dense, Policy, Rescale, Sequential, Standardize
from codegen.model.accuracy import compare
from tests.support.builds import CORE, HOST
from tests.support.policies import Seeded, policies, shapes


def on_integers(policy):
    program = lower(policy, CORE, "float32").program
    assert program.uses_integers
    return program


def error(policy, observations):
    observations = observations.astype(np.float32)
    return np.abs(on_integers(policy).run(observations) - policy.run(observations)).max()


@settings(max_examples=100)
@given(policies())
def test_any_policy_holds_on_inputs_that_export_never_saw(policy):
    observations = Seeded(99).values(12, 3, policy.input_size, scale=1.5)
    for target in (CORE, HOST):
        actions = lower(policy, target, "float32").program.run(observations)
        assert compare(policy.network, observations, actions, policy.run(observations)).passed


@pytest.mark.parametrize("degree", [3, 4, 5])
@pytest.mark.parametrize("name", ["TANH", "FAST_TANH", "GELU", "GELU_ERF", "GELU_TANH", "SILU", "ELU"])
def test_curves_are_as_accurate_as_float32(name, degree):
    activation = Activation[name]
    curve, exponent = fit_curve(activation, degree, WORDS.curve_error), np.array(9)
    x = np.linspace(-(2**31), 2**31 - 1, 400_001).astype(np.int64)
    unit = curve.segment * 2.0 ** (exponent - 32)
    values = curve(x, exponent) * (2.0**-29 if curve.odd else unit)
    assert np.abs(values - activation(x * unit)).max() < 2.0**-23


@pytest.mark.parametrize("activation", [Activation.TANH, Activation.FAST_TANH])
def test_unfolded_curves_are_as_accurate(activation):
    curve, x = (
        unfolded(activation, WORDS.curve_error),
        np.linspace(-(2**31), 2**31 - 1, 400_001).astype(np.int64),
    )
    assert (
        np.abs(curve(x, np.array(10)) * 2.0**-29 - activation(x * curve.segment * 2.0**-22)).max() < 2.0**-23
    )


@pytest.mark.parametrize("activation", ["RELU", "TANH", "IDENTITY", "ELU", "LEAKY_RELU", "SILU"])
def test_the_worst_input_for_each_row_cannot_overflow_it(activation):
    actor = Seeded().chain(50, (40, activation), (30, activation), (3, "IDENTITY"))
    signs = np.sign(actor.layers[0].weights)
    almost_a_power_of_two = np.nextafter(np.float32([[[2.0**-4]], [[1]], [[64]]]), 0)
    observations = almost_a_power_of_two * np.vstack([signs, -signs])
    actions = on_integers(Policy(actor)).run(observations)
    assert compare(actor, observations, actions, actor.run(observations)).passed


@given(shapes())
def test_no_integers_at_all_can_overflow_a_dense_layer(policy):
    """Interval arithmetic on the packed integers, with half a unit of rounding for each product."""
    low = high = None
    for op in lower(policy, CORE, "float32").program.ops:
        if isinstance(op, Quantise | ShiftLeft):
            signed = isinstance(op, Quantise) or low.min() < 0
            low, high = np.full(op.size, -(2.0**31) * signed), np.full(op.size, 2.0**31)
        elif isinstance(op, FixedDense):
            low = np.maximum(low, 0) if isinstance(op, SparseDense) else low
            ends = op.weights * low / 2**32, op.weights * high / 2**32
            low = np.minimum(*ends).sum(axis=1) + np.minimum(op.biases, 0) - op.inputs / 2
            high = np.maximum(*ends).sum(axis=1) + np.maximum(op.biases, 0) + op.inputs / 2
            assert max(-low.min(), high.max(), np.abs(op.weights).max()) < 2**31
            low = np.maximum(low, 0) if op.relu else low * (op.leak or 1) - 1
        if isinstance(op, FixedGru) or (isinstance(op, FixedDense) and op.curve and op.curve.odd):
            high = np.maximum(np.abs(getattr(op, "initial", np.zeros(op.size))), 2.0**29 + 64)
            low = -high


def test_inputs_of_very_different_scales_keep_their_accuracy():
    seeded, scales = Seeded(), 10.0 ** np.arange(-6, 7)
    first, *rest = seeded.chain(13, (32, "RELU"), (32, "TANH"), (4, "IDENTITY")).layers
    policy = Policy(Sequential([replace(first, weights=first.weights / scales), *rest]))
    assert error(policy, seeded.values(1, 200, 13) * scales) < 2e-6


def test_hidden_units_of_very_different_scales_keep_their_accuracy():
    seeded, scales = Seeded(), 10.0 ** np.linspace(-5, 5, 32)
    first, second = seeded.chain(13, (32, "RELU"), (4, "IDENTITY")).layers
    first = Dense(first.weights * scales[:, None], first.biases * scales, "RELU")
    policy = Policy(Sequential([first, replace(second, weights=second.weights / scales)]))
    assert error(policy, seeded.values(1, 200, 13)) < 2e-6


@pytest.mark.parametrize("kinds", [("TANH", "TANH"), ("RELU", "GRU"), ("GELU", "RELU")], ids=str)
@pytest.mark.parametrize(
    "change",
    [
        lambda array: array * (array.ndim == 2),
        lambda array: array * (np.arange(len(array)) % 2)[:, None] if array.ndim == 2 else array,
        lambda array: 3 * array * (np.abs(array) > np.quantile(np.abs(array), 0.9)),
    ],
    ids=["no biases", "dead units", "pruned"],
)
def test_weights_as_training_leaves_them_stay_on_integers(kinds, change):
    actor = Seeded().chain(20, (32, kinds[0]), (32, kinds[1]), (4, "IDENTITY"))
    layers = [replace(layer, **{k: change(v) for k, v in layer.parameters.items()}) for layer in actor.layers]
    assert error(Policy(Sequential(layers)), Seeded(1).values(50, 2, 20)) < 3e-6


def test_an_input_that_nothing_reads_may_be_huge():
    seeded = Seeded()
    first, second = seeded.chain(8, (16, "TANH"), (2, "IDENTITY")).layers
    policy = Policy(Sequential([replace(first, weights=first.weights * (np.arange(8) > 0)), second]))
    assert error(policy, seeded.values(1, 50, 8) * [1e30, *[1] * 7]) < 1e-6


def test_a_clip_behind_a_large_mean_keeps_its_digits():
    seeded, mean = Seeded(), np.full(4, 101325.123)
    actor = Sequential([Standardize(mean, np.full(4, 0.05)), seeded.chain(4, (16, "TANH"), (2, "IDENTITY"))])
    policy = Policy(actor, observation_clip=Clip(mean - 20, mean + 20))
    assert error(policy, mean + seeded.values(1, 200, 4, scale=30)) < 1e-6


def test_a_scaled_action_never_leaves_its_bounds():
    bound = np.ones(3)
    policy = Policy(
        Seeded().dense(4, 3),
        action_clip=Clip(-bound, bound),
        action_scale=Rescale(0.35 * bound, 0.35 * bound),
    )
    actions = lower(policy, CORE, "float32").program.run(Seeded(1).values(1, 500, 4, scale=3))
    assert (actions.min(), actions.max()) == (0, np.float32(0.7))


def test_a_memory_that_is_held_does_not_drift():
    gru = Seeded().gru(4, 8)
    biases = gru.biases_input + np.repeat([0, 14, 0], 8)
    slow = GRU(gru.weights_input, biases, gru.weights_hidden, gru.biases_hidden, gru.initial_hidden_state)
    assert error(Policy(slow), Seeded(1).values(3000, 1, 4)) < 5e-6


def test_weights_that_integers_cannot_hold_get_floats():
    dense = Seeded().dense(20, 20, "TANH")
    policy = Policy(replace(dense, biases=dense.biases + 1e7 * (np.arange(20) == 0)))
    lowered = lower(policy, CORE, "float32")
    assert lowered.fell_back and not lowered.program.uses_integers and lowered.error < 1e-6


def test_weights_that_nothing_can_hold_are_refused():
    huge = Dense(np.full((2, 2), 1e30), np.zeros(2))
    with pytest.raises(CodegenError, match="float32 cannot reproduce"):
        lower(Policy(Sequential([huge, huge])), CORE, "float32")
