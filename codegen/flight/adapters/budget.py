"""Whether a board can hold a policy and run it in time, told without a compiler."""

from typing import NamedTuple

from codegen.errors import CodegenError
from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.targets import Board, Family

# For one multiply-add in a wide layer, on 32-bit and on narrower weights, as `bench` models it. No layer
# is cheaper, so only a policy that cannot fit is refused; each adapter times the real step at boot.
_LEAST_CYCLES = {Family.DSP: (2.3, 1.1), Family.DUAL_ISSUE: (1.1, 0.6)}


class Budget(NamedTuple):
    """What a firmware leaves to a policy."""

    owner: str
    board: Board
    flash_bytes: int
    ram_bytes: int
    step_us: float

    def least_step_us(self, policy: Policy, program: Program) -> float:
        multiply_adds = sum(agents * leaf.multiply_adds for leaf, agents in policy.network.leaves())
        multiply_adds -= program.skipped_multiply_adds
        flash = self.board.flash
        uncached_lines = max(program.read_bytes / flash.line_bytes - flash.data_lines, 0)
        each = _LEAST_CYCLES[self.board.target.family][program.weight_bits < 32]
        return 1e6 * (each * multiply_adds + flash.wait_cycles * uncached_lines) / self.board.clock_hz

    def require(self, policy: Policy, program: Program) -> None:
        needs = (
            (program.flash_bytes, self.flash_bytes, "bytes of flash"),
            (program.ram_bytes, self.ram_bytes, "bytes of RAM"),
            (self.least_step_us(policy, program), self.step_us, "microseconds a step"),
        )
        excesses = [f"{need:,.0f} {what} ({most:,.0f} are free)" for need, most, what in needs if need > most]
        if excesses:
            narrower = "" if program.weight_bits < 32 else ", or try `precision='int16'`"
            raise CodegenError(
                f"the policy does not fit {self.owner}: on an {self.board.chip} it needs at least"
                f" {' and '.join(excesses)}; train a smaller network{narrower}"
            )
