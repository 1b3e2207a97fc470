"""What the planner asks of a family of kernels: the calls for a run of layers, given its neighbours."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from codegen.lowering.ops import NO_SHIFT, Op, Repeat
from codegen.lowering.scales import Scale
from codegen.lowering.tiling import Tuning
from codegen.model import Layer
from codegen.model.rewrites import Step


class Source(NamedTuple):
    size: int
    scale: Scale | None = None  # None for floats
    shift: str = NO_SHIFT  # the step's variable that holds it


class Reader(NamedTuple):
    """What takes a path's result: a layer, or None where it must be floats."""

    layer: Layer | None
    start: int | None = None  # where the result lies in the layer's input, if all of it does


class Path(NamedTuple):
    steps: list[Step]
    sources: list[Source]
    readers: list[Reader]
    shift: str  # a variable of its own, to keep its result's shift in


class Calls(NamedTuple):
    """`before` work on the source with that index. Then `ops` follow each other, from the sources joined."""

    before: Sequence[tuple[int, Op | Repeat]]
    ops: Sequence[Op | Repeat]
    scale: Scale | None = None


class Kernels(Protocol):
    @property
    def has_integers(self) -> bool: ...

    def calls(self, path: Path, tuning: Tuning) -> Calls: ...
