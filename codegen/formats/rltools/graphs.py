"""What version 3 of our group adds: graphs, and the layers that came with them. Both directions."""

from collections.abc import Callable

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at
from codegen.formats.rltools.layout import GRAPH_TYPE_NAMES
from codegen.formats.rltools.tree import Dataset, Group, whole_number
from codegen.model import (
    Combine,
    Convolution,
    Graph,
    L2Norm,
    Layer,
    Node,
    Pool,
    Select,
    State,
    Value,
    Window,
)
from codegen.model.arrays import Floats, checked

_WINDOW = ("image", "kernel", "stride", "padding")

ReadChild = Callable[[str, int | None], Layer]  # by its path, and the number of values that it takes
ReadArray = Callable[[str], Floats]


def graph_group(layer: Layer, group_of: Callable[[Layer], Group]) -> Group:
    group = Group({"type": GRAPH_TYPE_NAMES[type(layer)], "inputs": str(layer.input_size)})
    if isinstance(layer, Convolution | Pool):
        group.attributes |= {name: " ".join(map(str, getattr(layer.window, name))) for name in _WINDOW}
    match layer:
        case Combine() | Pool():
            group.attributes["operation"] = layer.operation
        case L2Norm():
            group.attributes["epsilon"] = repr(layer.epsilon)
        case Select():
            group.put("indices", Dataset.of(np.array(layer.indices, np.float32)))
        case Convolution():
            group.put("dense", group_of(layer.dense))
        case Graph():
            group.attributes["output"] = str(layer.numbers[layer.output])
            for index, state in enumerate(layer.states):
                following = {"next": str(layer.numbers[state.next])}
                group.put(f"states/{index}", Group(following, {"initial": Dataset.of(state.initial)}))
            for index, node in enumerate(layer.nodes):
                group.put(f"nodes/{index}", child := group_of(node.layer))
                child.attributes["reads"] = " ".join(str(layer.numbers[value]) for value in node.inputs)
    return group


def read_graph_group(group: Group, child: ReadChild, array: ReadArray) -> Layer:
    kind = next(kind for kind, name in GRAPH_TYPE_NAMES.items() if name == group.attributes["type"])
    size = whole_number(group.attribute("inputs"), "inputs")
    limits.require(size, 2 * limits.WIDTH, "units in one layer")
    if kind is Graph:
        return _graph(group, size, child, array)
    if kind is Convolution:
        return Convolution(child("dense", None), _window(group))  # type: ignore[arg-type]  # it checks that
    if kind is Pool:
        return Pool(group.attribute("operation"), _window(group))
    if kind is Select:
        return Select(size, checked(array("indices"), "indices", (None,)).tolist())
    if kind is Combine:
        return Combine(size // 2, group.attribute("operation"))
    return L2Norm(size, group.number("epsilon")) if kind is L2Norm else kind(size)  # type: ignore[call-arg]


def _graph(group: Group, size: int, child: ReadChild, array: ReadArray) -> Graph:
    counts = [
        len(group.group(part).children) if part in group.children else 0 for part in ("states", "nodes")
    ]
    limits.require(sum(counts), limits.LAYERS, "layers")
    starts = [checked(array(f"states/{i}/initial"), "a state's start", (None,)) for i in range(counts[0])]
    values, nodes = [Value(size), *(Value(len(start)) for start in starts)], []

    def named(owner: Group, name: str) -> tuple[Value, ...]:
        numbers = _numbers(owner, name)
        if not numbers or max(numbers) >= len(values):
            raise CodegenError(f"{name} names no value that is given before it")
        return tuple(values[number] for number in numbers)

    for index in range(counts[1]):
        with at(path := f"nodes/{index}"):
            inputs = named(group.group(path), "reads")
        layer = child(path, sum(value.size for value in inputs))
        values.append(Value(layer.output_size))
        nodes.append(Node(layer, inputs, values[-1]))
    following = (named(group.group(f"states/{index}"), "next")[0] for index in range(counts[0]))
    return Graph(
        values[0],
        nodes,
        named(group, "output")[0],
        list(map(State, values[1 : 1 + counts[0]], starts, following, strict=True)),
    )


def _window(group: Group) -> Window:
    return Window(*(_numbers(group, name) for name in _WINDOW))


def _numbers(group: Group, name: str) -> tuple[int, ...]:
    return tuple(whole_number(text, name) for text in group.attribute(name).split())
