"""Seeded policies that are graphs."""

import numpy as np
from hypothesis import strategies as st

from codegen.model import (
    Activate,
    Argmax,
    Clip,
    Combine,
    Convolution,
    GraphBuilder,
    L2Norm,
    MultiAgent,
    Policy,
    Pool,
    Select,
    Sequential,
    Softmax,
    State,
    Value,
    Window,
)
from tests.support.policies import Seeded

_ACTIVATIONS = ["RELU", "RELU", "TANH", "IDENTITY", "ELU", "SIGMOID", "SOFTSIGN"]
_KINDS = ["dense"] * 4 + ["image"] * 3 + ["combine"] * 3
_KINDS += ["span", "select", "gru", "lstm", "state", "agents", "l2", "softmax", "clip"]


def convolution(seeded, window, channels, activation="RELU"):
    return Convolution(seeded.dense(window.size, channels, activation), window)


def with_every_node(discrete=False):
    """Uses every kernel that graphs add, on floats and on integers. Only the continuous one remembers."""
    seeded, builder = Seeded(3), GraphBuilder(40)
    add, x = builder.add, builder.input
    image = Sequential(
        [
            Select(40, range(4, 40)),
            convolution(seeded, Window((6, 6, 1), (3, 3), padding=(1, 1, 1, 1)), 6),
            Pool("max", Window((6, 6, 6), (2, 2), (2, 2))),
            convolution(seeded, Window((3, 3, 6), (2, 2), padding=(0, 1, 1, 0)), 5, "ELU"),
            Pool("mean", Window((3, 3, 5), (2, 3))),
            seeded.dense(10, 4, "TANH"),
        ]
    )
    pooled = [add(Pool(kind, Window((2, 10, 2), (2, 5), (1, 5))), x) for kind in ("max", "mean")]
    memory, picked = pooled[1] if discrete else Value(4), add(Select(40, [3, -1, 0, 0]), x)
    gated = add(Combine(4, "product"), add(Softmax(4), pooled[0]), add(Combine(4, "sum"), memory, picked))
    builder.states = [] if discrete else [State(memory, seeded.values(4), gated)]
    change = add(Combine(4, "difference"), add(image, x), add(L2Norm(4), pooled[1]))
    actor = builder.graph(add(seeded.dense(8, 3), gated, change))
    return Policy(Sequential([actor, Argmax(3)]) if discrete else actor)


@st.composite
def image_layers(draw, seeded):
    shape, layers = (draw(st.integers(1, 5)), draw(st.integers(1, 6)), draw(st.integers(1, 4))), []
    for _ in range(draw(st.integers(1, 3))):
        kernel, stride = ([draw(st.integers(1, min(n, most))) for n in shape[:2]] for most in (3, 2))
        if (kind := draw(st.sampled_from(["dense", "dense", "max", "mean"]))) == "dense":
            padding = draw(st.just([0] * 4) | st.lists(st.integers(0, 1), min_size=4, max_size=4))
            window, activation = Window(shape, kernel, stride, padding), draw(st.sampled_from(_ACTIVATIONS))
            layers.append(convolution(seeded, window, draw(st.integers(1, 7)), activation))
        else:
            layers.append(Pool(kind, window := Window(shape, kernel, stride)))
        shape = (*window.counts, layers[-1].output_size // window.count)
    return Sequential(layers)


@st.composite
def graphs(draw):
    """Each node reads one of the latest values, and perhaps others; the last reads all that are left."""
    seeded, widths = Seeded(draw(st.integers(0, 2**16))), st.integers(1, 13)
    builder = GraphBuilder(draw(widths))
    add, values = builder.add, [builder.input]

    def of_size(value, size):
        return value if value.size == size else add(seeded.dense(value.size, size), value)

    for _ in range(draw(st.integers(1, 5))):
        x, kind = draw(st.sampled_from(values[-2:])), draw(st.sampled_from(_KINDS))
        inputs = [x, *draw(st.lists(st.sampled_from(values), max_size=2))]
        size, other = sum(value.size for value in inputs), draw(st.sampled_from(values))
        if kind == "image":
            layers = draw(image_layers(seeded))
            values.append(add(layers, of_size(x, layers.input_size)))
        elif kind == "combine":
            operation = draw(st.sampled_from(["sum", "difference", "product"]))
            factor = of_size(other, x.size)
            factor = add(Activate(x.size, "TANH"), factor) if operation == "product" else factor
            values.append(add(Combine(x.size, operation), x, factor))
        elif kind == "state":
            memory = Value(draw(widths))
            following = add(seeded.dense(x.size + memory.size, memory.size, "TANH"), x, memory)
            following = draw(st.sampled_from([following, of_size(other, memory.size)]))
            builder.states.append(State(memory, seeded.values(memory.size), following))
            values.append(add(Combine(memory.size, "sum"), memory, following))
        else:
            first, width = draw(st.integers(0, size - 1)), draw(widths)
            layer = {
                "dense": seeded.dense(size, width, draw(st.sampled_from(_ACTIVATIONS))),
                "span": Select(size, range(first, size)[:width]),
                "select": Select(size, seeded.rng.integers(-1, size, width)),
                "gru": seeded.gru(size, width),
                "lstm": seeded.lstm(size, width),
                "agents": MultiAgent(seeded.chain(1, (2, "LSTM")), size),
                "l2": L2Norm(size, 0.1),
                "softmax": Softmax(size),
                "clip": Clip(np.full(size, -0.5), np.full(size, 1.0)),
            }[kind]
            values.append(add(layer, *inputs))
    unread = [value for value in values if not any(value in node.inputs for node in builder.nodes)]
    last = seeded.dense(sum(value.size for value in unread), draw(st.integers(1, 5)))
    action = add(last, *unread)
    if draw(st.booleans()):
        action = add(Select(action.size + other.size, range(action.size + other.size)), action, other)
    actor, ending = builder.graph(action), draw(st.sampled_from(["plain"] * 4 + ["agents", "argmax"]))
    if ending == "argmax":
        return Policy(Sequential([actor, Argmax(action.size)]))
    return Policy(MultiAgent(actor, 2) if ending == "agents" else actor)
