"""Finds the layers that several nodes spell out. It goes by their values, as their order varies."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from codegen.errors import CodegenError
from codegen.model import (
    Activate,
    Activation,
    Argmax,
    Clip,
    Combine,
    L2Norm,
    Layer,
    LayerNorm,
    MultiAgent,
    Node,
    Pool,
    Rescale,
    Select,
    Sequential,
    Softmax,
    Value,
)
from codegen.model.arrays import Floats, FloatType
from codegen.model.layers import Sized

_LONGEST = 32  # nodes
_WRITTEN_OUT = (Activation.SILU, Activation.GELU_ERF, Activation.GELU_TANH, Activation.SOFTSIGN)
_SAMPLES = np.concatenate([np.linspace(-8, 8, 41), [-1e4, -30, 30, 1e4]])
_SIZES = np.array([0, 1e-30, 1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 1, 1e2, 1e4])

Function = Callable[[Floats], Floats]
Recipe = tuple[list[Layer], tuple[Value, ...]]  # layers in a row, and what the first one reads


@dataclass(frozen=True, eq=False)
class Formula(Sized):
    """Maths that has no kernel, so it must turn out to be part of a layer that has one."""

    results: int
    function: Function

    @property
    def output_size(self) -> int:
        return self.results

    def run(self, x: Floats, dtype: FloatType = np.float64) -> Floats:
        return self.function(x.astype(dtype))


class Recipes:
    def __init__(self, nodes: Mapping[Value, Node]) -> None:
        self._nodes, self._ranks = nodes, {value: rank for rank, value in enumerate(nodes)}

    def of(self, node: Node) -> Recipe:
        if isinstance(node.layer, Softmax | Argmax) and (logits := self._found(node.inputs[0], _shift)):
            return [node.layer], logits[1]
        if isinstance(node.layer, Combine) and (found := self._found(node.output, _activation, _norm)):
            return found
        if isinstance(_shared(node.layer), Formula):
            raise CodegenError(
                f"{node.label}: it is only supported on constants, or as a part of SiLU, GELU, softsign,"
                " or a layer, RMS or L2 norm"
            )
        return [node.layer], node.inputs

    def _found(self, end: Value, *kinds: Callable[[Function, int, int], list[Layer]]) -> Recipe | None:
        """Of several, the simplest: a layer norm ends in an RMS norm."""
        recipes: list[Recipe] = [
            (layers, (start,))
            for start, inside in self._closed_runs(end)
            for kind in kinds
            # A norm has one total for each row.
            if (layers := kind(_function(start, inside), end.size, min(n.output.size for n in inside)))
        ]
        return min(recipes, key=lambda recipe: len([*Sequential(recipe[0]).leaves()]), default=None)

    def _closed_runs(self, end: Value) -> Iterator[tuple[Value, list[Node]]]:
        """Ever longer runs of nodes without weights that make `end` from one other value of its size."""
        frontier, inside = {end}, list[Node]()
        while len(inside) < _LONGEST:
            node = self._nodes.get(max(frontier, key=lambda value: self._ranks.get(value, -1)))
            if not node or not isinstance(
                _shared(node.layer), Formula | Combine | Activate | Rescale | Clip | Select | Pool
            ):
                return
            inside = [node, *inside]
            frontier = frontier - {node.output} | set(node.inputs)
            if len(frontier) == 1 and (start := next(iter(frontier))).size == end.size:
                yield start, inside


def _shared(layer: Layer) -> Layer:
    return layer.content if isinstance(layer, MultiAgent) else layer


def _function(start: Value, inside: list[Node]) -> Function:
    def run(x: Floats) -> Floats:
        values = {start: x[None]}
        for node in inside:
            values[node.output] = node.layer.run(np.concatenate([values[v] for v in node.inputs], axis=-1))
        result: Floats = values[inside[-1].output][0]
        return result

    return run


def _scaling(size: int, factor: float) -> Rescale:
    return Rescale(np.full(size, factor), np.zeros(size))


def _activation(function: Function, size: int, _: int) -> list[Layer]:
    """GELU's factor of one half may come after the last join, so a match may be twice as large."""
    places = (np.arange(len(_SAMPLES))[:, None] + np.arange(size)) % len(_SAMPLES)
    found = function(_SAMPLES[places])
    for activation in _WRITTEN_OUT:
        for factor in (1.0, 2.0):
            if np.allclose(found, factor * activation(_SAMPLES)[places], rtol=2e-7, atol=2e-7):
                return [Activate(size, activation), _scaling(size, factor)]
    return []


def _shift(function: Function, size: int, _: int) -> list[Layer]:
    """Logits less the log of their total, which neither a softmax nor an argmax sees."""
    x = np.random.default_rng(0).normal(size=(4, size)) * 10.0 ** np.arange(-1, 3)[:, None]
    logs = x - np.logaddexp.reduce(x, axis=-1, keepdims=True)
    return [Activate(size, Activation.IDENTITY)] if np.allclose(function(x), logs, 1e-9, 1e-9) else []


def _norm(function: Function, size: int, rows: int) -> list[Layer]:
    if size % rows or size == rows:
        return []
    x = np.random.default_rng(0).normal(size=(len(_SIZES), size)) * _SIZES[:, None]
    found, width = function(x), size // rows
    for layers in chain(
        _layer_norms(x[:, :width], found[:, :width]), _l2_norms(x[1, :width], found[1, :width])
    ):
        shared = MultiAgent(Sequential(layers), rows)
        if np.allclose(found[2:], shared.run(x[None, 2:]), 1e-6, 1e-7):
            return [shared] if rows > 1 else layers
    return []


def _layer_norms(x: Floats, found: Floats) -> Iterator[list[Layer]]:
    """Zeros give the offset, large values the scale, and small ones the epsilon."""
    centred, offset = x - x.mean(axis=1, keepdims=True), found[0]
    scale = (found[-1] - offset) * x[-1].std() / centred[-1]
    small = 3 if offset.any() else 1  # an offset would swallow the smallest
    epsilon = np.sum((centred[small] * scale) ** 2) / np.sum((found[small] - offset) ** 2) - x[small].var()
    if 1e-30 <= epsilon <= 1e30 and np.abs([scale, offset]).max() < 1e30:
        yield [LayerNorm(scale.astype(np.float32), offset, float(np.float32(epsilon)))]


def _l2_norms(tiny: Floats, found: Floats) -> Iterator[list[Layer]]:
    """Values far below a norm's epsilon are only divided by a constant, which gives that epsilon."""
    size, divisor = len(tiny), float(np.ptp(tiny) / np.ptp(found))
    if divisor <= 1e15:
        yield [L2Norm(size, max(float(np.float32(divisor)), 1e-18))]
        # An RMS norm is the L2 norm of the values and one more, which stands for its epsilon.
        extra = Rescale(np.ones(size + 1), np.append(np.zeros(size), divisor * np.sqrt(size)))
        longer, shorter = Select(size, [*range(size), -1]), Select(size + 1, range(size))
        yield [longer, extra, L2Norm(size + 1, 1e-18), shorter, _scaling(size, float(np.sqrt(size)))]
