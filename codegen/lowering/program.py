"""A lowered policy: kernel calls with their reads and writes, their constants, and their buffers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from codegen.lowering.fixed_ops import FixedDense, GruSums
from codegen.lowering.ops import CALL_BYTES, Array, Copy, Kind, Op
from codegen.lowering.products import Product
from codegen.lowering.sparse import SparseDense
from codegen.lowering.tiling import Tuning
from codegen.targets import Family


class Place(NamedTuple):
    """So many words into an array of the state, the observation or the action."""

    array: str
    offset: int = 0
    strides: tuple[tuple[str, int], ...] = ()  # what each turn of an enclosing loop adds, by its variable

    def start(self, turns: dict[str, int]) -> int:
        return self.offset + sum(turns[variable] * stride for variable, stride in self.strides)

    def moved(self, offset: int, strides: Iterable[tuple[str, int]] = ()) -> Place:
        return Place(self.array, self.offset + offset, (*self.strides, *strides))


class Call(NamedTuple):
    op: Op
    sources: tuple[Place, ...]
    target: Place | None  # None if it works in place
    constant: str | None = None
    memory: Place | None = None
    memory_size: int = 0

    @property
    def label(self) -> str:
        return self.op.label

    @property
    def next_memory(self) -> Place | None:
        return self.memory and self.memory._replace(array=f"next_{self.memory.array}")


class Loop(NamedTuple):
    variable: str
    turns: int
    body: list[Call | Loop]
    label: str
    measures: bool = False  # whether it starts a magnitude, which its turns add to


def calls_in(body: Iterable[Call | Loop]) -> Iterator[Call]:
    for part in body:
        yield from calls_in(part.body) if isinstance(part, Loop) else [part]


def _skipped(body: Iterable[Call | Loop]) -> Iterator[int]:
    for part in body:
        if isinstance(part, Loop):
            yield part.turns * sum(_skipped(part.body))
        elif isinstance(op := part.op, SparseDense):
            yield op.size * (op.inputs - op.columns.length)


class Constant(NamedTuple):
    label: str | None  # the layer that reads it; None if it is shared
    values: Array

    @property
    def kind(self) -> Kind:
        return "real" if self.values.dtype.kind == "f" else "fixed"


@dataclass
class Program:
    input_size: int
    output_size: int
    tuning: Tuning
    body: list[Call | Loop]
    constants: dict[str, Constant]
    buffers: dict[str, int]  # the scratch of each kind, which it is named after, in words
    memories: dict[str, Copy]  # each recurrent array of the state, with the call that copies it

    @property
    def ops(self) -> list[Op]:
        return [call.op for call in calls_in(self.body)]

    @property
    def tuned(self) -> bool:
        """Whether the kernels come with assembly."""
        return self.tuning.family.has_assembly

    @property
    def vectorises(self) -> bool:
        """Whether the plain C is shaped for a vectorising compiler."""
        return self.tuning.family is Family.VECTOR

    @property
    def matrices(self) -> list[FixedDense | GruSums]:
        """Those that multiply integers."""
        return [part for op in self.ops for part in op.parts if isinstance(part, FixedDense | GruSums)]

    @property
    def products(self) -> dict[str, Product]:
        """How each of their layers multiplies."""
        return {matrix.label: matrix.product for matrix in self.matrices}

    @property
    def weight_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for matrix in self.matrices:
            counts[matrix.label] += matrix.constants.size * 32 // matrix.product.weight_bits
        return counts

    @property
    def weight_bits(self) -> int:
        """Of the narrowest layers."""
        return min((product.weight_bits for product in self.products.values()), default=32)

    @property
    def wider_layers(self) -> dict[str, int]:
        """The bits of the others."""
        bits = {label: product.weight_bits for label, product in self.products.items()}
        return {label: width for label, width in bits.items() if width > self.weight_bits}

    @property
    def uses_integers(self) -> bool:
        return bool(self.matrices)

    @property
    def uses_state(self) -> bool:
        places = (place for call in calls_in(self.body) for place in (*call.sources, call.target) if place)
        return any(place.array not in ("observation", "action") for place in places)

    @property
    def parts(self) -> list[Op]:
        """Every call of a kernel, in a step or a reset."""
        return [part for op in [*self.ops, *self.memories.values()] for part in op.parts]

    @property
    def words(self) -> Array:
        """All constants in order, as unsigned bits."""
        arrays = [constant.values for constant in self.constants.values()]
        return np.concatenate(
            [a.view(np.uint32) if a.dtype.kind == "f" else a.astype(np.uint32) for a in arrays]
        )

    @property
    def constant_bytes(self) -> int:
        return 4 * sum(constant.values.size for constant in self.constants.values())

    @property
    def skipped_multiply_adds(self) -> int:
        return sum(_skipped(self.body))

    @property
    def read_bytes(self) -> int:
        """Of the constants, in one step."""
        sparse = (op for op in self.ops if isinstance(op, SparseDense))
        return self.constant_bytes - 4 * sum(
            op.constants.size - op.size * (1 + op.columns.length) for op in sparse
        )

    @property
    def flash_bytes(self) -> int:
        """Constants and an estimate of the code on a Cortex-M4, without the self-test."""
        kernels = {(part.kernel, part.code_bytes) for part in self.parts}
        return self.constant_bytes + sum(size for _, size in kernels) + CALL_BYTES * len(self.ops)

    @property
    def ram_bytes(self) -> int:
        return 4 * (2 * sum(copy.size for copy in self.memories.values()) + sum(self.buffers.values()))

    def run(self, observations: Array) -> Array:
        """What the generated code computes from reset. All is NaN if any step would be refused."""
        from codegen.lowering.interpreter import interpret

        return interpret(self, observations)
