"""The zip that `torch.save` and `torch.jit.save` write: pickles, and the tensors that they point to."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats import pickles
from codegen.formats.pickles import StandIn
from codegen.formats.reading import ZIP_SIGNATURE, Zip

_TYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": "<u2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "BoolStorage": "?",
}
_TENSORS = ("_rebuild_tensor_v2", "_rebuild_qtensor")
_PARAMETERS = ("_rebuild_parameter", "_rebuild_parameter_with_state")
TO_ONNX = "export the actor with torch.onnx.export(actor.eval(), (observation,), FILE), and give that"
QUANTISED = "it is already quantised; give the float model, and choose a `precision` here"
OLD_FORMAT = "it is not in the format of PyTorch 1.6 or later; torch.load it, and torch.save it again"


class Archive:
    def __init__(self, content: bytes) -> None:
        if not content.startswith(ZIP_SIGNATURE):
            raise CodegenError(OLD_FORMAT)
        self._zip, self._values = Zip(content), 0
        self._folder = next(iter(self._zip.names), "").partition("/")[0]
        self.read = cache(self._read)
        if self.has("byteorder") and self.read("byteorder") != b"little":
            raise CodegenError("it was saved on a big-endian machine; load the model and save it again")

    def has(self, name: str) -> bool:
        return f"{self._folder}/{name}" in self._zip.names

    def unpickled(self, name: str, *, any_class: bool = True) -> Any:
        return pickles.load(self.read(f"{name}.pkl"), any_class=any_class)

    def tensor(self, stored: Any, pickle: str = "data") -> NDArray[Any]:
        with pickles.damage_refused():
            (_, kind, key, *_), offset, _, strides = _arguments(stored)[:4]
            shape = shape_of(stored)
            if kind.name.startswith("Q"):
                raise CodegenError(QUANTISED)
            if kind.name not in _TYPES:
                raise CodegenError(f"it holds a {quoted(kind.name)}; save the model in float32")
            if not all(map(_is_size, (offset, *strides))):
                raise ValueError("a tensor has no valid strides")
            self._values += math.prod(shape)
            limits.require(self._values, limits.FILE_VALUES, "values in one file")
            dtype, data = np.dtype(_TYPES[kind.name]), self.read("/".join([pickle, key]))
            if math.prod(shape) and not data:
                raise ValueError("a tensor has no data")
            # NumPy checks that this view stays inside the data.
            view = np.ndarray(
                shape, dtype, data, offset * dtype.itemsize, [n * dtype.itemsize for n in strides]
            )
        if kind.name == "BFloat16Storage":
            return (view.astype(np.uint32) << 16).view(np.float32)
        return view.astype(np.float32) if kind.name == "HalfStorage" else view

    def _read(self, name: str) -> bytes:
        return self._zip.read(f"{self._folder}/{name}")


def shape_of(stored: Any) -> tuple[int, ...]:
    shape = tuple(_arguments(stored)[2])
    if len(shape) > 8 or not all(map(_is_size, shape)):
        raise ValueError("a tensor has no valid shape")
    return shape


def _arguments(stored: Any) -> Any:
    return (stored.arguments[0] if stored.name in _PARAMETERS else stored).arguments


def _is_size(number: object) -> bool:
    return type(number) is int and 0 <= number < 2**31


def is_tensor(value: object) -> bool:
    return isinstance(value, StandIn) and value.name in (*_TENSORS, *_PARAMETERS)


class StateDict:
    """Every tensor of a checkpoint by its dotted path. They are read on demand, so critics cost nothing."""

    def __init__(self, archive: Archive, *, any_class: bool = True) -> None:
        self._archive, self._entries = archive, 0
        with pickles.damage_refused():
            self._stored = dict(self._walk(archive.unpickled("data", any_class=any_class), ()))
        self.names = list(self._stored)
        self.tensor = cache(self._tensor)

    def _tensor(self, name: str) -> NDArray[Any]:
        with at(quoted(name)):
            return self._archive.tensor(self._stored[name])

    def _walk(self, value: Any, path: tuple[str, ...], depth: int = 0) -> Iterator[tuple[str, StandIn]]:
        self._entries += 1
        limits.require(self._entries, limits.PICKLE_OPERATIONS, "entries")
        limits.require(depth, 2 * limits.NESTING, "levels of nesting")
        if is_tensor(value):
            limits.require(sum(map(len, path)), limits.NAME_LENGTH, "characters in a tensor's name")
            # torch.compile puts its wrapper into every name.
            yield ".".join(path).replace("_orig_mod.", ""), value
        for key, child in _children(value):
            if not key.endswith(("optimizer", "optimizer_state_dict")):
                yield from self._walk(child, (*path, key) if key else path, depth + 1)


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, StandIn):
        state = value.state if isinstance(value.state, dict) else {}
        # A TensorDict, or a whole pickled module.
        nested = [name for name in ("_param_td", "_tensordict") if name in state]
        yield from (
            ("", state.get(name)) for name in nested or ("_parameters", "_buffers", "_modules") if state
        )
        value = value.items
    if isinstance(value, dict | list | tuple):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((str(key), child) for key, child in pairs)
