"""The tensors in a file that `torch.save` wrote."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats import pickles
from codegen.formats.reading import ZIP_SIGNATURE, Zip
from codegen.model.arrays import Floats

StateDict = dict[str, Callable[[], Floats]]  # read on demand, so that critics cost nothing

_TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8"}


def read_state_dict(content: bytes) -> StateDict:
    if not content.startswith(ZIP_SIGNATURE):
        raise CodegenError(
            "it is not in the format of PyTorch 1.6 or later; load the model and save it again"
        )
    archive = Zip(content)
    folder = next(iter(archive.names), "").partition("/")[0]
    if f"{folder}/byteorder" in archive.names and archive.read(f"{folder}/byteorder") != b"little":
        raise CodegenError("it was saved on a big-endian machine; load the model and save it again")
    stored = pickles.load(archive.read(f"{folder}/data.pkl"))
    tensors = stored.items if isinstance(stored, pickles.StandIn) else stored
    with pickles.damage_refused():
        return {
            str(name): partial(_tensor, archive, folder, str(name), value) for name, value in tensors.items()
        }


def _tensor(archive: Zip, folder: str, name: str, tensor: Any) -> Floats:
    with at(quoted(name)), pickles.damage_refused():
        (_, kind, key, _, _), offset, shape, strides = tensor.arguments[:4]
        if kind.name not in _TYPES:
            raise CodegenError(f"it is in a {kind.name}, not in float32")
        if len(shape) > 2 or not all(type(n) is int and 0 <= n < 2**31 for n in (offset, *shape, *strides)):
            raise ValueError("it is no vector or matrix")
        limits.require(math.prod(shape), limits.PARAMETERS, "parameters")
        dtype, data = np.dtype(_TYPES[kind.name]), archive.read("/".join([folder, "data", key]))
        # NumPy checks that this view stays inside the data.
        view: Floats = np.ndarray(
            shape, dtype, data, offset * dtype.itemsize, [n * dtype.itemsize for n in strides]
        )
        return view
