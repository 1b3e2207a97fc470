"""A network whose dataflow is explicit: each node names the values that it reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from codegen.errors import CodegenError
from codegen.model.arrays import Floats, FloatType, checked
from codegen.model.layers import Layer, Remembering


@dataclass(frozen=True, eq=False)
class Value:
    """One vector of each step. A tensor is flattened, and an image has its channels last."""

    size: int


@dataclass(frozen=True, eq=False)
class Node:
    """The layer takes its inputs joined end to end."""

    layer: Layer
    inputs: tuple[Value, ...]
    output: Value
    label: str = ""  # the layer of the policy that it came from, in generated code

    def __post_init__(self) -> None:
        sizes = sum(value.size for value in self.inputs), self.output.size
        if sizes != (self.layer.input_size, self.layer.output_size):
            raise CodegenError(
                f"a node maps {sizes[0]} values to {sizes[1]}, but its {type(self.layer).__name__} layer"
                f" maps {self.layer.input_size} to {self.layer.output_size}"
            )


@dataclass(frozen=True, eq=False)
class State:
    """`value` is `initial` after a reset, and from then on what `next` was one step earlier."""

    value: Value
    initial: Floats
    next: Value

    def __post_init__(self) -> None:
        object.__setattr__(self, "initial", checked(self.initial, "a state's start", (self.value.size,)))
        if self.next.size != self.value.size:
            raise CodegenError(f"a state holds {self.value.size} values, but is given {self.next.size}")


@dataclass(frozen=True, eq=False)
class Graph(Remembering):
    """Nodes come in running order. Several inputs are spans of the one input."""

    input: Value
    nodes: Sequence[Node]
    output: Value
    states: Sequence[State] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", tuple(self.nodes))
        object.__setattr__(self, "states", tuple(self.states))
        if not self.nodes:
            raise CodegenError("it has no layers")
        if len(self.numbers) != 1 + len(self.states) + len(self.nodes):
            raise CodegenError("a value of the graph is given twice")
        for index, node in enumerate(self.nodes):
            if any(self.numbers.get(value, np.inf) >= self.numbers[node.output] for value in node.inputs):
                raise CodegenError(f"node {index} reads a value that nothing before it gives")
        if not self.readers.keys() <= self.numbers.keys():
            raise CodegenError("nothing gives the graph's output, or the next value of a state")

    def __str__(self) -> str:
        return "graph"

    @property
    def input_size(self) -> int:
        return self.input.size

    @property
    def output_size(self) -> int:
        return self.output.size

    @cached_property
    def numbers(self) -> dict[Value, int]:
        """The input is value 0. The states follow, then the result of each node."""
        values = self.input, *(state.value for state in self.states), *(node.output for node in self.nodes)
        return {value: number for number, value in enumerate(values)}

    @cached_property
    def readers(self) -> Counter[Value]:
        """How often each value is read, the output and the states' next values included."""
        inputs = (value for node in self.nodes for value in node.inputs)
        return Counter([*inputs, self.output, *(state.next for state in self.states)])

    @property
    def structure(self) -> str:
        reads = [[self.numbers[value] for value in node.inputs] for node in self.nodes]
        states = [(state.initial.tolist(), self.numbers[state.next]) for state in self.states]
        return f"{reads} {states} {self.numbers[self.output]}"

    @property
    def children(self) -> dict[str, Layer]:
        return {f"node_{index}": node.layer for index, node in enumerate(self.nodes)}

    def with_children(self, children: Sequence[Layer]) -> Graph:
        nodes = [replace(node, layer=layer) for node, layer in zip(self.nodes, children, strict=True)]
        return replace(self, nodes=nodes)

    def paths(self) -> list[list[Node]]:
        """The longest runs in which each node alone reads the one before it, in running order."""
        ending_in: dict[Value, list[Node]] = {}
        for node in self.nodes:
            continues = len(node.inputs) == 1 and self.readers[node.inputs[0]] == 1
            ending_in[node.output] = [*(ending_in.pop(node.inputs[0], []) if continues else []), node]
        return list(ending_in.values())

    @cached_property
    def memory(self) -> Floats:
        return np.concatenate([*(s.initial for s in self.states), *(n.layer.memory for n in self.nodes)])

    @cached_property
    def _memory_starts(self) -> list[int]:
        sizes = [*(state.value.size for state in self.states), *(n.layer.memory.size for n in self.nodes)]
        return list(accumulate(sizes, initial=0))

    def resume(self, x: Floats, memory: Floats, dtype: FloatType) -> tuple[Floats, Floats]:
        if not self.states:
            return self._through_nodes(x, memory, dtype)
        outputs = []
        for step in x:
            output, memory = self._through_nodes(step[None], memory, dtype)
            outputs.append(output)
        return np.concatenate(outputs), memory

    def _through_nodes(self, x: Floats, memory: Floats, dtype: FloatType) -> tuple[Floats, Floats]:
        shares = (memory[..., start:end] for start, end in pairwise(self._memory_starts))
        values, kept = {self.input: x} | {state.value: next(shares)[None] for state in self.states}, []
        for node in self.nodes:
            joined = np.concatenate([values[value] for value in node.inputs], axis=-1)
            values[node.output], share = node.layer.resume(joined, next(shares), dtype)
            kept.append(share)
        following = [values[state.next][0] for state in self.states] + kept
        return values[self.output], np.hstack(following)


class GraphBuilder:
    """Collects nodes in running order, and leaves out those that the output does not depend on."""

    def __init__(self, input_size: int) -> None:
        self.input = Value(input_size)
        self.nodes: list[Node] = []
        self.states: list[State] = []

    def add(self, layer: Layer, *inputs: Value, label: str = "") -> Value:
        self.nodes.append(Node(layer, inputs, Value(layer.output_size), label))
        return self.nodes[-1].output

    def graph(self, output: Value) -> Graph:
        sources = {node.output: node.inputs for node in self.nodes}
        sources |= {state.value: (state.next,) for state in self.states}
        needed, pending = set(), [output]
        while pending:
            if (value := pending.pop()) not in needed:
                needed.add(value)
                pending += sources.get(value, ())
        nodes = [node for node in self.nodes if node.output in needed]
        return Graph(self.input, nodes, output, [state for state in self.states if state.value in needed])
