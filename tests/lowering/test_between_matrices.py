"""Joins, sums, products, normalisers and LSTM cells stay on integers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.lowering import lower
from codegen.lowering.fixed import FixedKernels
from codegen.lowering.fixed_ops import Block
from codegen.lowering.planner import assemble
from codegen.lowering.products import PAIRS, WORDS
from codegen.lowering.steps import flattened
from codegen.lowering.tiling import TUNINGS
from codegen.model import (
    Activate,
    Clip,
    Combine,
    GraphBuilder,
    LayerNorm,
    Policy,
    Rescale,
    Select,
    Sequential,
    Standardize,
)
from codegen.model.accuracy import compare
from codegen.model.probes import probes
from codegen.persist_code.c import c_files
from codegen.targets import TARGETS
from codegen.toolchain.bench import count_cycles
from tests.support.builds import CORE, HOST, SANITISED, STRICT, running
from tests.support.policies import Seeded

SMALL_CORE = TARGETS["cortex-m0plus"]
MEANS, SPREADS = np.float32([101325, 0, -9.81, 15.5, 0.1]), np.float32([20, 1, 0.03, 0.5, 300])


def gated_residual(gate=None):
    seeded, builder = Seeded(), GraphBuilder(9)
    add, x = builder.add, builder.input
    hidden = add(seeded.dense(9, 9, "RELU"), x)
    skipped = add(Activate(9, "ELU"), add(Combine(9, "sum"), x, add(seeded.dense(9, 9), hidden)))
    gated = add(Combine(9, "product"), add(gate or seeded.dense(9, 9, "SIGMOID"), skipped), hidden)
    change = add(Combine(9, "difference"), gated, add(seeded.dense(9, 9, "TANH"), gated))
    return Policy(builder.graph(add(seeded.dense(21, 3), x, change, add(Select(9, range(2, 5)), skipped))))


def normalised(*after):
    return Policy(Sequential([Standardize(MEANS, 1 / SPREADS), *after]))


def uneven():
    first, second = Seeded().chain(5, (8, "RELU"), (2, "IDENTITY")).layers
    return Policy(Sequential([replace(first, weights=first.weights * [1, 0, 1e-3, 0.03, 1]), second]))


def with_layer_norms():
    seeded = Seeded()
    first, second = (LayerNorm(seeded.values(size), seeded.values(size)) for size in (12, 7))
    middle = Activate(12, "RELU"), seeded.dense(12, 7, "RELU"), second, Activate(7, "TANH")
    return Policy(Sequential([seeded.dense(5, 12), first, *middle, seeded.dense(7, 2)]))


CASES = {
    "graph": gated_residual,
    "normaliser": lambda: normalised(Seeded().chain(5, (16, "RELU"), (2, "IDENTITY"))),
    "clip": lambda: normalised(Clip([-2] * 5, [5] * 5), Seeded().chain(5, (16, "TANH"), (2, "IDENTITY"))),
    "uneven inputs": uneven,
    "layer norm": with_layer_norms,
    "lstm": lambda: normalised(Seeded().lstm(5, 7), Seeded().dense(7, 2)),
}


def built(policy, target, product=WORDS):
    return assemble(
        flattened(policy), FixedKernels(product=product), TUNINGS[0]._replace(family=target.family)
    )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("precision", ["float32", "int16"])
def test_nothing_takes_float_arithmetic_without_an_fpu(case, precision):
    *others, last = lower(CASES[case](), SMALL_CORE, precision).program.ops
    assert last.builds_floats and "real" not in {op.writes for op in others}


def test_floats_that_are_built_from_integers_are_rounded_to_nearest():
    policy = Policy(Seeded().dense(1, 50))
    dequantise = built(policy, SMALL_CORE).ops[-1]
    sizes = [0, 1, 3, 2**24 - 1, 2**25 - 1, 2**31 - 1, *Seeded().rng.integers(2 ** np.arange(2, 32))]
    integers = np.outer([*sizes, *np.negative(sizes)], np.ones(50, int))
    for shift in (0, dequantise.largest_shift):
        exact = integers * dequantise.columns[:, 0].astype(float) * 2.0**shift
        floats = dequantise.run(Block(integers, np.full((len(integers), 1), shift)))
        assert (np.abs(floats - exact) <= 0.52 * np.abs(np.spacing(floats))).all()


def test_uneven_inputs_without_means_take_the_short_way_to_integers():
    assert [op.template for op in built(uneven(), SMALL_CORE).ops[:2]] == ["peak", "balance"]


@pytest.mark.parametrize("case", CASES)
def test_the_compiled_code_gives_the_twins_bits(case):
    policy = CASES[case]()
    observations = probes(policy, 3)
    for target, on, product, flags in (
        (SMALL_CORE, HOST, WORDS, SANITISED),
        (SMALL_CORE, SMALL_CORE, PAIRS, ["-Os"]),
    ):
        program = built(policy, target, product)
        with running(policy, on, flags=[*flags, *STRICT], files=c_files(policy, program, "policy")) as runner:
            assert np.array_equal(runner.run(observations), program.run(observations))


@pytest.mark.parametrize("case", ["graph", "lstm"])
@pytest.mark.parametrize("level", ["-Os", "-O2"])
def test_the_assembly_gives_those_bits_in_constant_time(case, level):
    policy = CASES[case]()
    program, observations = built(policy, CORE), probes(policy, 2)
    with running(policy, flags=[level, *STRICT], files=c_files(policy, program, "policy")) as core:
        assert np.array_equal(core.run(observations), program.run(observations))
        assert len({count_cycles(core, CORE.core, x).core for x in observations[0]}) == 1


@settings(max_examples=30)
@given(st.sampled_from(list(CASES)), st.integers(0, 2**16), st.sampled_from([0, 1e-3, 1, 5]))
def test_they_are_as_accurate_as_floats(case, seed, gain):
    policy = CASES[case]()
    noise = gain * Seeded(seed).values(6, 4, policy.input_size)
    observations = np.float32(MEANS + SPREADS * noise if case in ("normaliser", "clip", "lstm") else noise)
    actions = built(policy, SMALL_CORE).run(observations)
    assert compare(policy.network, observations, actions, policy.run(observations)).share < 0.5


def test_a_small_gate_on_a_huge_value_takes_floats_but_leaves_the_matrices_their_integers():
    policy = gated_residual(Activate(9, "SIGMOID"))
    observations, program = Seeded().values(4, 4, 9), lower(policy, CORE, "float32").program
    assert program.uses_integers and "product_9" in {op.kernel for op in program.ops}
    assert np.abs(built(policy, CORE).run(observations) - policy.run(observations)).max() < 2e-6


def test_a_clipped_outlier_takes_no_bits_from_the_other_inputs():
    policy, observations = CASES["clip"](), np.float32(MEANS + SPREADS * Seeded().values(1, 10, 5))
    observations[..., 1] = 1e30 * np.sign(observations[..., 1])
    assert np.abs(built(policy, SMALL_CORE).run(observations) - policy.run(observations)).max() < 1e-6


def test_a_normaliser_that_integers_cannot_hold_keeps_its_floats():
    policy = Policy(Sequential([Rescale([-1, 1], [0, -1e9]), Seeded().dense(2, 2)]))
    assert built(policy, SMALL_CORE).ops[0].template == "affine"


def test_a_cell_can_count_far_up_and_back_down():
    lstm = Seeded().lstm(1, 1)
    rows = {"weights_input": np.array([[0], [0], [30], [0]]), "biases_input": np.array([40, 40, 0, 40])}
    policy = Policy(replace(lstm, **rows, weights_hidden=np.zeros((4, 1)), initial_cell_state=[0.5]))
    observations = np.repeat(np.float32([1, -1]), [600, 601]).reshape(-1, 1, 1)
    assert built(policy, CORE).run(observations)[-2:].ravel() == pytest.approx(np.tanh([0.5, -0.5]), abs=2e-5)
