"""From the action back to the observation, as a graph."""

from collections.abc import Callable

import numpy as np

from codegen import limits
from codegen.errors import CodegenError
from codegen.formats.onnx.file import Array
from codegen.formats.onnx.signals import Signal
from codegen.model import (
    Activate,
    Activation,
    Argmax,
    Clip,
    Graph,
    GraphBuilder,
    L2Norm,
    Layer,
    LayerNorm,
    Pool,
    Rescale,
    Select,
    Softmax,
    State,
    Value,
)

_NODES_IN_A_LAYER = 8  # before fusing
_LONGEST_FORMULA = 32  # nodes
_WRITTEN_OUT = (
    Activation.SILU,
    Activation.GELU_ERF,
    Activation.GELU_TANH,
    Activation.SOFTSIGN,
)
_SAMPLES = np.concatenate([np.linspace(-8, 8, 41), [-1e4, -30, 30, 1e4]])

_Recipe = tuple[list[Layer], tuple[Signal, ...]]  # layers in a row, and what the first one reads


def needed(action: Signal, following: dict[Signal, Signal]) -> dict[Signal, _Recipe]:
    """How to make each signal that the action depends on, in running order. `following` pairs the states."""
    recipes: dict[Signal, _Recipe] = {}
    pending = [action]
    while pending:
        if (signal := pending.pop()) not in recipes:
            limits.require(
                len(recipes), _NODES_IN_A_LAYER * limits.LAYERS, "nodes that the action depends on"
            )
            recipes[signal] = _recipe(signal)
            pending += [following[signal]] if signal in following else recipes[signal][1]
    return dict(sorted(recipes.items(), key=lambda item: item[0].number))


def graph(observation: Signal, action: Signal, following: dict[Signal, Signal]) -> Graph:
    builder = GraphBuilder(observation.size)
    values = {observation: builder.input} | {state: Value(state.size) for state in following}
    for signal, (layers, parents) in needed(action, following).items():
        inputs = [values[parent] for parent in parents]
        for layer in layers:
            values[signal] = builder.add(layer, *inputs)
            inputs = [values[signal]]
        if signal not in values:
            raise CodegenError(
                f"{signal.origin} holds a recurrent node's state, which only that node may read"
            )
    for state, after in following.items():
        if after in values:
            builder.states.append(State(values[state], np.zeros(state.size), values[after]))
    return builder.graph(values[action])


def _recipe(signal: Signal) -> _Recipe:
    if isinstance(signal.layer, Softmax | Argmax) and (logits := _formula(signal.parents[0], _shift)):
        return [signal.layer], logits[1]
    if signal.formula and (found := _formula(signal, _activation, _norm)):
        return found
    if signal.formula and not signal.layer:
        raise CodegenError(
            f"{signal.origin}: it is only supported as a part of SiLU, GELU, softsign, or a layer or L2 norm"
            " of one vector; opset 17 has a node for any layer norm"
        )
    return [signal.layer] if signal.layer else [], signal.parents


def _formula(end: Signal, *kinds: Callable[[Callable[[Array], Array], int], list[Layer]]) -> _Recipe | None:
    """Finds the layer that several nodes spell out. It goes by their values, as their order varies."""
    frontier, inside = {end}, list[Signal]()
    while len(inside) < _LONGEST_FORMULA:
        latest = max(frontier, key=lambda signal: signal.number)
        if latest.formula is None and not isinstance(latest.layer, Activate | Rescale | Clip | Select | Pool):
            break
        inside.insert(0, latest)
        frontier = frontier - {latest} | set(latest.parents)
        if len(frontier) == 1 and (start := next(iter(frontier))).size == end.size:
            with np.errstate(all="ignore"):
                function = _function(start, inside)
                layers = next(filter(None, (kind(function, end.size) for kind in kinds)), None)
            if layers:
                return layers, (start,)
    return None


def _function(start: Signal, inside: list[Signal]) -> Callable[[Array], Array]:
    def run(x: Array) -> Array:
        values = {start: x}
        for signal in inside:
            vectors = [values[parent] for parent in signal.parents]
            if signal.formula:
                values[signal] = signal.formula(*vectors)
            elif signal.layer:
                values[signal] = signal.layer.run(np.hstack(vectors))
        return values[inside[-1]]

    return run


def _activation(function: Callable[[Array], Array], size: int) -> list[Layer]:
    """GELU's factor of one half may come after the last join, so a match may be twice as large."""
    x = _SAMPLES[(np.arange(len(_SAMPLES))[:, None] + np.arange(size)) % len(_SAMPLES)]
    found = function(x)
    for activation in _WRITTEN_OUT:
        for factor in (1, 2):
            if np.allclose(found, factor * activation(x), rtol=2e-7, atol=2e-7):
                return [Activate(size, activation), Rescale(np.full(size, float(factor)), np.zeros(size))]
    return []


def _shift(function: Callable[[Array], Array], size: int) -> list[Layer]:
    """Logits less the log of their total, which neither a softmax nor an argmax sees."""
    x = np.random.default_rng(0).normal(size=(4, size)) * 10.0 ** np.arange(-1, 3)[:, None]
    logs = x - np.logaddexp.reduce(x, axis=-1, keepdims=True)
    return [Activate(size, Activation.IDENTITY)] if np.allclose(function(x), logs, 1e-9, 1e-9) else []


def _norm(function: Callable[[Array], Array], size: int) -> list[Layer]:
    """Values far below its epsilon are only divided by that epsilon or, in a layer norm, by its root."""
    x = (
        np.random.default_rng(0).normal(size=(7, size))
        * 10.0 ** np.array([-30, -6, -4, -2, 0, 2, 4])[:, None]
    )
    found = function(x)
    epsilon = np.var(x[0]) / np.var(found[0])
    least = np.linalg.norm(x[0]) / np.linalg.norm(found[0])
    layers: list[Layer] = [L2Norm(size, float(np.float32(least)))] if 1e-18 <= least <= 1e15 else []
    if 1e-30 <= epsilon <= 1e30:
        layers.append(LayerNorm(np.ones(size), np.zeros(size), float(np.float32(epsilon))))
    return [layer for layer in layers if np.allclose(found, layer.run(x), rtol=1e-6, atol=1e-9)][:1]
