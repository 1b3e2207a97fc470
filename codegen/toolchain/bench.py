"""What one step of the generated code costs."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, cast

import numpy as np

from codegen.lowering import lower
from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.arrays import Floats
from codegen.model.probes import usual_observations
from codegen.persist_code.c import c_files
from codegen.targets import Core, Target
from codegen.toolchain.host import Host
from codegen.toolchain.runner import compiled

if TYPE_CHECKING:
    from codegen.toolchain.cycles import CycleCounter
    from codegen.toolchain.emulator import Emulator

_STEPS = 16


@dataclass(frozen=True)
class Benchmark:
    """Cycles are modelled. On the host the time is measured, and what only a core has is None."""

    compiler: str
    error: float
    microseconds: float
    ram: int
    flash: int | None = None
    stack: int | None = None
    cycles: int | None = None
    cycles_with_flash_stalls: int | None = None
    layers: dict[str, int] | None = None


def bench(policy: Policy, target: Target, precision: str) -> Benchmark:
    program = lower(policy, target, precision).program
    observations = usual_observations(policy, _STEPS)
    sizes = policy.input_size, policy.output_size
    with compiled(c_files(policy, program, "policy"), sizes, target, checks=False) as runner:
        version = runner.compiler.version
        error = float(np.abs(runner.run(observations) - policy.run(observations)).max())
        if target.core is None:
            nanoseconds = cast(Host, runner).nanoseconds(observations[0, 0])
            return Benchmark(version, error, microseconds=nanoseconds / 1e3, ram=program.ram_bytes)
        core = cast("Emulator", runner)
        counter = count_cycles(core, target.core, observations[0, 0], _owners(program, core))
        total = counter.core + counter.stalls
        return Benchmark(
            version,
            error,
            microseconds=1e6 * total / target.core.clock_hz,
            ram=core.ram_bytes,
            flash=core.flash_bytes,
            stack=core.stack_bytes,
            cycles=counter.core,
            cycles_with_flash_stalls=total,
            layers=dict(counter.by_owner),
        )


def count_cycles(
    emulator: "Emulator",
    core: Core,
    observation: Floats,
    owner_of: Callable[[int], str | None] = lambda _: None,
) -> "CycleCounter":
    from codegen.toolchain.cycles import CycleCounter

    counter = CycleCounter(core.flash_wait_states, emulator.instruction, owner_of)
    with emulator.traced(counter.executed, counter.read):
        emulator.step(observation)
    return counter


def _owners(program: Program, emulator: "Emulator") -> Callable[[int], str | None]:
    """A layer runs from its first constant to the next layer's, however the compiler arranged the calls."""
    constants = list(program.constants.values())
    starts = list(
        accumulate((4 * c.values.size for c in constants), initial=emulator.symbols["policy_weights"])
    )
    labels = [None, *(constant.label for constant in constants), None]
    return lambda address: labels[bisect_right(starts, address)]
