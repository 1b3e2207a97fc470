"""A learner's whole state as named arrays. Each class lists in `saved` the attributes that change."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from codegen.errors import CodegenError
from trainer.arrays import Array, Device, on_host


def snapshot(root: object) -> dict[str, Array]:
    values = {path: getattr(owner, name) for path, owner, name in places(root) if name}
    return {path: np.asarray(v) if isinstance(v, int | float) else on_host(v) for path, v in values.items()}


def restore(root: object, arrays: Mapping[str, Array], device: Device) -> None:
    """Arrays are filled in place, for others hold views of them. An owner with a `restored` method
    may get arrays of a new size instead, and is then told. One that `grows` keeps its own value of what an
    earlier release did not store."""
    for path, owner, name in places(root):
        if not name:
            owner.restored()
            continue
        if path not in arrays:
            if getattr(owner, "grows", False):
                continue
            raise CodegenError(f"it lacks {path}")
        current, stored = getattr(owner, name), arrays[path]
        if isinstance(current, int | float) and not stored.shape:
            setattr(owner, name, stored.item())
        elif np.shape(current) == stored.shape:
            current[...] = device.put(stored, stored.dtype)
        elif hasattr(owner, "restored"):
            setattr(owner, name, device.put(stored, stored.dtype))
        else:
            raise CodegenError(f"its {path} has shape {list(stored.shape)}, which these settings do not give")


def places(node: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    """Each number or array, as its path, its owner and its name. An empty name ends an owner to be told."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from places(item, f"{prefix}{index}.")
        return
    for path in node.saved:
        *parents, name = path.split(".")
        owner = reduce(getattr, parents, node)
        value = getattr(owner, name)
        if isinstance(value, list) or hasattr(value, "saved"):
            yield from places(value, f"{prefix}{path}.")
        else:
            yield prefix + path, owner, name
    if hasattr(node, "restored"):
        yield prefix, node, ""
