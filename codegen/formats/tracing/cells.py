"""Exporters write a GRUCell or an LSTMCell node by node. As one layer again, it runs faster."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations

import numpy as np

from codegen.errors import CodegenError
from codegen.model import GRU, LSTM, Dense, Graph, GraphBuilder, Node, State, Value
from codegen.model.arrays import Floats


def with_whole_cells(graph: Graph) -> Graph:
    for cell, states in _candidates(graph):
        if _gives_the_same(graph, cell, states):
            builder = GraphBuilder(graph.input_size)
            builder.input, builder.states = graph.input, [s for s in graph.states if s not in states]
            builder.nodes = [cell if node.output is cell.output else node for node in graph.nodes]
            with suppress(CodegenError):  # where something else reads the cell's states
                return with_whole_cells(builder.graph(graph.output))
    return graph


def _candidates(graph: Graph) -> Iterator[tuple[Node, list[State]]]:
    """Cells made of a dense layer that reads a state, and another of the same size."""
    matrices = [(node, node.layer) for node in graph.nodes if isinstance(node.layer, Dense)]
    hidden_states: dict[tuple[Value, ...], State] = {(state.value,): state for state in graph.states}
    for (reader, recalled), (other, driven) in permutations(matrices, 2):
        if (hidden := hidden_states.get(reader.inputs)) and driven.output_size == recalled.output_size:
            arrays = driven.weights, driven.biases, recalled.weights, recalled.biases, hidden.initial
            if recalled.output_size == 3 * hidden.value.size:
                yield Node(GRU(*arrays), other.inputs, hidden.next), [hidden]
            for cell in graph.states if recalled.output_size == 4 * hidden.value.size else ():
                if cell is not hidden and cell.value.size == hidden.value.size:
                    yield Node(LSTM(*arrays, cell.initial), other.inputs, hidden.next), [hidden, cell]


def _gives_the_same(graph: Graph, cell: Node, states: list[State]) -> bool:
    """From the cell's inputs and states alone, at sizes from small to saturating."""
    rng, sizes = np.random.default_rng(0), np.logspace(-2, 6, 24)[:, None]
    given = [*cell.inputs, *(state.value for state in states)]
    values: dict[Value, Floats] = {
        value: sizes * rng.normal(size=(1, len(sizes), value.size)) for value in given
    }
    for node in graph.nodes:
        if node.output not in values and values.keys() >= set(node.inputs) and not node.layer.memory.size:
            values[node.output] = node.layer.run(np.concatenate([values[v] for v in node.inputs], axis=-1))
    if not all(state.next in values for state in states):
        return False
    x = np.concatenate([values[value] for value in cell.inputs], axis=-1)
    before = np.hstack([values[state.value][0] for state in states])
    after = np.hstack([values[state.next][0] for state in states])
    return bool(np.allclose(cell.layer.resume(x, before, np.float64)[1], after, 1e-8, 1e-8))
