"""What one step of the generated code costs."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, cast

import numpy as np

from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.arrays import Floats
from codegen.model.probes import usual_observations
from codegen.persist_code.c import WEIGHTS_SYMBOL, c_files
from codegen.targets import Board, Core, Target
from codegen.toolchain.building import compiled
from codegen.toolchain.host import Host

if TYPE_CHECKING:
    from codegen.toolchain.cycles import Cycles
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
    trust: str | None = None


@dataclass(frozen=True)
class Fit:
    """The shares of a board that a policy takes. The rest of the firmware needs its own."""

    flash: float
    ram: float
    loop: float | None  # None where no rate is known

    @property
    def exceeded(self) -> list[str]:
        shares = {"flash": self.flash, "RAM": self.ram, "time": self.loop or 0}
        return [name for name, share in shares.items() if share > 1]


def fit(result: Benchmark, board: Board, rate_hz: float | None) -> Fit:
    assert result.flash is not None and result.stack is not None
    loop = rate_hz and result.microseconds * 1e-6 * rate_hz
    return Fit(result.flash / board.flash_bytes, (result.ram + result.stack) / board.ram_bytes, loop)


def bench(policy: Policy, program: Program, target: Target, board: Board | None = None) -> Benchmark:
    observations = usual_observations(policy, _STEPS)
    sizes = policy.input_size, policy.output_size
    with compiled(c_files(policy, program, "policy"), sizes, target, checks=False) as runner:
        if target.core:
            cast("Emulator", runner).is_watching = False  # that is slow, and verify's job
        version = runner.compiler.version
        error = float(np.abs(runner.run(observations) - policy.run(observations)).max())
        if target.core is None:
            nanoseconds = cast(Host, runner).nanoseconds(observations[0, 0])
            return Benchmark(version, error, microseconds=nanoseconds / 1e3, ram=program.ram_bytes)
        from codegen.toolchain.timings import TIMINGS

        core, board = cast("Emulator", runner), board or target.core.board
        counter = count_cycles(core, target.core, observations[0, 0], board, _owners(program, core))
        total = counter.core + counter.stalls
        return Benchmark(
            version,
            error,
            microseconds=1e6 * total / board.clock_hz,
            ram=core.ram_bytes,
            flash=core.flash_bytes,
            stack=core.stack_bytes,
            cycles=counter.core,
            cycles_with_flash_stalls=total,
            layers=counter.by_owner,
            trust=TIMINGS[target.core.timing].trust,
        )


def count_cycles(
    emulator: Emulator,
    core: Core,
    observation: Floats,
    board: Board | None = None,
    owner_of: Callable[[int], str | None] = lambda _: None,
) -> Cycles:
    from codegen.toolchain.cycles import price
    from codegen.toolchain.timings import TIMINGS

    flash = (board or core.board).flash
    return price(emulator.trace(observation, flash.line_bytes), TIMINGS[core.timing], flash, owner_of)


def _owners(program: Program, emulator: Emulator) -> Callable[[int], str | None]:
    """A layer runs from its first constant to the next layer's, however the compiler arranged the calls."""
    constants = list(program.constants.values())
    starts = list(
        accumulate((4 * c.values.size for c in constants), initial=emulator.symbols[WEIGHTS_SYMBOL])
    )
    labels = [None, *(constant.label for constant in constants), None]
    return lambda address: labels[bisect_right(starts, address)]
