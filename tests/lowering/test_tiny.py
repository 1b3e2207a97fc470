"""Tiny networks run in one kernel, with one guard."""

from dataclasses import replace

import numpy as np
import pytest

from codegen.cli.reports import size_rows
from codegen.lowering import lower
from codegen.model import Dense, Policy, Sequential
from codegen.targets import TARGETS
from codegen.toolchain.runner import Status
from tests.support.builds import CORE, CORE_COMPILERS, HOST, STRICT, failures, running
from tests.support.policies import Seeded

SHAPES = [
    (3, (8, "RELU"), (1, "IDENTITY")),
    (4, (24, "RELU"), (3, "RELU")),
    (1, (5, "IDENTITY"), (1, "RELU"), (6, "RELU"), (2, "IDENTITY")),
    (2, (40, "RELU"), (1, "IDENTITY")),
    (36, (2, "RELU")),
    (5, (31, "RELU")),
    (28, (3, "IDENTITY"), (29, "IDENTITY")),
    (7, (11, "RELU"), (2, "IDENTITY")),
    (6, (12, "RELU"), (8, "RELU"), (2, "IDENTITY")),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", ["cortex-m4f", "cortex-m7", "cortex-m33", "host"])
def test_it_is_right_and_refuses_even_an_input_that_nothing_reads(shape, name):
    on = TARGETS[name]
    tuned_for, flags = (CORE, ["-O3", "-ffast-math"]) if on is HOST else (on, ["-Os"])
    first, *rest = Seeded().chain(*shape).layers
    unread = np.arange(shape[0]) == 1
    policy = Policy(Sequential([replace(first, weights=first.weights * ~unread), *rest]))
    assert [op.template for op in lower(policy, tuned_for, "float32").program.ops] == ["tiny_layers"]
    with running(policy, on, tuned_for, flags=[*flags, *STRICT]) as runner:
        assert not failures(policy, runner)
        before = runner.step(np.ones(shape[0])).action.copy()
        for poisoned in np.where(np.eye(shape[0]), -np.inf, 0.5):
            status, action = runner.step(poisoned)
            assert status is Status.NOT_FINITE and np.array_equal(action, before)


@pytest.mark.parametrize("on", [CORE, HOST], ids=["assembly", "plain C"])
def test_a_guard_before_the_last_layer_lets_no_overflow_through(on):
    weights = np.full((32, 2), 1000.0) * [1, -1]
    policy = Policy(Dense(weights, np.zeros(32), "RELU"))
    assert lower(policy, CORE, "float32").program.ops[0].stores_early
    with running(policy, on) as runner:
        for size in 2.0 ** np.arange(100, 128, 0.5):
            before = runner.step(np.array([1.0, 0.0])).action.copy()
            status, action = runner.step(np.array([size, -size]))  # their plain sum is zero
            assert np.allclose(action, 2000 * size if status is Status.OK else before)
            assert status is Status.OK or 2000 * size > 2.0**123


def test_a_loop_may_have_more_turns_than_a_byte_counts():
    policy, on = Policy(Seeded().dense(16_384, 1)), TARGETS["cortex-m33"]
    assert lower(policy, on, "float32").program.ops[0].staging.stages[0].turns > 255
    with running(policy, on, on) as runner:
        assert not failures(policy, runner)


@pytest.mark.parametrize("level", ["-O0", "-O3"])
@pytest.mark.parametrize("compiler", sorted(CORE_COMPILERS.keys() - {"zig"}))
def test_any_compiler_takes_the_inlined_kernel(compiler, level):
    policy = Policy(Seeded().chain(*SHAPES[-1]))
    assert len(lower(policy, CORE, "float32").program.ops[0].pool) > 16
    with running(policy, compiler=CORE_COMPILERS[compiler], flags=[level, *STRICT]) as runner:
        assert not failures(policy, runner)


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_a_narrow_precision_takes_floats_only_where_they_are_faster_and_says_so(precision):
    tiny, larger = (Policy(Seeded().chain(n, (3 * n, "RELU"), (3, "IDENTITY"))) for n in (3, 6))
    assert lower(larger, CORE, precision).program.uses_integers
    lowered = lower(tiny, CORE, precision)
    assert lowered.error < 1e-6
    assert any(f"floats in place of {precision}" in text for _, text in size_rows(lowered, precision))
