"""Layers made of layers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np

from codegen.errors import CodegenError
from codegen.model.arrays import Floats, FloatType
from codegen.model.layers import Dense, Layer


@dataclass(frozen=True, eq=False)
class Sequential(Layer):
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
        """The layers, by the names that they have in C++."""
        return {f"layer_{index}": layer for index, layer in enumerate(self.layers)}

    def leaves(self, agents: int = 1) -> Iterator[tuple[Layer, int]]:
        for layer in self.layers:
            yield from layer.leaves(agents)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        for layer in self.layers:
            x = layer.run(x, dtype)
        return x

    def stepper(self) -> Callable[[Floats], Floats]:
        steps = [layer.stepper() for layer in self.layers]
        return lambda x: reduce(lambda values, step: step(values), steps, x)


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
class MultiAgent(Layer):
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

    def leaves(self, agents: int = 1) -> Iterator[tuple[Layer, int]]:
        return self.content.leaves(agents * self.agents)

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        steps, batch, _ = x.shape
        each = self.content.run(x.reshape(steps, batch * self.agents, self.content.input_size), dtype)
        return each.reshape(steps, batch, self.output_size)

    def stepper(self) -> Callable[[Floats], Floats]:
        step = self.content.stepper()
        return lambda x: step(x.reshape(-1, self.content.input_size)).reshape(len(x), -1)


def with_leaves(layer: Layer, leaves: Iterator[Layer]) -> Layer:
    """The same tree, with its elementary layers replaced in running order."""
    if isinstance(layer, Sequential):
        return replace(layer, layers=[with_leaves(child, leaves) for child in layer.layers])
    if isinstance(layer, MultiAgent):
        return replace(layer, content=with_leaves(layer.content, leaves))
    return next(leaves)


def cast(layer: Layer, dtype: FloatType) -> Layer:
    """The same tree, with every array in `dtype`."""
    changes: dict[str, object] = {name: array.astype(dtype) for name, array in layer.parameters.items()}
    if isinstance(layer, Sequential):
        changes["layers"] = [cast(child, dtype) for child in layer.layers]
    elif isinstance(layer, MultiAgent):
        changes["content"] = cast(layer.content, dtype)
    return type(layer)(**vars(layer) | changes)


def walk(layer: Layer) -> Iterator[Layer]:
    """Every node of the tree, parents first."""
    yield layer
    if isinstance(layer, Sequential):
        for child in layer.layers:
            yield from walk(child)
    elif isinstance(layer, MultiAgent):
        yield from walk(layer.content)


def appended(actor: Layer, layer: Layer) -> Sequential:
    return Sequential([*(actor.layers if type(actor) is Sequential else [actor]), layer])


def widest(network: Layer) -> int:
    return max(agents * max(leaf.input_size, leaf.output_size) for leaf, agents in network.leaves())
