"""RLtools' HDF5 of 2023, which holds dense layers and names neither their kind nor their activations."""

import re

from codegen import limits
from codegen.errors import CodegenError, at
from codegen.formats.activations import Part, Slot, activated
from codegen.formats.fusion import fused_policy
from codegen.formats.rltools.layout import RLTOOLS_ACTIVATIONS, unknown_to_rltools
from codegen.formats.rltools.read_layers import LayerReader
from codegen.formats.rltools.tree import Group
from codegen.model import Dense, Policy


def untyped_layers(root: Group) -> list[str]:
    """The paths of its layers, or none if this is another kind of file."""
    actor = root.find("actor")
    if not isinstance(actor, Group) or "type" in actor.attributes or root.children.keys() != {"actor"}:
        return []
    if isinstance(layers := actor.find("layers"), Group):
        paths = [f"actor/layers/{index}" for index in range(len(layers.children))]
    else:
        hidden = sum(bool(re.fullmatch(r"hidden_layer_\d+", name)) for name in actor.children)
        names = ["input_layer", *(f"hidden_layer_{index}" for index in range(hidden)), "output_layer"]
        paths = [f"actor/{name}" for name in names]
    is_dense = all(root.find(f"{path}/weights") and not root.group(path).attributes for path in paths)
    return paths if is_dense else []


def read_untyped(root: Group, paths: list[str], activations: str | None) -> Policy:
    limits.require(len(paths), limits.LAYERS, "layers")
    reader, parts = LayerReader(iter([]), own=False), list[Part]()
    for path in paths:
        weights, biases = (reader.array(root, f"{path}/{name}/parameters") for name in ("weights", "biases"))
        with at(path):
            parts += [Dense(weights, biases.ravel()), Slot()]
    policy = fused_policy(activated(parts, activations))
    if unknown_to_rltools(policy.actor):
        known = ", ".join(name.lower() for name in RLTOOLS_ACTIVATIONS[1:5])
        raise CodegenError(f"RLtools' files of 2023 take only these `activations`: none, {known}")
    return policy
