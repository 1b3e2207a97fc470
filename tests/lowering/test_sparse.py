"""A layer that skips a ReLU's zeros is right, and as quick, however many there are."""

from dataclasses import replace

import numpy as np
import pytest

from codegen.lowering import lower
from codegen.model import Policy, Sequential
from codegen.model.accuracy import compare
from codegen.persist_code.c import c_files
from codegen.toolchain.bench import count_cycles
from tests.support.builds import CORE, HOST, STRICT, running
from tests.support.policies import Seeded


def staircase(inputs, hidden, rows, activation):
    """As the first input rises from one observation to the next, one more hidden unit turns on."""
    seeded = Seeded()
    first, *rest = seeded.chain(inputs, (hidden, "RELU"), (rows, activation), (3, "IDENTITY")).layers
    observations = np.tile(seeded.values(inputs), (1, hidden + 1, 1)).astype(np.float32)
    observations[0, :, 0] = np.linspace(-1, 1, hidden + 1)
    weights = np.column_stack([np.full(hidden, 0.5), first.weights[:, 1:] / 4])
    middles = (observations[0, 1:] + observations[0, :-1]) / 2
    first = replace(first, weights=weights, biases=-(weights * middles).sum(axis=1))
    assert (first.run(observations) > 0).sum(axis=-1).tolist() == [list(range(hidden + 1))]
    return Policy(Sequential([first, *rest])), observations


@pytest.mark.parametrize(
    "shape", [(13, 64, 64, "RELU"), (6, 51, 76, "LEAKY_RELU"), (3, 48, 48, "IDENTITY")], ids=str
)
def test_any_number_of_units_may_be_on(shape):
    policy, observations = staircase(*shape)
    program = lower(policy, CORE, "float32").program
    actions, files = program.run(observations), c_files(policy, program, "policy")
    assert any(op.is_sparse for op in program.ops)
    assert compare(policy.network, observations, actions, policy.run(observations)).passed
    with running(policy, HOST, flags=["-O1", *STRICT], files=files) as host:
        assert np.array_equal(host.run(observations), actions)
    with running(policy, files=files, checks=False) as core:
        assert np.array_equal(core.run(observations), actions)
        assert len({count_cycles(core, CORE.core, x)[:2] for x in observations[0, ::8]}) == 1
        assert core.flash_bytes <= 1.2 * 4 * policy.parameter_count + 4096
