"""What every kernel call has in common, and the elementwise calls on floats."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from codegen.lowering.registers import DATA, FREE_FLOATS, Registers, deal
from codegen.lowering.tiling import Tuning, Walk, plan_sweep
from codegen.model.arrays import Floats

Kind = Literal["real", "fixed"]
Array = NDArray[Any]

CALL_BYTES = 24
NO_SHIFT = "0"  # in place of a variable


@dataclass(frozen=True, eq=False, kw_only=True)
class Op(ABC):
    """One call in the generated step, with its twin in NumPy."""

    template: ClassVar[str]  # in templates/kernels/
    writes: ClassVar[Kind | None] = None  # the kind of scratch that it fills; None works in place
    has_assembly: ClassVar[bool] = True
    gives_finite: ClassVar[bool] = False  # if so, and it comes last, it writes the action itself
    guards_input: ClassVar[bool] = False  # whether a NaN or an infinity that it reads ends the step
    is_sparse: ClassVar[bool] = False  # if so, it also reads what the call before it read
    gives_memory: ClassVar[bool] = False  # whether its result is its next memory

    label: str
    size: int

    @abstractmethod
    def run(self, value: Any) -> Any:
        """Takes its sources, joined, and gives its result: [rows, n] of float32, or blocks of integers."""

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        """The twin that computes with what the kernel would read from these constants."""
        return self

    @property
    @abstractmethod
    def code_bytes(self) -> int:
        """About the size of the kernel on a Cortex-M4, erring high."""

    @property
    def kernel(self) -> str:
        """What its function is named after. Only the code decides which calls share one."""
        return f"{self.template}_{self.size}"

    @property
    def parts(self) -> tuple[Op, ...]:
        """The calls whose kernels this one needs."""
        return (self,)

    @property
    def helpers(self) -> tuple[str, ...]:
        """What its C kernel calls, from templates/kernels/helpers/."""
        return ()

    @property
    def variables(self) -> tuple[str, ...]:
        """The step's local variables that the call sets."""
        return ()

    @property
    def shifts(self) -> tuple[str, ...]:
        """The variables that hold the shifts of what it reads."""
        return ("shift" if getattr(self, "shifted", False) else NO_SHIFT,)

    @property
    def constants(self) -> Array | None:
        return None

    @property
    def tables(self) -> dict[str, Array]:
        """Constants that all calls share, by name."""
        return {}

    @property
    def source_sizes(self) -> tuple[int, ...]:
        """The words that it reads from each of its sources."""
        return (self.size,)

    @property
    def scratch_size(self) -> int:
        return self.size

    @property
    def initial_memory(self) -> Array | None:
        """A call that has a memory takes it beside its input, and its twin's result ends in the next one."""
        return None


class Axis(NamedTuple):
    variable: str
    turns: int
    stride: int  # of the input, in words


class Repeat(NamedTuple):
    """Calls in nested loops, whose results lie end to end."""

    axes: tuple[Axis, ...]
    ops: tuple[Op, ...]


class Group(NamedTuple):
    """A sweep's registers. Each of `columns` has one of the `operands` for each value."""

    values: Registers
    operands: Registers
    columns: list[Registers]


@dataclass(frozen=True, eq=False, kw_only=True)
class Sweep(Op):
    """A call that visits each value once."""

    group: ClassVar[int] = 4
    pool: ClassVar[Registers] = FREE_FLOATS[:12]  # for a group; the others hold what all groups share
    bytes_each: ClassVar[int]

    tuning: Tuning

    @property
    def operands(self) -> int:
        """The registers that each value needs besides its own."""
        return 0

    @property
    def walk(self) -> Walk:
        return plan_sweep(self.size, self.group, self.bytes_each, self.tuning)

    @property
    def code_bytes(self) -> int:
        return 32 + self.walk.cost.code_bytes

    def registers(self, count: int) -> Group:
        """For one group of so many values."""
        hands = deal(self.pool, values=self.group, operands=self.operands * count)
        operands = hands["operands"]
        columns = [operands[column :: self.operands] for column in range(self.operands)]
        return Group(hands["values"][:count], operands, columns)


class Guard(Sweep):
    """Finds the largest exponent, and ends the step at a NaN or an infinity."""

    template, bytes_each, guards_input = "peak", 8, True

    @property
    def group(self) -> int:  # type: ignore[override]
        """Longer bursts have to earn back the saving of more registers."""
        return 6 if self.size >= 36 else 2

    @property
    def pool(self) -> Registers:  # type: ignore[override]
        return DATA[: self.group]

    @property
    def variables(self) -> tuple[str, ...]:
        return ("peak",)

    def run(self, value: Floats) -> Floats:
        if not np.isfinite(value).all():
            raise OverflowError
        return value


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy(Sweep):
    template, group, bytes_each, pool = "copy", len(FREE_FLOATS), 0, FREE_FLOATS

    kind: Kind

    @property
    def kernel(self) -> str:
        return f"copy_{self.kind}_{self.size}"

    @property
    def writes(self) -> Kind:  # type: ignore[override]
        return self.kind

    def moved(self, words: Array) -> Array:
        return words

    def run(self, value: Any) -> Array:
        return self.moved(value.integers if self.kind == "fixed" else value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Columns(Sweep):
    """A sweep with a few constants for each value, one row of `columns` each."""

    writes: ClassVar[Kind | None] = "real"

    columns: Floats

    @property
    def operands(self) -> int:
        return int(self.columns.shape[1])

    @property
    def constants(self) -> Array:
        return self.columns.ravel()

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, columns=words[-self.columns.size :].reshape(self.columns.shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class Affine(Columns):
    """(x - mean) * scale + rest. Subtracting first keeps the digits of a small spread on a large mean."""

    template, bytes_each, pool = "affine", 13, FREE_FLOATS

    terms: tuple[str, ...]  # the name of each column; a mean or a rest that is all zero has none

    @property
    def kernel(self) -> str:
        return f"{'_'.join(self.terms)}_{self.size}"

    def run(self, value: Floats) -> Floats:
        terms = dict(zip(self.terms, self.columns.T, strict=True))
        result: Floats = (value - terms.get("mean", 0)) * terms["scale"] + terms.get("rest", 0)
        return result


class Clamp(Columns):
    template, bytes_each, gives_finite = "clamp", 29, True

    def run(self, value: Floats) -> Floats:
        return np.clip(value, self.columns[:, 0], self.columns[:, 1])


def running_total(values: Floats) -> Floats:
    """One value after the other, as a kernel adds them."""
    return values.cumsum(axis=-1)[..., -1:]


class Words:
    """Reads constants in order, as a kernel's pointer does."""

    def __init__(self, words: Array) -> None:
        self.left = words

    def tiles(self, count: int, *sizes: int) -> list[Array]:
        """`count` tiles that each hold parts of these sizes. It gives each part as [count, size]."""
        taken, self.left = np.split(self.left, [count * sum(sizes)])
        return np.split(taken.reshape(count, -1), np.cumsum(sizes[:-1], dtype=int), axis=1)


def accumulate(start: Array, weights: Array, x: Array) -> Array:
    """start + weights @ x, one product after the other, as the kernels add them."""
    rows = x.reshape(-1, x.shape[-1], 1)
    sums = np.broadcast_to(start, (*x.shape[:-1], len(weights))).reshape(len(rows), -1).copy()
    batch, columns = max(1, 2**16 // weights.size), np.ascontiguousarray(weights.T)
    for first in range(0, len(rows), batch):
        products = columns * rows[first : first + batch]
        products[:, 0] += sums[first : first + batch]
        sums[first : first + batch] = products.sum(axis=1)
    return sums.reshape(*x.shape[:-1], -1)
