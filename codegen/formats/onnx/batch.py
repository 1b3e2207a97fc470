"""A graph with a fixed batch is traced with the same observation in every row.

What a node does to one row is then repeated. ONNX's evaluator gets different rows, and so shows any mixing.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from codegen import limits
from codegen.errors import CodegenError
from codegen.formats.onnx.file import File
from codegen.formats.onnx.operators import MOVES, RECURRENT
from codegen.formats.tracing.tape import Tensor, broadcast, is_traced
from codegen.formats.tracing.windows import Shape

MIXES_ROWS = "it does not treat each observation of the batch alike and alone; export it with a batch of 1"


class Batch(NamedTuple):
    size: int
    has_steps: bool  # whether inputs may be [steps or layers, batch, values], as recurrent nodes take them

    @classmethod
    def of(cls, file: File) -> Batch:
        """The observation's first dimension or, in [1 step, batch, values], the second, as in the states."""
        moved = {
            name: node.input[0]
            for node in file.nodes
            if node.input and node.op_type in MOVES
            for name in node.output
        }
        states = {name for node in file.nodes if node.op_type in RECURRENT for name in node.input[5:7]}
        for _ in range(limits.NESTING):
            states = {moved.get(name, name) for name in states}
        shapes = {}
        for name in file.inputs:
            with suppress(CodegenError):  # which recurs if the input is read
                shapes[name] = file.shape(name)
        shape = next((shapes[name] for name in shapes if name not in states), ())
        has_step = len(shape) == 3 and any(
            shape[:2] == (1, *shapes[name][1:2]) for name in states & shapes.keys()
        )
        size = shape[int(has_step)] if len(shape) > 1 else 1
        limits.require(size, limits.BATCH, "rows in a batch")
        return cls(size, bool(states))

    def row_shape(self, shape: Shape) -> Shape:
        """Of an input."""
        if self.size == 1:
            return shape
        axis = int(self.has_steps and len(shape) == 3 and shape[1] == self.size)
        if shape[axis] != self.size:
            raise CodegenError("it has another batch size than the first input")
        return (*shape[:axis], 1, *shape[axis + 1 :])

    def axis(self, x: Tensor) -> int:
        """Along which a traced tensor repeats."""
        for axis in range(max(x.ndim, 1)):
            if self.size == 1 or self._repeats(x, axis):
                return axis
        raise CodegenError(MIXES_ROWS)

    def row(self, x: Tensor) -> Tensor:
        return self.rows([x])[0] if is_traced(x) else x

    def rows(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """One row of each of these tensors, which are broadcast against each other."""
        if self.size == 1:
            return tensors
        spread = broadcast(*tensors)
        axis = self.axis(max(spread, key=is_traced))
        if not all(self._repeats(x, axis) for x in spread):
            raise CodegenError(MIXES_ROWS)
        return [x.take(range(x.shape[axis] // self.size), axis) for x in spread]

    def repeated(self, row: Tensor, shape: Shape) -> Tensor:
        counts = [size // max(part, 1) for size, part in zip(shape, row.shape, strict=False)]
        if math.prod(counts) != self.size or (result := np.tile(row, counts)).shape != shape:
            misfit = f"its inputs do not fit its result, {list(shape)}"
            raise CodegenError(MIXES_ROWS if self.size > 1 else misfit)
        return result

    def _repeats(self, x: Tensor, axis: int) -> bool:
        if not x.size or x.shape[axis] % self.size:
            return False
        parts = np.moveaxis(x, axis, 0).reshape(self.size, -1)
        return bool((parts == parts[0]).all())
