"""A lowered policy: a flat list of kernel calls, their constants, and where each value lives."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from codegen.lowering.ops import CALL_BYTES, Array, Copy, Guard, Kind, Op
from codegen.lowering.tiling import Tuning
from codegen.model.arrays import Floats

# The self-test keeps its observation and action here, so a step may not use it while it reads the former.
TEST_BUFFER = "real_0"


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


def assemble(input_size: int, stages: list[tuple[int, list[Op]]], tuning: Tuning, tuned: bool) -> Program:
    agents, ops = stages[-1]
    program = Program(input_size, agents * ops[-1].size, tuning, tuned)
    if not isinstance(stages[0][1][0], Guard):
        stages = [(1, [Guard(label="input", size=input_size, tuning=tuning)]), *stages]
    if not ops[-1].gives_finite:
        stages = [*stages, (1, [Guard(label="output", size=program.output_size, tuning=tuning)])]
    planner = _Planner(program)
    for agents, alike in groupby(stages, itemgetter(0)):
        planner.add_stage(agents, [op for _, ops in alike for op in ops])
    agents, calls = program.stages[-1]
    if agents == 1 and calls[-1].op.gives_finite:
        program.result = Place("action")
        calls[-1] = calls[-1]._replace(target=program.result)
    if planner.memories:
        program.constants["initial_memory"] = Constant(None, np.concatenate(planner.memories))
    return program


class _Planner:
    """Hands each call the first scratch buffer that holds nothing still needed."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.memories: list[Array] = []
        self.width = program.input_size
        self.uses: Counter[str] = Counter()
        program.buffers[TEST_BUFFER] = Buffer("real", max(program.input_size, program.output_size))

    def add_stage(self, agents: int, ops: list[Op]) -> None:
        """The stage's input and output hold every agent's values; what lies between holds one agent's."""
        self.program.constants = {
            name: Constant(None, table) for op in ops for name, table in op.tables.items()
        } | self.program.constants  # tables come first, where they start on a line of flash
        repeats = agents > 1
        source = self.program.result._replace(stride=self.width // agents * repeats)
        held = {source.array} if repeats else set()
        last = [op for op in ops if op.writes][-1:]
        output = None
        if repeats and last and last[0].initial_memory is None:
            output = self._buffer("real", agents * last[0].size, held)._replace(stride=last[0].size)
            held.add(output.array)
        calls = []
        for op in ops:
            target = source
            if op.writes:
                target = (
                    output
                    if output and op in last
                    else self._buffer(op.writes, op.scratch_size, held | {source.array})
                )
            memory = self._memory(op, agents)
            calls.append(Call(op, source, target, self._constant(op), memory))
            source = memory._replace(array="next_memory") if memory else target
        self.program.stages.append(Stage(agents, calls))
        self.program.result, self.width = source._replace(stride=0), agents * ops[-1].size

    def _buffer(self, kind: Kind, size: int, held: set[str]) -> Place:
        taken = {TEST_BUFFER if name == "observation" else name for name in held}
        name = next(f"{kind}_{index}" for index in count() if f"{kind}_{index}" not in taken)
        buffers = self.program.buffers
        buffers[name] = Buffer(kind, max(size, buffers[name].size if name in buffers else 0))
        return Place(name)

    def _memory(self, op: Op, agents: int) -> Place | None:
        if op.initial_memory is None:
            return None
        place = Place("memory", sum(map(len, self.memories)), op.size * (agents > 1))
        self.memories.append(np.tile(op.initial_memory, agents))
        return place

    def _constant(self, op: Op) -> str | None:
        if (values := op.constants) is None:
            return None
        name = op.label if op.template.endswith(("dense", "gru")) else f"{op.label}_{op.template}"
        self.uses[name] += 1
        name += f"_{self.uses[name]}" if self.uses[name] > 1 else ""
        self.program.constants[name] = Constant(op.label, values)
        return name
