"""The one pass that merges neighbouring layers, for the readers and for lowering. It changes no action."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from codegen.model.activations import Activation
from codegen.model.algebra import chained, clip_after, clip_then_scale, fold_backward, fold_forward
from codegen.model.graph import Graph, GraphBuilder, Node, State, Value
from codegen.model.layers import Activate, Clip, Dense, Layer, LayerNorm, Rescale
from codegen.model.recurrent import GRU, LSTM
from codegen.model.vectors import Argmax, Select, Softmax
from codegen.model.windows import Convolution


class Step(NamedTuple):
    label: str
    layer: Layer


def fused(steps: Iterable[Step]) -> list[Step]:
    done: list[Step] = []
    for step in steps:
        _append(done, step)
    return done


def _append(done: list[Step], step: Step) -> None:
    match [earlier.layer for earlier in done[-2:]], step.layer:
        case _, Rescale(is_identity=True) | Activate(activation=Activation.IDENTITY):
            pass
        case _, Select(is_span=True) as span if span.output_size == span.size:
            pass
        case [*_, before], after if both := _merged(before, after):
            _append(done, Step(done.pop().label, both))
        case [*_, Clip() as clip], Rescale() as rescale:
            # Clipping last keeps a large mean out of the bounds, and an action inside them.
            label = done.pop().label
            _append(done, step)
            done.append(Step(label, clip_after(clip, rescale)))
        case [
            Dense() | GRU() | LSTM() | Convolution(),
            Rescale() as rescale,
        ], Dense() | GRU() | LSTM() as matrix:
            # Only between layers: on sensor values, folding would cancel the digits of a large mean.
            done[-1] = Step(step.label, fold_forward(rescale, matrix))
        case _:
            done.append(step)


def _merged(before: Layer, after: Layer) -> Layer | None:
    match before, after:
        case Rescale(), Rescale():
            return chained(before, after)
        case LayerNorm(), Rescale():
            scale = before.scale.astype(np.float64) * after.scale
            return replace(before, scale=scale, offset=after.run(before.offset))
        case Dense(activation=Activation.IDENTITY), Rescale():
            return fold_backward(before, after)
        case Dense(activation=Activation.IDENTITY), Activate():
            return replace(before, activation=after.activation, alpha=after.alpha)
        case Dense(), Select() if min(after.indices) >= 0 and after.output_size <= after.size:
            rows = list(after.indices)
            return replace(before, weights=before.weights[rows], biases=before.biases[rows])
        case Softmax(), Argmax():
            return after
        case Select(), Select():
            return Select(before.size, np.array([*before.indices, -1])[list(after.indices)].tolist())
        case Select(), Dense() if sorted(before.indices) == list(range(before.size)):
            return replace(after, weights=after.weights[:, np.argsort(before.indices)])
        case Convolution(), Activate() | Rescale() if each := _on_each_pixel(after, before.window.count):
            dense = _merged(before.dense, each)
            return Convolution(dense, before.window) if isinstance(dense, Dense) else None
    return None


def _on_each_pixel(layer: Activate | Rescale, pixels: int) -> Layer | None:
    if isinstance(layer, Activate):
        return replace(layer, size=layer.size // pixels)
    scale, offset = layer.scale.reshape(pixels, -1), layer.offset.reshape(pixels, -1)
    return Rescale(scale[0], offset[0]) if (scale == scale[0]).all() and (offset == offset[0]).all() else None


def fused_graph(graph: Graph) -> Graph:
    """Fuses along each path. A join of selections from one value is one selection."""
    builder = GraphBuilder(graph.input_size)
    renamed = {graph.input: builder.input} | {state.value: state.value for state in graph.states}
    for path in graph.paths():
        inputs, steps = [renamed[v] for v in path[0].inputs], [Step(n.label, n.layer) for n in path]
        picks = {n.output: (n.inputs, n.layer) for n in builder.nodes if isinstance(n.layer, Select)}
        if len(inputs) > 1 and all(v in picks and picks[v][0] == picks[inputs[0]][0] for v in inputs):
            joined = [index for value in inputs for index in picks[value][1].indices]
            steps.insert(0, Step(steps[0].label, Select(picks[inputs[0]][1].size, joined)))
            inputs = list(picks[inputs[0]][0])
        left = fused(steps)
        if not left and (len(inputs) > 1 or path[-1].output is graph.output):
            size = path[-1].output.size
            left = [Step(steps[0].label, Select(size, range(size)))]
        for label, layer in left:
            inputs = [builder.add(layer, *inputs, label=label)]
        renamed[path[-1].output] = inputs[0]
    builder.states = [State(state.value, state.initial, renamed[state.next]) for state in graph.states]
    return builder.graph(renamed[graph.output])


def in_line(graph: Graph) -> list[Layer]:
    """The same network as a run of layers, in which only what is no chain stays a graph.

    The scales and clips at its ends stay as they are, for they may be the normaliser and the action's.
    """
    head, core, tail = _peeled(graph, lambda layer: isinstance(layer, Clip | Rescale))
    if core is None:
        return head
    normaliser, core = _with_one_normaliser(core)
    # The first pass may leave paths that have become one.
    first, inner, last = _peeled(fused_graph(fused_graph(core)), lambda _: True)
    return [*head, *normaliser, *first, *filter(None, [inner]), *last, *tail]


def _peeled(graph: Graph, wanted: Callable[[Layer], bool]) -> tuple[list[Layer], Graph | None, list[Layer]]:
    """Takes from both ends the wanted layers that everything passes through."""
    nodes, start, end = list(graph.nodes), graph.input, graph.output
    head, tail = list[Layer](), list[Layer]()
    while graph.readers[start] == 1 and (node := next((n for n in nodes if n.inputs == (start,)), None)):
        if not wanted(node.layer) or (graph.states and len(nodes) == 1):
            break
        nodes.remove(node)
        head.append(node.layer)
        start = node.output
    while len(nodes) > 1 and graph.readers[end] == 1 and nodes[-1].output is end:
        if len(nodes[-1].inputs) > 1 or not wanted(nodes[-1].layer):
            break
        tail.insert(0, nodes[-1].layer)
        (end,) = nodes.pop().inputs
    return head, Graph(start, nodes, end, graph.states) if nodes else None, tail


def _with_one_normaliser(graph: Graph) -> tuple[list[Layer], Graph]:
    """Where parts of the input are scaled and clipped apart, one clip and one scale do it for them all."""
    size, nodes = graph.input_size, list(graph.nodes)
    table = np.tile([-np.inf, np.inf, 1, 0], (size, 1))  # low, high, scale and offset
    is_set = np.zeros(size, bool)
    heads = [p for p in graph.paths() if p[0].inputs == (graph.input,) and isinstance(p[0].layer, Select)]
    if len(heads) != graph.readers[graph.input]:
        return [], graph
    for pick, *rest in heads:
        assert isinstance(pick.layer, Select)
        scaling = list(takewhile(lambda node: isinstance(node.layer, Clip | Rescale), rest))
        clip, rescale = clip_then_scale(node.layer for node in scaling)
        places, rows = list(pick.layer.indices), np.tile([-np.inf, np.inf, 1, 0], (pick.output.size, 1))
        if clip:
            rows[:, 0], rows[:, 1] = clip.low, clip.high
        if rescale:
            rows[:, 2], rows[:, 3] = rescale.scale, rescale.offset
        earlier, table[places] = table[is_set], rows
        if min(places) < 0 or (table[is_set] != earlier).any() or (table[places] != rows).any():
            return [], graph
        is_set[places] = True
        output: Value = [pick, *scaling][-1].output
        nodes = [Node(n.layer, n.inputs, output) if n is pick else n for n in nodes if n not in scaling]
    clips = [Clip(table[:, 0], table[:, 1])] if np.isfinite(table[:, :2]).any() else []
    return [*clips, Rescale(table[:, 2], table[:, 3])], replace(graph, nodes=nodes)
