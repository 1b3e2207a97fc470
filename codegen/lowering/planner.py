"""Turns a graph into calls: says what each reads and writes, and adds the copies and the guards."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, groupby
from typing import NamedTuple

import numpy as np

from codegen.lowering.elementwise import FixedCombine, FixedMap
from codegen.lowering.lstm import Cells, hidden_scale
from codegen.lowering.memory import Tensor, lay_out
from codegen.lowering.ops import NO_SHIFT, Affine, Array, Axis, Columns, Copy, Guard, Kind, Op, Repeat
from codegen.lowering.paths import Kernels, Path, Reader, Source
from codegen.lowering.program import Call, Constant, Loop, Place, Program, calls_in
from codegen.lowering.scales import Scale, integers
from codegen.lowering.tiling import Tuning
from codegen.model import GRU, Graph, Layer, MultiAgent, Select, Value
from codegen.model.rewrites import Step
from codegen.targets import Family

# The self-test keeps its observation and action at the start of it.
TEST_BUFFER = "real"

_VECTOR_WORDS = 8
_MEMORIES = {"i": "memory", "f": "float_memory"}  # by NumPy's kind of number


class _Span(NamedTuple):
    place: Place
    size: int
    scale: Scale | None = None  # of integers that pass from one path to another
    shift: str = NO_SHIFT


def assemble(graph: Graph, kernels: Kernels, tuning: Tuning) -> Program:
    tuning = tuning._replace(has_gates=_has_gates(graph))
    planner, observation = _Planner(graph.input_size, kernels, tuning), Place("observation")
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


def _has_gates(graph: Graph) -> bool:
    return bool(graph.states) or any(isinstance(leaf, GRU | Cells) for leaf, _ in graph.leaves())


def _unguarded(body: list[Call | Loop], size: int) -> range:
    """The span of the observation that no guard sees. A NaN or an infinity survives a copy, and scaling."""
    origins, unseen = {("observation", index): index for index in range(size)}, set(range(size))

    def follow(parts: list[Call | Loop], turns: dict[str, int]) -> None:
        for part in parts:
            if isinstance(part, Loop):
                for turn in range(part.turns):
                    follow(part.body, turns | {part.variable: turn})
            elif part.op.guards_input or type(part.op) in (Copy, Affine):
                source, target = part.sources[0], part.target
                for index in range(part.op.source_sizes[0]):
                    origin = origins.get((source.array, source.start(turns) + index), -1)
                    if part.op.guards_input:
                        unseen.discard(origin)
                    elif target:
                        origins[target.array, target.start(turns) + index] = origin

    follow(body, {})
    return range(min(unseen, default=0), max(unseen, default=-1) + 1)


class _Planner:
    """Each result gets an array of its own at first. `program` then finds them all their places."""

    def __init__(self, input_size: int, kernels: Kernels, tuning: Tuning) -> None:
        self.kernels, self.tuning, self.numbers = kernels, tuning, count(1)
        self.body: list[Call | Loop] = []
        self.loops: list[Loop] = []
        self.tensors = {"observation": Tensor("real", input_size)}
        self.homes: dict[str, Place] = {}  # of the arrays that lie inside another
        self.finite: set[str] = set()
        self.tables: dict[str, Array] = {}
        self.constants: dict[str, Constant] = {}
        self.memories: dict[str, list[Array]] = {}

    def graph(self, graph: Graph, source: _Span) -> _Span:
        """From floats to floats."""
        spans, cells = (
            {graph.input: source},
            {n.output: n.layer for n in graph.nodes if isinstance(n.layer, Cells)},
        )
        for state in graph.states:
            scale = hidden_scale(state.initial) if self.kernels.has_integers and state.next in cells else None
            initial = integers(state.initial, scale.unit) if scale else state.initial.astype(np.float32)
            spans[state.value] = _Span(self.remembered(initial), state.value.size, scale)
        self.keep(graph, spans, list(spans))
        for path in graph.paths():
            sources = [spans[value] for value in path[0].inputs]
            for needs_no_kernel, group in groupby(path, lambda node: _needs_no_kernel(node.layer)):
                nodes = list(group)
                steps, result = [Step(node.label, node.layer) for node in nodes], nodes[-1].output
                if not needs_no_kernel:
                    kept = [
                        Reader(cells[result])
                        for s in graph.states
                        if s.next is result and spans[s.value].scale
                    ]
                    sources = [self.lowered(steps, sources, [*_readers(graph, result), *kept])]
                    continue
                for step in steps:
                    sources = [self.routed(step, sources)]
            spans[path[-1].output] = sources[0]
            self.keep(graph, spans, [path[-1].output])
        return self.as_floats(spans[graph.output])

    def lowered(self, steps: list[Step], sources: list[_Span], readers: list[Reader]) -> _Span:
        shift, sources = f"shift_{next(self.numbers)}", list(sources)
        path = Path(steps, [Source(*source[1:]) for source in sources], readers, shift)
        before, ops, scale = self.kernels.calls(path, self.tuning)
        for index, op in before:
            sources[index] = self.calls([op], sources[index])
        place = self.calls(ops, *sources).place
        size = steps[-1].layer.output_size if steps else sources[0].size
        return _Span(place, size, scale, shift if scale and scale.shifted else NO_SHIFT)

    def as_floats(self, span: _Span) -> _Span:
        return self.lowered([], [span], []) if span.scale else span

    def keep(self, graph: Graph, spans: dict[Value, _Span], ready: list[Value]) -> None:
        """Gives the states that are waiting for these values their next ones."""
        for state in graph.states:
            if state.next in ready:
                following, (place, _, scale, _) = spans[state.next], spans[state.value]
                following = following if scale else self.as_floats(following)
                if not scale and following.place.array not in self.finite:
                    self.call(Guard(label="memory", size=following.size, tuning=self.tuning), [following])
                self.put(following, place._replace(array=f"next_{place.array}"), "memory")

    def routed(self, step: Step, sources: list[_Span]) -> _Span:
        layer, (source, *others) = step.layer, sources
        if others or not isinstance(layer, Select):
            source = self.joined([self.as_floats(source) for source in sources], step.label)
        if isinstance(layer, Select):
            start, size = layer.indices[0], layer.output_size
            return _Span(
                source.place.moved(start), size, source.scale and source.scale.part(start, size), source.shift
            )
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
                continue
            if op.is_sparse:
                sources = (*sources, *earlier)
            elif tuple(source.size for source in sources) != op.source_sizes:
                place, sizes = self.joined(sources, op.label).place, op.source_sizes
                sources = tuple(_Span(place.moved(sum(sizes[:i])), size) for i, size in enumerate(sizes))
            earlier, sources = sources, (self.call(op, sources),)
        return self.joined(sources, "output")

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
        variable = next(v for v in numbered(name) if all(v != loop.variable for loop in self.loops))
        loop, outer = Loop(variable, turns, [], label, measures), self.body
        outer.append(loop)
        self.body, self.loops = loop.body, [*self.loops, loop]
        each = self.repeated(
            inner, _Span(source.place.moved(0, [(variable, stride)]), source.size), body, label
        )
        whole = self.tensor(self.kind(each.place), turns * each.size, len(self.loops) - 1)
        self.put(each, whole.moved(0, [(variable, each.size)]), label)
        if each.place.array in self.finite:
            self.finite.add(whole.array)
        self.body, self.loops = outer, self.loops[:-1]
        return _Span(whole, turns * each.size)

    def call(self, op: Op, sources: Sequence[_Span]) -> _Span:
        places, initial = tuple(source.place for source in sources), op.initial_memory
        target = self.tensor(op.writes, op.scratch_size, len(self.loops)) if op.writes else None
        memory, size = (None, 0) if initial is None else (self.remembered(initial), len(initial))
        self.body.append(call := Call(op, places, target, self.constant(op), memory, size))
        self.tables |= op.tables
        if target and op.gives_finite:
            self.finite.add(target.array)
        if call.next_memory and op.gives_memory:
            return _Span(call.next_memory, op.size)
        return _Span(target, op.scratch_size) if target else _Span(places[0], op.size)

    def joined(self, parts: Sequence[_Span], label: str) -> _Span:
        if len(parts) == 1:
            return parts[0]
        size, offset = sum(part.size for part in parts), 0
        whole = self.tensor(self.kind(parts[0].place), size, len(self.loops))
        for part in parts:
            self.put(part, whole.moved(offset), label)
            offset += part.size
        return _Span(whole, size)

    def kind(self, place: Place) -> Kind:
        if place.array in self.tensors:
            return self.tensors[place.array].kind
        return "fixed" if place.array.removeprefix("next_") == _MEMORIES["i"] else "real"

    def put(self, span: _Span, home: Place, label: str) -> None:
        """Where it can, it has the values written there in the first place."""
        name = span.place.array
        is_whole = name in self.tensors and self.tensors[name][1:] == (span.size, len(self.loops))
        if is_whole and name != "observation" and name not in self.homes:
            self.homes[name] = home
        else:
            self.copy(span, home, label)

    def copy(self, span: _Span, home: Place, label: str) -> None:
        copy = Copy(label=label, size=span.size, tuning=self.tuning, kind=self.kind(span.place))
        self.body.append(Call(copy, (span.place,), home))

    def tensor(self, kind: Kind, size: int, depth: int) -> Place:
        self.tensors[name := f"tensor {len(self.tensors)}"] = Tensor(kind, size, depth)
        return Place(name)

    def remembered(self, initial: Array) -> Place:
        """A share of a recurrent array, for each turn of the loops around it."""
        array = _MEMORIES[initial.dtype.kind]
        shares, turns = self.memories.setdefault(array, []), [loop.turns for loop in self.loops]
        strides = [
            (loop.variable, len(initial) * math.prod(turns[i + 1 :])) for i, loop in enumerate(self.loops)
        ]
        shares.append(np.tile(initial, math.prod(turns)))
        return Place(array, sum(map(len, shares[:-1])), tuple(strides))

    def constant(self, op: Op) -> str | None:
        if (values := op.constants) is None:
            return None
        stem = f"{op.label}_{op.template}" if isinstance(op, Columns | FixedCombine | FixedMap) else op.label
        name = next(name for name in numbered(stem) if name not in self.constants)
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
        # Tables and sparse weights come first, where they start on a line of flash; so do whole vectors.
        constants = {name: Constant(None, table) for name, table in self.tables.items()}
        sparse = [str(call.constant) for call in calls_in(body) if call.op.is_sparse]
        whole = [name for name, (_, values) in self.constants.items() if values.size % _VECTOR_WORDS == 0]
        first = whole if self.tuning.family is Family.VECTOR else sparse
        constants |= {name: self.constants[name] for name in [*first, *self.constants]}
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


def _readers(graph: Graph, value: Value) -> Iterator[Reader]:
    """Those of a slice of it count too."""
    if value is graph.output or any(value is state.next for state in graph.states):
        yield Reader(None)
    for node in graph.nodes:
        for index in (index for index, each in enumerate(node.inputs) if each is value):
            if isinstance(node.layer, Select) and node.layer.is_span and len(node.inputs) == 1:
                yield from (Reader(reader.layer) for reader in _readers(graph, node.output))
            else:
                yield Reader(node.layer, sum(before.size for before in node.inputs[:index]))


def numbered(stem: str) -> Iterator[str]:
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
