"""Layers made of layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from codegen.errors import CodegenError
from codegen.model.arrays import Floats, FloatType
from codegen.model.graph import Graph
from codegen.model.layers import Dense, Layer, Remembering


@dataclass(frozen=True, eq=False)
class Sequential(Remembering):
    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        if not self.layers:
            raise CodegenError("it has no layers")
        for index, (before, after) in enumerate(pairwise(self.layers)):
            if before.output_size != after.input_size:
                raise CodegenError(
                    f"shapes do not chain: layer {index} gives {before.output_size} values,"
                    f" but layer {index + 1} takes {after.input_size}"
                )

    @property
    def input_size(self) -> int:
        return self.layers[0].input_size

    @property
    def output_size(self) -> int:
        return self.layers[-1].output_size

    @property
    def children(self) -> dict[str, Layer]:
        return {f"layer_{index}": layer for index, layer in enumerate(self.layers)}

    def with_children(self, children: Sequence[Layer]) -> Layer:
        return replace(self, layers=children)

    @cached_property
    def memory(self) -> Floats:
        return np.concatenate([layer.memory for layer in self.layers])

    def resume(self, x: Floats, memory: Floats, dtype: FloatType) -> tuple[Floats, Floats]:
        shares = []
        for layer in self.layers:
            size = layer.memory.size
            x, share = layer.resume(x, memory[..., :size], dtype)
            shares.append(share)
            memory = memory[..., size:]
        return x, np.concatenate(shares, axis=-1)


@dataclass(frozen=True, eq=False)
class MLP(Sequential):
    """Two or more dense layers. `log_std` only matters to exploration."""

    layers: Sequence[Dense]
    log_std: Floats | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.layers) < 2 or not all(isinstance(layer, Dense) for layer in self.layers):
            raise CodegenError("an MLP is made of two or more dense layers")
        if self.log_std is not None:
            self._check("log_std", self.output_size)

    @property
    def children(self) -> dict[str, Layer]:
        first, *hidden, last = self.layers
        middle = {f"hidden_layer_{index}": layer for index, layer in enumerate(hidden)}
        return {"input_layer": first, **middle, "output_layer": last}


@dataclass(frozen=True, eq=False)
class MultiAgent(Remembering):
    """Runs one shared network on each of `agents` equal slices of the input."""

    content: Layer
    agents: int

    def __post_init__(self) -> None:
        if self.agents < 1:
            raise CodegenError(f"there must be at least one agent, not {self.agents}")

    @property
    def input_size(self) -> int:
        return self.agents * self.content.input_size

    @property
    def output_size(self) -> int:
        return self.agents * self.content.output_size

    @property
    def children(self) -> dict[str, Layer]:
        return {"content": self.content}

    def with_children(self, children: Sequence[Layer]) -> Layer:
        return replace(self, content=children[0])

    def leaves(self, agents: int = 1) -> Iterator[tuple[Layer, int]]:
        return self.content.leaves(agents * self.agents)

    @property
    def memory(self) -> Floats:
        return np.tile(self.content.memory, self.agents)

    def resume(self, x: Floats, memory: Floats, dtype: FloatType) -> tuple[Floats, Floats]:
        steps, batch, _ = x.shape
        rows, content = batch * self.agents, self.content
        each = x.reshape(steps, rows, content.input_size), memory.reshape(rows, content.memory.size)
        y, kept = content.resume(*each, dtype)
        return y.reshape(steps, batch, self.output_size), kept.reshape(memory.shape)


def with_leaves(layer: Layer, leaves: Iterator[Layer]) -> Layer:
    """The same tree, with its elementary layers replaced in running order."""
    children = [with_leaves(child, leaves) for child in layer.children.values()]
    return layer.with_children(children) if children else next(leaves)


def cast(layer: Layer, dtype: FloatType) -> Layer:
    """The same tree, with every array in `dtype`."""
    own: Layer = layer.with_parameters({name: a.astype(dtype) for name, a in layer.parameters.items()})
    return own.with_children([cast(child, dtype) for child in layer.children.values()])


def walk(layer: Layer) -> Iterator[Layer]:
    """Every node of the tree, parents first."""
    yield layer
    for child in layer.children.values():
        yield from walk(child)


def in_series(layer: Layer, agents: int = 1) -> Iterator[tuple[Layer, int]]:
    """As `leaves`, but a graph stays whole, so that each layer takes just what the one before it gives."""
    if isinstance(layer, Graph) or not layer.children:
        yield layer, agents
        return
    for child in layer.children.values():
        yield from in_series(child, agents * layer.agents if isinstance(layer, MultiAgent) else agents)


def appended(actor: Layer, layer: Layer) -> Sequential:
    return Sequential([*(actor.layers if type(actor) is Sequential else [actor]), layer])


def widest(network: Layer) -> int:
    return max(agents * max(leaf.input_size, leaf.output_size) for leaf, agents in network.leaves())
