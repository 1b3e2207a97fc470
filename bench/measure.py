"""One ruler for our code and for every peer's."""

from typing import NamedTuple

import numpy as np

from codegen.model import Policy
from codegen.targets import Target
from codegen.toolchain.bench import count_cycles
from codegen.toolchain.building import compiled
from codegen.toolchain.compilers import Compiler


class Figures(NamedTuple):
    core: int
    stalled: int
    flash: int
    ram: int
    stack: int
    error: float


def gcc(target: Target, *link_flags: str) -> Compiler:
    return Compiler((target.core.tools.gcc, *target.core.flags), link_flags)


def measure(policy: Policy, header: str, target: Target, compiler: Compiler, flags: str) -> Figures:
    sizes, observations = (policy.input_size, policy.output_size), policy.example.observations
    with compiled({"policy.h": header}, sizes, target, compiler, flags.split(), checks=False) as core:
        core.is_watching = False  # that is verify's job, and slow
        error = float(np.abs(core.run(observations) - policy.run(observations)).max())
        cycles = count_cycles(core, target.core, observations[0, 0])
        stalled = cycles.core + cycles.stalls
        return Figures(cycles.core, stalled, core.flash_bytes, core.ram_bytes, core.stack_bytes, error)
