"""The int16 and int8 programs, run in NumPy, against the float64 reference."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import codegen
from codegen import CodegenError
from codegen.evaluation.controllers import Library
from codegen.lowering import lower
from codegen.lowering.curves import fit_lines
from codegen.lowering.elementwise import FixedMap
from codegen.lowering.fixed import FixedKernels
from codegen.lowering.fixed_ops import FixedDense, FixedGru, Narrow, Quantise
from codegen.lowering.lstm import FixedCells, hidden_scale
from codegen.lowering.planner import assemble
from codegen.lowering.products import (
    BYTES,
    HALVES,
    LONG_PAIRS,
    OVERLAPPING_BYTES,
    PAIRS,
    SHIFTED_PAIRS,
    WORDS,
)
from codegen.lowering.rounding import cancelling
from codegen.lowering.steps import flattened
from codegen.lowering.tiling import TUNINGS
from codegen.model import GRU, LSTM, Activation, Dense, Example, Policy, Rescale, Sequential, Standardize
from codegen.persist_code.c import c_files
from tests.support.builds import CORE, HOST, failures, running, sources
from tests.support.policies import ROOT, Seeded, policies, raptor

NARROW = [("int16", 2e-3), ("int8", 0.1)]


def error(policy, precision, observations):
    observations = observations.astype(np.float32)
    expected = policy.run(observations)
    return np.abs(lower(policy, CORE, precision).program.run(observations) - expected).max()


def test_raptor_holds_its_error_for_100_000_steps():
    policy = raptor()
    observations = Seeded(5).values(100_000, 1, 22)
    # The second half wanders slowly, as a flight does, so that the memory has something to hold.
    observations[50_000:] = np.sin(np.arange(50_000)[:, None, None] * Seeded(6).values(22, scale=0.003))
    lowered, always = lower(policy, CORE, "int16"), np.ones(100_000, bool)
    actions = Library(policy, lowered.program).replayed(observations[:, 0], resets=~always, commits=always)
    largest = np.abs(actions - policy.run(observations)[:, 0]).max()
    assert largest < 2e-3
    assert largest < 4 / 3 * lowered.error, "export's sample must leave no more room than it claims"


@pytest.mark.parametrize("hold", [6, 10, 14])
def test_a_memory_that_is_held_does_not_drift(hold):
    gru = Seeded().gru(4, 8)
    biases = gru.biases_input + np.repeat([0, hold, 0], 8)
    slow = GRU(gru.weights_input, biases, gru.weights_hidden, gru.biases_hidden, gru.initial_hidden_state)
    assert error(Policy(slow), "int16", Seeded(1).values(3000, 1, 4)) < 2e-3


def test_an_lstm_cell_that_is_held_does_not_drift():
    lstm = Seeded().lstm(4, 8)
    slow = replace(lstm, biases_input=lstm.biases_input + np.repeat([-6, 6, 0, 0], 8))
    assert error(Policy(slow), "int16", Seeded(1).values(2000, 1, 4)) < 2e-3


@pytest.mark.parametrize(("precision", "allowed"), NARROW)
def test_inputs_of_very_different_scales_keep_their_accuracy(precision, allowed):
    seeded, scales = Seeded(), 10.0 ** np.arange(-6, 7)
    first, *rest = seeded.chain(13, (32, "RELU"), (32, "TANH"), (4, "IDENTITY")).layers
    actor, seen = (
        Sequential([replace(first, weights=first.weights / scales), *rest]),
        seeded.values(9, 1, 13) * scales,
    )
    unscaled = Policy(actor, Example(seen, actor.run(seen)))
    assert error(unscaled, precision, seeded.values(1, 200, 13) * scales) < allowed / 2
    normalised = Policy(Sequential([Standardize(5000 * scales, 1 / scales), first, *rest]))
    assert error(normalised, precision, (5000 + seeded.values(1, 200, 13)) * scales) < allowed / 2


@settings(max_examples=60)
@given(
    policies(),
    st.sampled_from([PAIRS, LONG_PAIRS, SHIFTED_PAIRS, BYTES, OVERLAPPING_BYTES]),
    st.sampled_from([0, 500]),
)
def test_no_input_can_overflow_a_weight_or_a_sum(policy, product, slack):
    """Interval arithmetic on the integers themselves."""

    def ends(product, narrow, weights, *span):
        largest = 2 ** (product.weight_bits - 1)
        assert -largest <= weights.min() <= weights.max() < largest
        weights, span = product.as_read(weights) / 2**product.dropped, np.array(span).astype(np.int64)
        if product.is_narrow:
            span = narrow.scaled(span)
            assert -span.min() < 2**15 > span.max()
        terms, rounding = (weights * span[0], weights * span[1]), weights.shape[1]
        return np.array(
            [np.minimum(*terms).sum(axis=1) - rounding, np.maximum(*terms).sum(axis=1) + rounding]
        )

    program = assemble(flattened(policy), FixedKernels(product=product, slack=slack), TUNINGS[0])
    assume(program.matrices)
    source, narrow, sums, checked = None, None, None, 0
    starts = [leaf.initial_hidden_state for leaf, _ in policy.network.leaves() if isinstance(leaf, LSTM)]
    assume(
        all(map(hidden_scale, starts))
    )  # a larger one stays in floats, whose join these bounds do not model
    hidden = iter(starts)
    for op, following in pairwise([*program.ops, None]):
        source = op if isinstance(op, FixedCells | FixedMap) else source
        if isinstance(op, Quantise):
            source, narrow = op, op.narrow
        narrow = op if isinstance(op, Narrow) else narrow
        sums = sums if isinstance(op, FixedDense) else None  # the last layer's, if they pass directly
        if not isinstance(op, FixedDense | FixedGru):
            continue
        high = 2**31 - 1
        if isinstance(source, FixedGru):
            high = max(np.abs(source.initial).max(), 2**29 * 1.001 / 2**source.excess)
        elif isinstance(source, FixedCells):
            high = 2**29 * 1.002
        elif isinstance(source, FixedDense | FixedMap) and source.curve and source.curve.odd:
            high = np.abs(source.curve(np.arange(-(2**20), 2**20, 7), np.array(20))).max()
        span = 0 if getattr(source, "relu", False) else -int(high) - 1, int(high)
        if sums is not None and not source.curve:
            span = sums.clip(0 if source.relu else None) * [[source.leak or 1], [1]] / 2**source.coarser
        elif sums is not None and not source.curve.odd:
            bent = source.curve(np.linspace(*sums, 500).astype(np.int64), np.array(source.exponent))
            span = bent.min(axis=0), np.maximum(bent.max(axis=0), sums[1])
        if isinstance(following, FixedCells) and source.size < op.inputs:  # the hidden state is joined to it
            held, sizes = 2**29 * 1.002 * max(1, np.abs(next(hidden)).max()), [source.size, following.size]
            span = np.repeat([span[0], -int(held)], sizes), np.repeat([span[1], int(held)], sizes)
        elif isinstance(following, FixedCells):
            next(hidden)
        if isinstance(op, FixedDense):
            biases = np.array([op.biases.clip(None, 0), op.biases.clip(0)])
            total = ends(op.product, narrow, op.weights, *span) + biases
            sums = total if op.gains is None else total * op.gains / 2**16
        else:
            held = int(max(np.abs(op.initial).max(), 2**29 * 1.001 / 2**op.excess))
            driven = ends(product, narrow, op.sums.weights_input, *span)
            recalled = ends(product, op.narrow, op.sums.weights_hidden, -held, held)
            total = np.abs(driven + recalled).max(axis=0) + np.abs(op.sums.biases)
            total[2::3] += np.abs(op.sums.candidate_biases)
        assert np.abs(total).max() < 2**31
        source, narrow, checked = op, op.narrow if isinstance(op, FixedDense) else None, checked + 1
    assert checked == len(program.matrices) > 0


@pytest.mark.parametrize(("precision", "allowed"), NARROW)
@pytest.mark.parametrize("activation", ["RELU", "TANH"])
def test_the_worst_input_for_each_row_is_only_rounded(precision, allowed, activation):
    actor = Seeded().chain(50, (40, activation), (3, "IDENTITY"))
    signs = np.sign(actor.layers[0].weights)
    observations = np.nextafter(np.float32([[[1]], [[2]]]), 0) * np.vstack([signs, -signs])
    assert error(Policy(actor), precision, observations) < allowed * np.abs(actor.run(observations)).max()


def test_a_tighter_tolerance_takes_slower_kernels_then_wider_layers_and_then_refuses():
    usual, tight, tighter = (lower(raptor(), CORE, "int16", error) for error in (None, 7e-4, 1e-4))
    assert set(usual.program.products.values()) == {PAIRS, HALVES}
    assert LONG_PAIRS in tight.program.products.values()
    assert tight.error <= 7e-4 < usual.error and not tight.program.wider_layers
    assert tighter.error <= 1e-4 and tighter.program.wider_layers["layer_1"] == 32
    with pytest.raises(CodegenError, match=r"int16 cannot reproduce.*where 1e-08 is allowed.*tolerance"):
        lower(raptor(), CORE, "int16", 1e-8)


@pytest.mark.parametrize("on", [CORE, HOST], ids=["core", "host"])
def test_int16_takes_a_trained_pendulum(on):
    policy = codegen.load(ROOT / "tests/data/cases/pendulum_seed0.h5")
    with running(policy, on, files=sources(policy, on, precision="int16")) as runner:
        assert not failures(policy, runner, "int16")


@pytest.mark.parametrize("product", [PAIRS, BYTES], ids=lambda product: product.name)
@pytest.mark.parametrize("activation", [Activation.TANH, Activation.FAST_TANH])
def test_lines_follow_their_curve_and_never_pass_one(activation, product):
    lines, exponent = fit_lines(activation, product.curve_error), np.array(11)
    x = np.linspace(-(2**31), 2**31 - 1, 400_001).astype(np.int64)
    values = lines(x, exponent) / lines.one
    assert np.abs(values - activation(x * lines.segment * 2.0 ** (exponent - 32))).max() < product.curve_error
    assert (values.min(), values.max()) == (-1, 1) and np.abs(lines.table).max() < 2**31


def test_int16_finds_the_layer_whose_error_piles_up_in_a_memory():
    policy = codegen.load(ROOT / "tests/data/cases/hover_seed201.h5")
    program, normaliser = lower(policy, CORE, "int16").program, policy.actor.layers[0]
    assert program.weight_bits == 16 and len(program.wider_layers) < 2
    waves = np.sin(np.arange(400)[:, None, None] * Seeded(6).values(8, 25, scale=0.01))
    observations = (normaliser.mean + waves / normaliser.factor).astype(np.float32)
    assert np.abs(program.run(observations) - policy.run(observations)).max() < 2e-3


@pytest.mark.parametrize("products", [(WORDS, PAIRS, BYTES), (OVERLAPPING_BYTES, WORDS, LONG_PAIRS)])
@pytest.mark.parametrize("middle", ["RELU", "TANH", "GRU"])
def test_layers_of_one_shape_can_differ_in_their_products(products, middle):
    seeded = Seeded()
    first, second, last = seeded.chain(6, (6, "TANH"), (6, middle.replace("GRU", "RELU")), (6, "TANH")).layers
    policy = Policy(Sequential([first, seeded.gru(6, 6) if middle == "GRU" else second, last]))
    closer = {f"layer_{index}": product for index, product in enumerate(products)}
    program = assemble(flattened(policy), FixedKernels(closer=closer), TUNINGS[0])
    assert program.products == closer
    observations = seeded.values(4, 2, 6).astype(np.float32)
    with running(policy, files=c_files(policy, program, "policy")) as core:
        assert np.array_equal(core.run(observations), program.run(observations))
        assert np.abs(core.run(observations) - policy.run(observations)).max() < 0.03


@pytest.mark.parametrize("product", [BYTES, OVERLAPPING_BYTES], ids=lambda product: product.name)
def test_rounding_errors_cancel_on_unseen_inputs_of_the_same_kind(product):
    mixing, exact = Seeded(1).values(5, 41), Seeded(2).values(9, 41, scale=60).clip(-127, 127)
    seen, unseen = (Seeded(seed).values(300, 5) @ mixing for seed in (3, 4))
    rounded = cancelling(exact, seen.T @ seen, product)
    errors, plain = (product.as_read(weights) - exact for weights in (rounded, product.rounded(exact)))
    assert np.std(unseen @ errors.T) < np.std(unseen @ plain.T) / 1.5
    assert np.abs(errors).mean(axis=1).max() <= 0.5 and -128 <= rounded.min() <= rounded.max() <= 127


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-127, 127)))
def test_overlapping_bytes_round_as_finely_as_plain_ones(weights):
    rows, columns = weights.shape
    words = OVERLAPPING_BYTES.words(OVERLAPPING_BYTES.rounded(weights)[None], by_rows=True).astype("<i4")
    # What SMLAD sees in each word after a shift by one byte, and before it.
    seen = np.stack([(words << 8).view("<i2"), words.view("<i2")]).reshape(2, -(-rows // 2), -1)
    seen = seen.transpose(1, 0, 2).reshape(rows + rows % 2, -1)[:rows, :columns]
    assert np.abs(seen / 256 - weights).max() <= 0.5 + 1e-9


def test_int8_unpacks_its_bytes_where_a_wide_layer_leaves_too_few_bits():
    narrow, wide = (Policy(Seeded().chain(48, (n, "RELU"), (4, "IDENTITY"))) for n in (64, 8192))
    assert set(lower(narrow, CORE, "int8").program.products.values()) == {OVERLAPPING_BYTES}
    assert lower(wide, CORE, "int8").program.products["layer_1"] is BYTES


def test_a_policy_that_int8_ruins_is_refused_unless_the_user_accepts_it():
    # The action is the small difference of two large, nearly equal units.
    weights = Seeded().values(1, 16) + [[0], [0.002]] * Seeded(1).values(2, 16)
    policy = Policy(Sequential([Dense(weights, np.zeros(2)), Dense([[100, -100]], [0], "TANH")]))
    with pytest.raises(CodegenError, match="int8 cannot reproduce"):
        lower(policy, CORE, "int8")
    assert lower(policy, CORE, "int8", 2).error > 0.1


@pytest.mark.parametrize("ending", [{"weights": 1e-3}, {"scale": (1e-3, 0)}, {"scale": (1, 1500)}], ids=str)
def test_the_units_of_an_action_do_not_hide_that_ruin(ending):
    weights = Seeded().values(1, 32) + [[0], [0.002]] * Seeded(1).values(2, 32)
    difference = Dense(np.array([[100, -100]]) * ending.get("weights", 1), [0])
    scale = Rescale(*np.array(ending["scale"])[:, None]) if "scale" in ending else None
    with pytest.raises(CodegenError, match="int8 cannot reproduce"):
        lower(Policy(Sequential([Dense(weights, np.zeros(2)), difference]), action_scale=scale), HOST, "int8")


def test_a_sampled_error_near_the_default_tolerance_is_refused():
    weights = Seeded().values(1, 16) + [[0], [0.1]] * Seeded(1).values(2, 16)
    policy = Policy(Sequential([Dense(weights, np.zeros(2)), Dense([[1.3, -1.3]], [0], "TANH")]))
    assert 0.075 < lower(policy, HOST, "int8", 0.1).error < 0.1
    with pytest.raises(CodegenError, match="int8 cannot reproduce"):
        lower(policy, HOST, "int8")


@pytest.mark.parametrize("tolerance", [0, -1, np.nan, np.inf])
def test_a_tolerance_must_be_positive(tolerance):
    with pytest.raises(CodegenError, match="positive number"):
        lower(raptor(), CORE, "int16", tolerance)


@pytest.mark.parametrize("inputs", [1, 7, 20_000])
def test_the_twin_rounds_each_long_product_as_integers_do(inputs):
    rng = np.random.default_rng(inputs)
    weights, x = (rng.integers(-(2**31), 2**31, (rows, inputs)) for rows in (3, 4))
    weights[0], x[0], x[1] = 2**16, 2**15, 2**15 - 1  # ties, and just under them
    expected = (x[:, None] * weights + 2**31 >> 32).sum(axis=2)
    assert np.array_equal(WORDS.add(np.zeros(3, np.int64), weights, x), expected)
