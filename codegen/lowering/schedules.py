"""The order in which a tile of a matrix kernel loads and multiplies, and the registers that it does so in.

The templates spell these very steps, and the tiling is chosen by what they cost.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import batched
from typing import NamedTuple

from codegen.lowering.registers import DATA, FREE_FLOATS, INPUTS, LOW, WEIGHTS, Registers, deal

_RUN_COLUMNS = 24  # a multiple of every period
_SHORT_REACH = 32  # the words that a two-byte load reaches from its pointer


class Cost(NamedTuple):
    cycles: int
    code_bytes: int


class Arithmetic(NamedTuple):
    """What a matrix kernel does with each word of weights."""

    per_word: Cost
    registers: Registers = DATA
    has_long_sums: bool = False  # they take a second register each
    unpacks: bool = False  # into a register of its own
    rows_per_word: int = 1
    burst_cycles: int = 1  # beside one for each word
    row_bytes: int = 12  # to start a sum and to finish it
    vectorises_rows: bool = False  # whether a compiler can, where a row's weights lie together

    def height(self, rows: int) -> int:
        """The words of weights in a column."""
        return -(-rows // self.rows_per_word)

    def free_registers(self, rows: int) -> int:
        """What the sums leave for inputs and weights."""
        return len(self.registers) - rows * (1 + self.has_long_sums) - self.unpacks


FLOAT_ARITHMETIC = Arithmetic(Cost(2, 8), FREE_FLOATS)


class Burst(NamedTuple):
    """Loads neighbouring words, and moves the pointer past them."""

    pointer: str
    registers: Registers


class Load(NamedTuple):
    register: str
    pointer: str
    offset: int


class Advance(NamedTuple):
    pointer: str
    offset: int


class Fetch(NamedTuple):
    """Brings an input from the FPU."""

    register: str
    source: str


class TakeEntry(NamedTuple):
    """Loads a column's address and its input from a list."""

    input: str


class PassEntry(NamedTuple):
    """Stores back where that column's next tile begins."""


class Term(NamedTuple):
    """A word of weights times an input, for the rows that share that word. `low` extends a long sum."""

    weights: str
    input: str
    sums: Registers
    low: str | None


class Multiply(NamedTuple):
    terms: tuple[Term, ...]


Step = Burst | Load | Advance | Fetch | TakeEntry | PassEntry | Multiply


@dataclass(frozen=True)
class Schedule(ABC):
    """Sums take the last registers, so that loads get those with short encodings."""

    arithmetic: Arithmetic
    rows: int

    @abstractmethod
    def steps(self, columns: int) -> Iterator[Step]: ...

    def walked(self, columns: int) -> int:
        """How many of them the inputs' pointer crosses."""
        return columns

    @property
    def ending(self) -> list[Step]:
        """What follows the walk."""
        return []

    def groups(self, columns: int) -> list[tuple[int, int]]:
        """How many runs of steps there are, for how many columns each."""
        return in_groups(columns, max(1, columns))

    def blocks(self, columns: int) -> list[tuple[int, list[Step]]]:
        return [(times, list(self.steps(size))) for times, size in self.groups(columns)]

    def cost(self, columns: int) -> Cost:
        return self._total_cost(columns)

    @cache  # noqa: B019
    def _total_cost(self, columns: int) -> Cost:
        cycles = code_bytes = 0
        for times, size in self.groups(columns):
            cost = self._group_cost(size)
            cycles, code_bytes = cycles + times * cost.cycles, code_bytes + times * cost.code_bytes
        return Cost(cycles, code_bytes)

    @cache  # noqa: B019
    def _group_cost(self, columns: int) -> Cost:
        return self._cost_of(list(self.steps(columns)))

    @cached_property
    def ending_cost(self) -> Cost:
        return self._cost_of(self.ending)

    def _cost_of(self, steps: list[Step]) -> Cost:
        costs = map(self._cost, steps, [None, *steps], strict=False)
        return Cost(*map(sum, zip(Cost(0, 0), *costs, strict=True)))

    @cached_property
    def registers(self) -> dict[str, Registers]:
        arithmetic, rows = self.arithmetic, self.rows
        free, lows = arithmetic.free_registers(rows), rows if arithmetic.has_long_sums else 0
        return deal(arithmetic.registers, free=free, unpacked=arithmetic.unpacks, lows=lows, sums=rows)

    @property
    def sums(self) -> Registers:
        return self.arithmetic.registers[-self.rows :]

    @property
    def spare(self) -> Registers:
        """All that is free once the sums are complete."""
        return self.arithmetic.registers[: -self.rows]

    @cached_property
    def height(self) -> int:
        return self.arithmetic.height(self.rows)

    def _multiply(self, words: tuple[int, ...], weights: Registers, inputs: Registers) -> Multiply:
        """Words count down one column after the other, and columns take turns among `inputs`."""
        shared, lows, terms = self.arithmetic.rows_per_word, self.registers["lows"], []
        for word, register in zip(words, weights, strict=False):
            column, index = divmod(word, self.height)
            sums, low = self.sums[shared * index :][:shared], lows[index] if lows else None
            terms.append(Term(register, inputs[column % len(inputs)], sums, low))
        return Multiply(tuple(terms))

    def _cost(self, step: Step, before: Step | None) -> Cost:
        match step:
            case Burst(_, registers):
                return Cost(
                    self.arithmetic.burst_cycles + len(registers),
                    2 if LOW.issuperset(registers) and registers[1:] else 4,
                )
            case Multiply(terms):
                cycles, code_bytes = self.arithmetic.per_word
                return Cost(len(terms) * cycles, len(terms) * code_bytes)
            case Load(register, _, offset):
                is_short = register in LOW and offset < 4 * _SHORT_REACH
                return Cost(1 if isinstance(before, Load) else 2, 2 if is_short else 4)
            case TakeEntry():
                return Cost(3, 2)
            case Advance():
                return Cost(1, 2)
        return Cost(1, 4)


@dataclass(frozen=True)
class InBursts(Schedule):
    """Loads `group` inputs, then their weights, each in bursts: the cheapest way on a Cortex-M4."""

    group: int

    def steps(self, columns: int) -> Iterator[Step]:
        free = self.registers["free"]
        inputs, weights = free[:columns], free[self.group :]
        yield Burst(INPUTS, inputs)
        for words in batched(range(columns * self.height), len(weights), strict=False):
            yield Burst(WEIGHTS, weights[: len(words)])
            yield self._multiply(words, weights, inputs)

    def groups(self, columns: int) -> list[tuple[int, int]]:
        return in_groups(columns, self.group)


@dataclass(frozen=True)
class InRuns(Schedule):
    """Fills every free register with single loads, which a Cortex-M4 pipelines as it does a burst.

    Unlike a burst, a run can bring an input along with its weights. It takes more code.
    """

    def steps(self, columns: int) -> Iterator[Step]:
        free, words = self.registers["free"], columns * self.height
        word, reached, current = 0, {INPUTS: 0, WEIGHTS: 0}, ""

        def load(register: str, pointer: str) -> Load:
            reached[pointer] += 1
            return Load(register, pointer, 4 * (reached[pointer] - 1))

        while word < words:
            idle = [register for register in free if register != current or word % self.height == 0]
            terms: list[Term] = []
            while word < words and len(idle) > (word % self.height == 0):
                if word % self.height == 0:
                    yield load(current := idle.pop(0), INPUTS)
                yield load(weights := idle.pop(0), WEIGHTS)
                terms += self._multiply((word,), (weights,), (current,)).terms
                word += 1
            # Here, since an address that is used at once costs a cycle.
            for pointer, count in reached.items():
                if count and (word == words or count + min(len(free), self.height) > _SHORT_REACH):
                    yield Advance(pointer, 4 * count)
                    reached[pointer] = 0
            yield Multiply(tuple(terms))

    def groups(self, columns: int) -> list[tuple[int, int]]:
        return in_groups(columns, _RUN_COLUMNS)

    @cached_property
    def period(self) -> int:
        """The columns after which the runs repeat."""
        return min(range(1, 5), key=lambda n: sum(isinstance(s, Multiply) for s in self.steps(n)) / n)


@dataclass(frozen=True)
class InTurns(Schedule):
    """Crosses both halves of the columns at once. A run brings both inputs, and the second half's weights.

    A burst then brings the first half's. It is as quick as runs alone, and it moves the pointer for nothing.
    """

    length: int  # all the columns

    def walked(self, columns: int) -> int:
        return columns // 2

    def steps(self, columns: int) -> Iterator[Step]:
        *weights, near, far = self.registers["free"]
        rows, half = tuple(range(self.height)), self.length // 2
        for column in range(columns):
            yield Load(far, INPUTS, 4 * (half + column))
            yield Load(near, INPUTS, 4 * column)
            yield from (Load(weights[row], WEIGHTS, 4 * (half * self.height + row)) for row in rows)
            yield self._multiply(rows, tuple(weights), (far,))
            yield Burst(WEIGHTS, tuple(weights))
            if column + 1 == columns:
                yield Advance(INPUTS, 4 * columns)
            yield self._multiply(rows, tuple(weights), (near,))

    @property
    def ending(self) -> list[Step]:
        (*weights, near, _), (half, odd) = self.registers["free"], divmod(self.length, 2)
        multiply = self._multiply(tuple(range(self.height)), tuple(weights), (near,))
        last: list[Step] = [Load(near, INPUTS, 4 * half), Burst(WEIGHTS, tuple(weights)), multiply]
        return [Advance(WEIGHTS, 4 * half * self.height), *last * odd]


@dataclass(frozen=True)
class Held(Schedule):
    """The inputs wait in the FPU's registers. One arrives from there in a cycle, and needs no pointer."""

    inputs: Registers

    def steps(self, columns: int) -> Iterator[Step]:
        weights = self.registers["free"]
        for words in batched(range(columns * self.height), len(weights), strict=False):
            yield Burst(WEIGHTS, weights[: len(words)])
            for word, register in zip(words, weights, strict=False):
                if word % self.height == 0:
                    yield Fetch(INPUTS, self.inputs[word // self.height])
                yield self._multiply((word,), (register,), (INPUTS,))


@dataclass(frozen=True)
class Listed(Schedule):
    """Takes its columns from a list."""

    def steps(self, columns: int) -> Iterator[Step]:
        inputs, weights = self.registers["free"][:1], self.registers["free"][1:]
        yield TakeEntry(*inputs)
        for words in batched(range(self.height), len(weights), strict=False):
            yield Burst(WEIGHTS, weights[: len(words)])
            yield self._multiply(words, weights, inputs)
        yield PassEntry()

    def groups(self, columns: int) -> list[tuple[int, int]]:
        return in_groups(columns, 1)


@dataclass(frozen=True)
class Interleaved(Schedule):
    """Each load comes a few words ahead, where a Cortex-M7 issues it beside a multiply-add."""

    def steps(self, columns: int) -> Iterator[Step]:
        free, words = self.registers["free"], columns * self.height
        inputs, ahead = free[:2], free[2:][: min(3, self.height + 1)]  # a load takes two cycles to arrive
        for word in range(words + len(ahead)):
            weights = ahead[word % len(ahead)]
            if word >= len(ahead):
                yield self._multiply((word - len(ahead),), (weights,), inputs)
            if word < words:
                column, index = divmod(word, self.height)
                if index == 0:
                    yield from _short_load(inputs[column % 2], INPUTS, column, columns)
                yield from _short_load(weights, WEIGHTS, word, words)

    def cost(self, columns: int) -> Cost:
        cycles, code_bytes = self.arithmetic.per_word
        return Cost(columns * (self.height * cycles + 1), columns * (self.height * (code_bytes + 2) + 2))


def in_groups(count: int, group: int) -> list[tuple[int, int]]:
    """How many groups there are of which size: the whole ones, then a shorter one for what is left over."""
    return [(times, size) for times, size in ((count // group, group), (1, count % group)) if times and size]


def _short_load(register: str, pointer: str, index: int, count: int) -> Iterator[Step]:
    """A load is half as long where it leaves its pointer alone."""
    reached = index % _SHORT_REACH
    yield Load(register, pointer, 4 * reached)
    if index + 1 == count or reached + 1 == _SHORT_REACH:
        yield Advance(pointer, 4 * (reached + 1))
