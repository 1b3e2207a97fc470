"""A lowered policy: a flat list of kernel calls, their constants, and where each value lives."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from codegen.lowering.ops import CALL_BYTES, Array, Copy, Kind, Op
from codegen.lowering.tiling import Tuning
from codegen.model.arrays import Floats


class Place(NamedTuple):
    """`offset + agent * stride` values into an array of the state, the observation or the action."""

    array: str
    offset: int = 0
    stride: int = 0


class Call(NamedTuple):
    op: Op
    source: Place
    target: Place
    constant: str | None
    memory: Place | None


class Stage(NamedTuple):
    agents: int
    calls: list[Call]


class Buffer(NamedTuple):
    kind: Kind
    size: int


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
    tuned: bool  # whether the kernels come with Cortex-M4 assembly
    stages: list[Stage] = field(default_factory=list)
    constants: dict[str, Constant] = field(default_factory=dict)
    buffers: dict[str, Buffer] = field(default_factory=dict)
    result: Place = Place("observation")  # noqa: RUF009

    @property
    def ops(self) -> list[Op]:
        return [call.op for stage in self.stages for call in stage.calls]

    @property
    def uses_integers(self) -> bool:
        return any(buffer.kind == "fixed" for buffer in self.buffers.values())

    @property
    def copy_action(self) -> Copy | None:
        copy = Copy(label="output", size=self.output_size, tuning=self.tuning, kind="real")
        return None if self.result.array == "action" else copy

    @property
    def copy_memory(self) -> Copy | None:
        memory = self.constants.get("initial_memory")
        return memory and Copy(label="output", size=memory.values.size, tuning=self.tuning, kind=memory.kind)

    @property
    def kernels(self) -> list[Op]:
        """One call for each function that the header defines."""
        ops = filter(None, [*self.ops, self.copy_action, self.copy_memory])
        return list({part.kernel: part for op in ops for part in op.parts}.values())

    @property
    def constant_bytes(self) -> int:
        return 4 * sum(constant.values.size for constant in self.constants.values())

    @property
    def flash_bytes(self) -> int:
        """Constants and an estimate of the code on a Cortex-M4, without the self-test."""
        code = sum(kernel.code_bytes for kernel in self.kernels) + CALL_BYTES * len(self.ops)
        return self.constant_bytes + code

    @property
    def ram_bytes(self) -> int:
        memory = 0 if self.copy_memory is None else self.copy_memory.size
        return 4 * (2 * memory + sum(buffer.size for buffer in self.buffers.values()))

    def run(self, observations: Floats) -> Floats:
        """What the generated code computes from reset. All is NaN if any step would be refused."""
        steps, batch, _ = observations.shape
        value = observations.astype(np.float32)
        try:
            with np.errstate(all="ignore"):
                for agents, calls in self.stages:
                    value = value.reshape(steps, batch * agents, -1)
                    for call in calls:
                        value = call.op.run(value)
        except OverflowError:
            return np.full((steps, batch, self.output_size), np.nan, np.float32)
        return value.reshape(steps, batch, -1)
