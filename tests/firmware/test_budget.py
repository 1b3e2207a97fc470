"""An adapter refuses what its board cannot hold or run in time, and nothing that it can."""

import numpy as np
import pytest

import codegen
from codegen.flight.adapters.budget import Budget
from codegen.lowering import lower
from codegen.options import RAPTOR_OBSERVATION
from codegen.persist_code.c import c_files
from codegen.targets import BOARDS
from codegen.toolchain.bench import count_cycles
from tests.support.builds import running
from tests.support.flying import quadrotor_policy
from tests.support.policies import Seeded


def wide(units):
    return quadrotor_policy(
        RAPTOR_OBSERVATION, Seeded().chain(22, (units, "RELU"), (units, "RELU"), (4, "TANH"))
    )


@pytest.mark.parametrize(
    ("firmware", "units", "needs"),
    [
        ("crazyflie", 506, r"1,0\d\d,\d+ bytes of flash .* microseconds"),
        ("crazyflie", 260, r"at least [\d,]+ microseconds a step \(700 .*int16"),
        ("betaflight", 212, r"at least \d+ microseconds a step \(500"),
        ("px4", 506, "bytes of flash"),
    ],
)
def test_a_policy_that_is_too_large_or_too_slow_is_refused(tmp_path, firmware, units, needs):
    with pytest.raises(codegen.CodegenError, match=f"does not fit .*{needs}"):
        codegen.export(wide(units), tmp_path, firmware=firmware, format="c")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["float32", "int16"])
@pytest.mark.parametrize("board", ["crazyflie", "pixhawk-6c"])
def test_the_estimate_is_a_little_under_the_emulated_time(board, precision):
    policy, board = wide(128), BOARDS[board]
    program = lower(policy, board.target, precision).program
    with running(policy, board.target, files=c_files(policy, program, "policy")) as core:
        core.reset()
        cycles = count_cycles(core, board.target.core, np.ones(22, np.float32), board)
    estimate = Budget("", board, 0, 0, 0).least_step_us(policy, program)
    assert 0.6 < estimate / (1e6 * (cycles.core + cycles.stalls) / board.clock_hz) <= 1
