"""A policy, or any part of one, as constexpr C++."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.model import MLP, Graph, Layer, MultiAgent, Policy
from codegen.model.arrays import FLOAT32_MAX, Floats, checked
from codegen.model.containers import walk
from codegen.persist_code.c import description, naming
from codegen.persist_code.names import check_identifier
from codegen.persist_code.rendering import render


class Code(NamedTuple):
    """Headers belong at file scope, and may repeat. A body may sit in any namespace below them."""

    header: str
    body: str


def save_code_split(
    model: Policy | Layer | Floats, name: str, const_declaration: bool = True, indent: int = 0
) -> Code:
    """A policy or a layer becomes the namespace `name`, and a parameter the array `name`.

    `indent` counts levels of four spaces. Without `const_declaration` the weights are mutable.
    """
    *outer, last = names = name.split("::")
    for part in names:
        check_identifier(part)
    values: dict[str, object]
    if isinstance(model, Policy | Layer):
        node = _policy_node(model) if isinstance(model, Policy) else _node(model)
        exact = all(a.dtype == np.float32 for layer in walk(node.layer) for a in layer.parameters.values())
        values = {"namespaces": names, "node": node, "real": "float" if exact else "double"}
    elif np.ndim(model) > 0:
        parameter = checked(model, name, (None,) * np.ndim(model))
        values = {"namespaces": outer, "node": None, "parameter_name": last, "parameter": parameter}
    else:
        raise CodegenError(f"expected a policy, a layer or an array, not {type(model).__name__}")
    body = render("cpp/body.hpp", constant=const_declaration, **values)
    return Code(render("cpp/support.hpp"), textwrap.indent(body, "    " * indent) if indent else body)


def save_code(
    model: Policy | Layer | Floats, name: str, const_declaration: bool = True, indent: int = 0
) -> str:
    return "".join(save_code_split(model, name, const_declaration, indent))


def cpp_files(policy: Policy, name: str) -> dict[str, str]:
    code = save_code_split(policy, name)
    return {f"{name}.hpp": render("cpp/header.hpp", code=code, **naming(name), **description(policy))}


@dataclass(frozen=True)
class _Node:
    """One namespace: a layer, the namespaces in it, and its arrays."""

    layer: Layer
    children: dict[str, _Node]
    arrays: dict[str, Floats]

    @property
    def kind(self) -> str:
        return "Sequential" if isinstance(self.layer, MLP) else type(self.layer).__name__

    @cached_property
    def memory_size(self) -> int:
        return sum(size for _, _, size in self.initial_states())

    def memory_offset(self, name: str) -> int:
        later = list(self.children.values())[list(self.children).index(name) :]
        return self.memory_size - sum(child.memory_size for child in later)

    def initial_states(self, path: str = "", offset: int = 0) -> Iterator[tuple[str, int, int]]:
        """The name, offset and size of each array that a share of the memory starts from."""
        for name, array in self.arrays.items():
            if name.startswith("initial_"):
                yield path + name, offset, len(array)
                offset += len(array)
        for _ in range(self.layer.agents if isinstance(self.layer, MultiAgent) else 1):
            for name, child in self.children.items():
                yield from child.initial_states(f"{path}{name}::", offset)
                offset += child.memory_size


def _node(layer: Layer) -> _Node:
    # C++ has no literal for a clip's infinite bound.
    arrays = {name: array.clip(-FLOAT32_MAX, FLOAT32_MAX) for name, array in layer.parameters.items()}
    if isinstance(layer, Graph):
        arrays = {f"initial_state_{index}": state.initial for index, state in enumerate(layer.states)}
    return _Node(layer, {name: _node(child) for name, child in layer.children.items()}, arrays)


def _policy_node(policy: Policy) -> _Node:
    """The clips and the scale sit beside the actor's layers, whose names stay what they would be."""
    actor = _node(policy.actor)
    if policy.network is policy.actor:
        return actor
    inner, arrays = (actor.children, actor.arrays) if actor.kind == "Sequential" else ({"actor": actor}, {})
    before, after = (
        {name: _node(layer) for name, layer in side.items()} for side in (policy.before, policy.after)
    )
    return _Node(policy.network, before | inner | after, arrays)
