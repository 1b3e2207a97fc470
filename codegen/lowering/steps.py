"""Flattens a policy to one fused graph of the layers that have kernels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from codegen.lowering.lstm import spelt_out
from codegen.model import (
    LSTM,
    Activate,
    Activation,
    Clip,
    Convolution,
    Dense,
    Graph,
    GraphBuilder,
    Layer,
    MultiAgent,
    Policy,
    Rescale,
    SampleAndSquash,
    Select,
    Sequential,
    Standardize,
    State,
    TD3Sampling,
    Value,
)
from codegen.model.algebra import as_rescale
from codegen.model.arrays import Floats, FloatType
from codegen.model.layers import Sized
from codegen.model.rewrites import fused_graph


class LabelledLeaf(NamedTuple):
    label: str
    layer: Layer
    agents: int

    def __str__(self) -> str:
        each = f", for each of {self.agents} agents" if self.agents > 1 else ""
        return f"{self.layer}, {self.layer.input_size} -> {self.layer.output_size}{each}"


def labelled_leaves(policy: Policy) -> list[LabelledLeaf]:
    """Every elementary layer, by the name that it has in generated code and in reports."""
    return [
        *(LabelledLeaf(name, layer, 1) for name, layer in policy.before.items()),
        *(LabelledLeaf(f"layer_{index}", *leaf) for index, leaf in enumerate(policy.actor.leaves())),
        *(LabelledLeaf(name, layer, 1) for name, layer in policy.after.items()),
    ]


class Softsign(Sized):
    """It flattens too slowly for a table, so unlike an activation it never becomes part of a matrix."""

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return Activation.SOFTSIGN(x.astype(dtype))


def flattened(policy: Policy) -> Graph:
    """Only a multi-agent wrapper still holds a graph. Each rule sees what fusing left of the one before."""
    graph = _rewritten(policy.network, _plainer, (leaf.label for leaf in labelled_leaves(policy)))
    for rule in (_for_tables, lambda layer: spelt_out(layer) if isinstance(layer, LSTM) else layer):
        graph = _rewritten(graph, rule, _labels(graph))
    return graph


def _labels(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        content = node.layer.children.get("content")
        yield from _labels(content) if isinstance(content, Graph) else [node.label]


def _rewritten(network: Layer, rule: Callable[[Layer], Layer], labels: Iterator[str]) -> Graph:
    """`labels` has one name for each leaf, which all that the rule makes of it inherits."""
    builder = GraphBuilder(network.input_size)

    def add(layer: Layer, inputs: list[Value], label: str = "") -> Value:
        match layer:
            case MultiAgent(agents=agents) if agents > 1:
                content = _rewritten(layer.content, rule, labels)
                return builder.add(MultiAgent(content, agents), *inputs, label=content.nodes[0].label)
            case Graph():
                values = {layer.input: inputs} | {
                    state.value: [Value(state.value.size)] for state in layer.states
                }
                for node in layer.nodes:
                    values[node.output] = [
                        add(node.layer, [v for i in node.inputs for v in values[i]], label)
                    ]
                for state in layer.states:
                    builder.states.append(
                        State(values[state.value][0], state.initial, one(values[state.next]))
                    )
                return one(values[layer.output])
            case Sequential() | MultiAgent():
                for child in layer.children.values():
                    inputs = [add(child, inputs, label)]
                return inputs[0]
        return builder.add(layer, *inputs, label=label) if label else add(rule(layer), inputs, next(labels))

    def one(parts: list[Value]) -> Value:
        size = sum(part.size for part in parts)
        return parts[0] if len(parts) == 1 else builder.add(Select(size, range(size)), *parts, label="join")

    return fused_graph(builder.graph(add(network, [builder.input])))


def _plainer(layer: Layer) -> Layer:
    size = layer.output_size
    match layer:
        case Standardize():
            return as_rescale(layer)
        case TD3Sampling():
            return Clip(-np.ones(size), np.ones(size))
        case SampleAndSquash():
            return Sequential([Select(2 * size, range(size)), Activate(size, Activation.TANH)])
    return layer


def _for_tables(layer: Layer) -> Layer:
    """A matrix can only end in an activation that has a table."""
    size, inner = layer.output_size, layer.dense if isinstance(layer, Convolution) else layer
    match inner:
        case Dense(activation=Activation.SIGMOID):
            dense = Dense(inner.weights / 2, inner.biases / 2, Activation.TANH)
            after: Layer = Rescale(np.full(size, 0.5), np.full(size, 0.5))
        case Dense(activation=Activation.SOFTSIGN):
            dense, after = Dense(inner.weights, inner.biases), Softsign(size)
        case Activate(activation=Activation.SOFTSIGN):
            return Softsign(size)
        case _:
            return layer
    return Sequential([replace(layer, dense=dense) if isinstance(layer, Convolution) else dense, after])
