"""The cost model: a Cortex-M4's pipeline, and the flash of an STM32F4 with cold caches."""

from collections import Counter, deque
from collections.abc import Callable

from codegen.toolchain.emulator import RAM
from codegen.toolchain.instructions import Instruction

_REFILL_CYCLES = 2  # the manual says 1 to 3
_LINE_BYTES, _CODE_LINES, _DATA_LINES = 16, 64, 8


class _Cache:
    """Keeps the lines that were used last."""

    def __init__(self, lines: int) -> None:
        self._lines: deque[int] = deque(maxlen=lines)

    def hits(self, line: int) -> bool:
        hit = line in self._lines
        if hit:
            self._lines.remove(line)
        self._lines.append(line)
        return hit


class CycleCounter:
    """Follows one trace. `owner_of` names the part of the policy that reads an address, if one does."""

    def __init__(
        self,
        wait_states: int,
        instruction_at: Callable[[int], Instruction],
        owner_of: Callable[[int], str | None],
    ) -> None:
        self.core = self.stalls = 0
        self.by_owner: Counter[str] = Counter()
        self._wait_states, self._instruction_at, self._owner_of = wait_states, instruction_at, owner_of
        self._owner = "input"
        self._previous: Instruction | None = None
        self._code, self._data = _Cache(_CODE_LINES), _Cache(_DATA_LINES)
        self._code_line = self._data_line = -2
        self._prefetched_at = 0

    def executed(self, instruction: Instruction) -> None:
        cycles = instruction.cycles + (self._after(self._previous, instruction) if self._previous else 0)
        if (line := instruction.address // _LINE_BYTES) != self._code_line:
            self._fetch(line)
        self.core += cycles
        self.by_owner[self._owner] += cycles
        self._previous = instruction

    def read(self, address: int) -> None:
        if address < RAM and (line := address // _LINE_BYTES) != self._data_line:
            self._data_line = line
            self._owner = self._owner_of(address) or self._owner
            if not self._data.hits(line):
                self.stalls += self._wait_states
                self._prefetched_at += self._wait_states + 1  # code and data share one flash

    def _after(self, previous: Instruction, instruction: Instruction) -> int:
        """The cycles that an instruction gains or loses by what ran before it."""
        extra, address = 0, previous.address + previous.size
        if address != instruction.address and previous.branches:
            return _REFILL_CYCLES
        while address < instruction.address:  # the emulator hides what an IT block skips; the core does not
            extra, address = extra + 1, address + self._instruction_at(address).size
        if previous.slow_result & instruction.reads:
            extra += 1
        if previous.loaded and instruction.loaded and not previous.loaded & instruction.reads:
            extra -= 1
        if instruction.is_if_then and previous.size == 2:
            extra -= 1
        return extra

    def _fetch(self, line: int) -> None:
        """While one line runs, the flash prefetches the next."""
        if not self._code.hits(line):
            remaining = self._prefetched_at - self.core - self.stalls
            follows = line == self._code_line + 1
            self.stalls += min(max(remaining, 0), self._wait_states) if follows else self._wait_states
        self._code_line, self._prefetched_at = line, self.core + self.stalls + self._wait_states + 1
