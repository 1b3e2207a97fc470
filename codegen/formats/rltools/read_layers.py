"""From RLtools' tree to layers. Files carry no version, so each generation's habit is detected alone."""

from collections.abc import Iterator
from functools import partial

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.rltools.graphs import read_graph_group
from codegen.formats.rltools.layout import (
    GRAPH_TYPE_NAMES,
    OWN_TYPE_NAMES,
    PARAMETER_NAMES,
    RLTOOLS_ACTIVATIONS,
    TYPE_NAMES,
    WRAPPER_CONTENT,
)
from codegen.formats.rltools.tree import Group, whole_number
from codegen.formats.source import Undecided
from codegen.model import (
    GRU,
    LSTM,
    MLP,
    Activate,
    Activation,
    Clip,
    Dense,
    Layer,
    LayerNorm,
    MultiAgent,
    Rescale,
    SampleAndSquash,
    Sequential,
    Standardize,
    TD3Sampling,
)
from codegen.model.arrays import Floats

_MOST_AGENTS_TRIED = 64
_NO_SIZE = "this layer has no weights, and nothing before it gives its size"


class LayerReader:
    """`agents` yields each wrapper's count, outermost first; without one, the widths must tell.

    Only our `own` actor may hold our own kinds: RLtools could give the same names to other maths.
    """

    def __init__(self, agents: Iterator[int], own: bool) -> None:
        self.agents = agents
        self.own = own
        self.values = 0

    def array(self, group: Group, path: str) -> Floats:
        dataset = group.dataset(path)
        self.values += dataset.size
        with at(f"{path} claims the shape {list(dataset.shape[:8])}"):
            limits.require(self.values, limits.FILE_VALUES, "values in one file")
        return dataset.read()

    def layer(self, group: Group, path: str, width: int | None) -> Layer:
        """`width` is the number of values that arrive, where that is known."""
        kind = group.attributes.get("type")
        if kind == TYPE_NAMES[Sequential]:
            return self._sequential(group, path, width)
        if kind == TYPE_NAMES[MLP]:
            return self._mlp(group, path)
        if kind is None and group.find(WRAPPER_CONTENT) is not None:
            return self._wrapper(group, path, width)
        with at(path):
            if self.own and kind in GRAPH_TYPE_NAMES.values():
                return read_graph_group(group, partial(self._child, group, "."), partial(self.array, group))
            return self._leaf(group, kind, width)

    def _child(self, group: Group, path: str, name: str, width: int | None) -> Layer:
        with at(path):
            child = group.group(name)
        return self.layer(child, f"{path}/{name}", width)

    def _parameters(self, group: Group, kind: type[Layer]) -> list[Floats]:
        return [self.array(group, f"{name}/parameters") for name in PARAMETER_NAMES[kind]]

    def _leaf(self, group: Group, kind: str | None, width: int | None) -> Layer:
        if kind == TYPE_NAMES[Dense]:
            activation, alpha = self._activation(group)
            weights, biases = self._parameters(group, Dense)
            return Dense(weights, _vector(biases), activation, alpha)
        if kind == TYPE_NAMES[Standardize]:
            return Standardize(*map(_vector, self._parameters(group, Standardize)))
        if kind == TYPE_NAMES[GRU]:
            weights_input, biases_input, weights_hidden, biases_hidden, initial = self._parameters(group, GRU)
            return GRU(weights_input, biases_input, weights_hidden, biases_hidden, initial)
        if self.own and kind in OWN_TYPE_NAMES.values():
            return self._own_leaf(group, kind, width)
        if kind not in (None, TYPE_NAMES[SampleAndSquash]):
            known = ", ".join(TYPE_NAMES.values())
            raise CodegenError(f"unknown layer type {quoted(str(kind))}; known ones are {known}")
        if kind is None and (group.children or "activation_function" in group.attributes):
            raise CodegenError("the attribute 'type' is missing, so the kind of this layer is unknown")
        if width is None:
            raise CodegenError(_NO_SIZE)
        if kind is None:
            return TD3Sampling(width)
        if width % 2:
            raise CodegenError(f"sample_and_squash takes means and as many log-stds, but gets {width} values")
        return SampleAndSquash(width // 2)

    def _own_leaf(self, group: Group, kind: str | None, width: int | None) -> Layer:
        for plain in (LSTM, Clip, Rescale):
            if kind == OWN_TYPE_NAMES[plain]:
                return plain(*self._parameters(group, plain))
        if kind == OWN_TYPE_NAMES[LayerNorm]:
            scale, offset = self._parameters(group, LayerNorm)
            return LayerNorm(scale, offset, group.number("epsilon"))
        if width is None:
            raise CodegenError(_NO_SIZE)
        return Activate(width, *self._activation(group))

    def _activation(self, group: Group) -> tuple[Activation, float | None]:
        name = group.attribute("activation_function")
        activation = Activation.named(name, () if self.own else RLTOOLS_ACTIVATIONS)
        return activation, None if activation.checked_alpha(None) is None else group.number("alpha")

    def _sequential(self, group: Group, path: str, width: int | None) -> Sequential:
        with at(path):
            count = len(group.group("layers").children)
            limits.require(count, limits.LAYERS, "layers")
        layers = []
        for index in range(count):
            layers.append(self._child(group, path, f"layers/{index}", width))
            width = layers[-1].output_size
        with at(path):
            return Sequential(layers)

    def _mlp(self, group: Group, path: str) -> MLP:
        nested = group.find("hidden_layers")
        prefix = "hidden_layer_" if nested is None else "hidden_layers/"
        flat = [name for name in group.children if name.startswith("hidden_layer_")]
        hidden = len(nested.children if isinstance(nested, Group) else flat)
        with at(path):
            declared = whole_number(group.attributes.get("num_layers", str(hidden + 2)), "num_layers")
            if declared != hidden + 2:
                raise CodegenError(f"num_layers is {declared}, but there are {hidden + 2} layers")
        names = ["input_layer", *(f"{prefix}{index}" for index in range(hidden)), "output_layer"]
        layers = [self._child(group, path, name, None) for name in names]
        with at(path):
            log_std = (
                _vector(self.array(group, "log_std/parameters")) if "log_std" in group.children else None
            )
            return MLP(layers, log_std)  # type: ignore[arg-type]  # MLP checks that they are dense

    def _wrapper(self, group: Group, path: str, width: int | None) -> MultiAgent:
        agents = next(self.agents, None)
        content = self._child(group, path, WRAPPER_CONTENT, width // agents if width and agents else None)
        with at(path):
            if agents is not None:
                return MultiAgent(content, agents)
            if width is None:
                raise Undecided(
                    "without an example the number of agents is unknown; give `agents=N`",
                    [{"agents": count} for count in range(1, _MOST_AGENTS_TRIED + 1)],
                )
            if width % content.input_size:
                raise CodegenError(f"{width} values do not split into agents of {content.input_size} each")
            return MultiAgent(content, width // content.input_size)


def _vector(array: Floats) -> Floats:
    """In 2025 RLtools stored vectors as matrices of one row."""
    return array.reshape(-1) if array.ndim == 2 and len(array) == 1 else array
