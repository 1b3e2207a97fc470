"""Tiny networks run in one kernel, whose only guard is at its end."""

from dataclasses import replace

import numpy as np
import pytest

from codegen.lowering import lower
from codegen.model import Policy, Sequential
from codegen.toolchain.runner import Status
from tests.support.builds import CORE, HOST, STRICT, failures, running
from tests.support.policies import Seeded

SHAPES = [
    (3, (8, "RELU"), (1, "IDENTITY")),
    (4, (24, "RELU"), (3, "RELU")),
    (1, (5, "IDENTITY"), (1, "RELU"), (6, "RELU"), (2, "IDENTITY")),
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("on", "flags"), [(CORE, ["-Os"]), (HOST, ["-O3", "-ffast-math"])], ids=["core", "host"]
)
def test_it_is_right_and_refuses_even_an_input_that_nothing_reads(shape, on, flags):
    first, *rest = Seeded().chain(*shape).layers
    unread = np.arange(shape[0]) == 1
    policy = Policy(Sequential([replace(first, weights=first.weights * ~unread), *rest]))
    assert [op.template for op in lower(policy, CORE, "float32").program.ops] == ["tiny_layers"]
    with running(policy, on, flags=[*flags, *STRICT]) as runner:
        assert not failures(policy, runner)
        before = runner.step(np.ones(shape[0])).action.copy()
        for poisoned in np.where(np.eye(shape[0]), -np.inf, 0.5):
            status, action = runner.step(poisoned)
            assert status is Status.NOT_FINITE and np.array_equal(action, before)
