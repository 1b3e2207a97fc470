"""Runs a program in NumPy, on its planned buffers and its packed constants, as the generated code does."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from codegen.lowering.fixed_ops import Block
from codegen.lowering.ops import Array
from codegen.lowering.program import Call, Loop, Place, Program, calls_in

_SPOILT = {"real": np.float32(np.nan), "fixed": np.int64(-0x55555555)}
_CACHED_VALUES, _LEAST_ROWS = 30_000, 64

Watch = Callable[[Call, Any, Array | None], None]  # is shown each call, its input, and any memory


def interpret(program: Program, observations: Array, watch: Watch = lambda *_: None) -> Array:
    """Only the calls from the first that uses a memory to the last that writes one take the steps in turn."""
    (steps, batch, _), body = observations.shape, program.body
    first = min(_with_memory(program, lambda call: (*call.sources, call.target)), default=0)
    last = max(_with_memory(program, lambda call: (call.target or call.sources[0],)), default=-1) + 1
    machine = _Machine(program, steps * batch, watch)
    try:
        with np.errstate(all="ignore"):
            machine.at(Place("observation"), program.input_size)[:] = observations.reshape(steps * batch, -1)
            machine.run_in_parts(body[:first])
            for step in range(steps if last else 0):
                machine.start(step, batch)
                machine.run(body[first:last])
            machine.run_in_parts(body[last:])
    except OverflowError:
        return np.full((steps, batch, program.output_size), np.nan, np.float32)
    return machine.at(Place("action"), program.output_size).reshape(steps, batch, -1).copy()


def stepper(program: Program, batch: int) -> Callable[[Array], Array]:
    """A function from [batch, in] to [batch, out] that starts from reset and remembers between calls."""
    machine = _Machine(program, batch, lambda *_: None)

    def step(observations: Array) -> Array:
        machine.at(Place("observation"), program.input_size)[:] = observations
        try:
            machine.run(program.body)
        except OverflowError:
            return np.full((batch, program.output_size), np.nan, np.float32)
        for name in program.memories:
            machine.arrays[name][:] = machine.arrays[f"next_{name}"]
        return machine.at(Place("action"), program.output_size).copy()

    return step


def _with_memory(program: Program, places: Callable[[Call], Iterable[Place | None]]) -> Iterator[int]:
    """The parts of the body in which a call has a memory of its own, or one among these places."""
    for index, part in enumerate(program.body):
        used = (place for call in calls_in([part]) for place in (*places(call), call.memory) if place)
        if any(place.array.removeprefix("next_") in program.memories for place in used):
            yield index


class _Machine:
    """A state for each step of each sequence. Observation and action lie where the self-test has them."""

    def __init__(self, program: Program, rows: int, watch: Watch) -> None:
        self.watch = watch
        self.program, constants = program, {name: c.values for name, c in program.constants.items()}
        self.arrays = {kind: np.full((rows, size), _SPOILT[kind]) for kind, size in program.buffers.items()}
        self.arrays["observation"] = self.arrays["action"] = self.arrays["real"]
        for name in program.memories:
            self.arrays[name] = np.tile(constants[f"initial_{name}"], (rows, 1))
            self.arrays[f"next_{name}"] = np.zeros_like(self.arrays[name])
        loaded = (call for call in calls_in(program.body) if call.constant or call.op.tables)
        self.twins = {
            call.op: call.op.loaded(constants.get(str(call.constant), np.zeros(0)), constants)
            for call in loaded
        }
        self.turns: dict[str, int] = {}
        self.shifts: dict[str, Array] = defaultdict(lambda: np.zeros((rows, 1), np.int64))
        self.rows = slice(None)

    def start(self, step: int, batch: int) -> None:
        before, self.rows = self.rows, slice(step * batch, (step + 1) * batch)
        for name in self.program.memories if step else ():
            self.arrays[name][self.rows] = self.arrays[f"next_{name}"][before]

    def at(self, place: Place, size: int) -> Array:
        start = place.start(self.turns) if place.strides else place.offset
        return self.arrays[place.array][self.rows, start : start + size]

    def run_in_parts(self, body: list[Call | Loop]) -> None:
        """On all rows, but on few enough at once to stay in the processor's cache."""
        widest = max((call.op.size for call in calls_in(body)), default=1)
        rows = max(_LEAST_ROWS, _CACHED_VALUES // widest)
        for first in range(0, len(self.arrays["real"]), rows):
            self.rows = slice(first, first + rows)
            self.run(body)
        self.rows = slice(None)

    def run(self, body: list[Call | Loop]) -> None:
        for part in body:
            if isinstance(part, Call):
                self.call(part)
                continue
            for turn in range(part.turns):
                self.turns[part.variable] = turn
                self.run(part.body)

    def call(self, call: Call) -> None:
        op = self.twins.get(call.op, call.op)
        if call.target and call.target.array in _SPOILT:  # a kernel writes while it still reads
            self.at(call.target, op.scratch_size)[:] = _SPOILT[call.target.array]
        parts = [self.at(place, size) for place, size in zip(call.sources, op.source_sizes, strict=True)]
        x = parts[0] if len(parts) == 1 else np.hstack(parts)
        shifts = [self.shifts[name][self.rows] for name in op.shifts]
        value = x if x.dtype.kind == "f" else Block(x, shifts[0] if len(shifts) == 1 else np.hstack(shifts))
        memory = self.at(call.memory, call.memory_size) if call.memory else None
        self.watch(call, value, memory)
        result = op.run(value if memory is None else (value, memory))
        if isinstance(result, Block):
            for name in op.variables:
                self.shifts[name][self.rows] = result.shift
            result = result.integers
        if next_memory := call.next_memory:
            self.at(next_memory, call.memory_size)[:] = result[:, -call.memory_size :]
            result = result[:, : op.size]
        self.at(call.target or call.sources[0], result.shape[-1])[:] = result
