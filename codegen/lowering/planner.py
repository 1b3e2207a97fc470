"""Turns a graph into calls: says what each reads and writes, and adds the copies and the guards."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from codegen.lowering.memory import Tensor, lay_out
from codegen.lowering.ops import Affine, Array, Axis, Columns, Copy, Guard, Kind, Op, Repeat
from codegen.lowering.program import Call, Constant, Loop, Place, Program, calls_in
from codegen.lowering.tiling import Tuning
from codegen.model import Graph, Layer, MultiAgent, Select, Value
from codegen.model.rewrites import Step

# The self-test keeps its observation and action at the start of it.
TEST_BUFFER = "real"

_STATES = "float_memory"

Lower = Callable[[list[Step], Tuning], Sequence[Op | Repeat]]  # a run of layers, from floats to floats


class _Span(NamedTuple):
    place: Place
    size: int


def assemble(graph: Graph, lower: Lower, tuning: Tuning) -> Program:
    planner, observation = _Planner(graph.input_size, lower, tuning), Place("observation")
    result = planner.graph(graph, _Span(observation, graph.input_size))
    body = planner.body
    if unseen := _unguarded(_rehomed(body, planner.homes), graph.input_size):
        guard = Guard(label="input", size=len(unseen), tuning=tuning)
        body.insert(0, Call(guard, (observation.moved(unseen.start),), None))
    is_finite = result.place.array in planner.finite
    if not is_finite:
        planner.call(Guard(label="output", size=result.size, tuning=tuning), [result])
    # A refused step must leave the action alone, so only the last call may write it.
    is_last = is_finite and isinstance(body[-1], Call) and body[-1].target == result.place
    (planner.put if is_last else planner.copy)(result, Place("action"), "output")
    return planner.program(graph.output_size)


def _unguarded(body: list[Call | Loop], size: int) -> range:
    """The span of the observation that no guard sees. A NaN or an infinity survives a copy, and scaling."""
    origins, unseen = {("observation", index): index for index in range(size)}, set(range(size))

    def follow(parts: list[Call | Loop], turns: dict[str, int]) -> None:
        for part in parts:
            if isinstance(part, Loop):
                for turn in range(part.turns):
                    follow(part.body, turns | {part.variable: turn})
            elif type(part.op) in (Guard, Copy, Affine):
                source, target = part.sources[0], part.target
                for index in range(part.op.size):
                    origin = origins.get((source.array, source.start(turns) + index), -1)
                    if target:
                        origins[target.array, target.start(turns) + index] = origin
                    else:
                        unseen.discard(origin)

    follow(body, {})
    return range(min(unseen, default=0), max(unseen, default=-1) + 1)


class _Planner:
    """Each result gets an array of its own at first. `program` then finds them all their places."""

    def __init__(self, input_size: int, lower: Lower, tuning: Tuning) -> None:
        self.lower, self.tuning = lower, tuning
        self.body: list[Call | Loop] = []
        self.loops: list[Loop] = []
        self.tensors = {"observation": Tensor("real", input_size)}
        self.homes: dict[str, Place] = {}  # of the arrays that lie inside another
        self.finite: set[str] = set()
        self.tables: dict[str, Array] = {}
        self.constants: dict[str, Constant] = {}
        self.memories: dict[str, list[Array]] = {}

    def graph(self, graph: Graph, source: _Span) -> _Span:
        spans = {graph.input: source}
        for state in graph.states:
            spans[state.value] = _Span(
                self.remembered(_STATES, state.initial.astype(np.float32)), state.value.size
            )
        self.keep(graph, spans, list(spans))
        for path in graph.paths():
            sources = [spans[value] for value in path[0].inputs]
            for needs_no_kernel, run in groupby(path, lambda node: _needs_no_kernel(node.layer)):
                steps = [Step(node.label, node.layer) for node in run]
                if not needs_no_kernel:
                    sources = [self.calls(self.lower(steps, self.tuning), *sources)]
                    continue
                for step in steps:
                    sources = [self.routed(step, self.joined(sources, step.label))]
            spans[path[-1].output] = sources[0]
            self.keep(graph, spans, [path[-1].output])
        return spans[graph.output]

    def keep(self, graph: Graph, spans: dict[Value, _Span], ready: list[Value]) -> None:
        """Gives the states that are waiting for these values their next ones."""
        for state in graph.states:
            if state.next in ready:
                following, place = spans[state.next], spans[state.value].place
                if following.place.array not in self.finite:
                    self.call(Guard(label="memory", size=following.size, tuning=self.tuning), [following])
                self.put(following, place._replace(array=f"next_{_STATES}"), "memory")

    def routed(self, step: Step, source: _Span) -> _Span:
        if isinstance(layer := step.layer, Select):
            return _Span(source.place.moved(layer.indices[0]), layer.output_size)
        assert isinstance(layer, MultiAgent) and isinstance(layer.content, Graph)
        content = layer.content
        agents = Axis("agent", layer.agents, content.input_size)
        each = _Span(source.place, content.input_size)
        return self.repeated([agents], each, partial(self.graph, content), step.label)

    def calls(self, ops: Sequence[Op | Repeat], *sources: _Span) -> _Span:
        earlier: tuple[_Span, ...] = ()
        for op in ops:
            if isinstance(op, Repeat):
                last, body = op.ops[-1], partial(self.calls, op.ops)
                whole, measures = self.joined(sources, last.label), "magnitude" in last.variables
                sources = (self.repeated(op.axes, whole, body, last.label, measures),)
            else:
                read = (*sources, *earlier) if op.is_sparse else sources
                earlier, sources = sources, (self.call(op, read),)
        return sources[0]

    def repeated(
        self,
        axes: Sequence[Axis],
        source: _Span,
        body: Callable[[_Span], _Span],
        label: str,
        measures: bool = False,
    ) -> _Span:
        """The results of all turns lie end to end."""
        if not axes:
            return body(source)
        (name, turns, stride), *inner = axes
        variable = next(v for v in _names(name) if all(v != loop.variable for loop in self.loops))
        loop, outer = Loop(variable, turns, [], label, measures), self.body
        outer.append(loop)
        self.body, self.loops = loop.body, [*self.loops, loop]
        each = self.repeated(
            inner, _Span(source.place.moved(0, [(variable, stride)]), source.size), body, label
        )
        kind = self.tensors[each.place.array].kind if each.place.array in self.tensors else "real"
        whole = self.tensor(kind, turns * each.size, len(self.loops) - 1)
        self.put(each, whole.moved(0, [(variable, each.size)]), label)
        if each.place.array in self.finite:
            self.finite.add(whole.array)
        self.body, self.loops = outer, self.loops[:-1]
        return _Span(whole, turns * each.size)

    def call(self, op: Op, sources: Sequence[_Span]) -> _Span:
        places = [source.place for source in sources]
        if tuple(source.size for source in sources) != op.source_sizes:
            whole = self.joined(sources, op.label).place
            places = [whole.moved(sum(op.source_sizes[:index])) for index in range(len(op.source_sizes))]
        target = self.tensor(op.writes, op.scratch_size, len(self.loops)) if op.writes else None
        memory = None if op.initial_memory is None else self.remembered("memory", op.initial_memory)
        self.body.append(call := Call(op, tuple(places), target, self.constant(op), memory))
        self.tables |= op.tables
        if target and op.gives_finite:
            self.finite.add(target.array)
        if call.next_memory or not target:
            return _Span(call.next_memory or places[0], op.size)
        return _Span(target, op.scratch_size)

    def joined(self, parts: Sequence[_Span], label: str) -> _Span:
        if len(parts) == 1:
            return parts[0]
        size, offset = sum(part.size for part in parts), 0
        whole = self.tensor("real", size, len(self.loops))
        for part in parts:
            self.put(part, whole.moved(offset), label)
            offset += part.size
        return _Span(whole, size)

    def put(self, span: _Span, home: Place, label: str) -> None:
        """Where it can, it has the values written there in the first place."""
        name = span.place.array
        is_whole = name in self.tensors and self.tensors[name][1:] == (span.size, len(self.loops))
        if is_whole and name != "observation" and name not in self.homes:
            self.homes[name] = home
        else:
            self.copy(span, home, label)

    def copy(self, span: _Span, home: Place, label: str) -> None:
        copy = Copy(label=label, size=span.size, tuning=self.tuning, kind="real")
        self.body.append(Call(copy, (span.place,), home))

    def tensor(self, kind: Kind, size: int, depth: int) -> Place:
        self.tensors[name := f"tensor {len(self.tensors)}"] = Tensor(kind, size, depth)
        return Place(name)

    def remembered(self, array: str, initial: Array) -> Place:
        """A share of a recurrent array, for each turn of the loops around it."""
        shares, turns = self.memories.setdefault(array, []), [loop.turns for loop in self.loops]
        strides = [
            (loop.variable, len(initial) * math.prod(turns[i + 1 :])) for i, loop in enumerate(self.loops)
        ]
        shares.append(np.tile(initial, math.prod(turns)))
        return Place(array, sum(map(len, shares[:-1])), tuple(strides))

    def constant(self, op: Op) -> str | None:
        if (values := op.constants) is None:
            return None
        stem = f"{op.label}_{op.template}" if isinstance(op, Columns) else op.label
        name = next(name for name in _names(stem) if name not in self.constants)
        self.constants[name] = Constant(op.label, values)
        return name

    def program(self, output_size: int) -> Program:
        body, input_size = _rehomed(self.body, self.homes), self.tensors["observation"].size
        places = lay_out(body, self.tensors)
        buffers = {"real": output_size}
        for name, (kind, offset, _) in places.items():
            buffers[kind] = max(buffers.get(kind, 0), offset + self.tensors[name].size)
        del places["observation"]
        initial = {name: Constant(None, np.concatenate(shares)) for name, shares in self.memories.items()}
        # Tables and sparse weights come first, where they start on a line of flash.
        constants = {name: Constant(None, table) for name, table in self.tables.items()}
        sparse = [str(call.constant) for call in calls_in(body) if call.op.is_sparse]
        constants |= {name: self.constants[name] for name in [*sparse, *self.constants]}
        constants |= {f"initial_{name}": constant for name, constant in initial.items()}
        memories = {
            name: Copy(label="output", size=constant.values.size, tuning=self.tuning, kind=constant.kind)
            for name, constant in initial.items()
        }
        return Program(
            input_size, output_size, self.tuning, _rehomed(body, places), constants, buffers, memories
        )


def _needs_no_kernel(layer: Layer) -> bool:
    return isinstance(layer, MultiAgent) or (isinstance(layer, Select) and layer.is_span)


def _names(stem: str) -> Iterator[str]:
    return (stem if number == 1 else f"{stem}_{number}" for number in count(1))


def _rehomed(body: list[Call | Loop], homes: dict[str, Place]) -> list[Call | Loop]:
    def found(place: Place) -> Place:
        return found(homes[place.array].moved(place.offset, place.strides)) if place.array in homes else place

    return [
        part._replace(body=_rehomed(part.body, homes))
        if isinstance(part, Loop)
        else part._replace(sources=tuple(map(found, part.sources)), target=part.target and found(part.target))
        for part in body
    ]
