"""The HDF5 container."""

import io
import math
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import h5py
import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.rltools.layout import ROOT_GROUPS
from codegen.formats.rltools.tree import Dataset, Group
from codegen.model.arrays import Floats

SIGNATURE = b"\x89HDF\r\n\x1a\n"
_HEAP_HEADER = struct.Struct("<H6xQ")

# Any other filter would make HDF5 look for a plug-in and run it.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_LZF,
}


@contextmanager
def opened(content: bytes) -> Iterator[Group]:
    """The tree, whose datasets can be read until the context ends."""
    _check_string_heaps(content)
    with ExitStack() as stack:
        with _damage_refused():
            file = stack.enter_context(h5py.File(io.BytesIO(content), "r"))
            root = _Walk().group(file, [name for name in file if name in ROOT_GROUPS], [])
        yield root


def write(root: Group) -> bytes:
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        _write_group(root, file)
    return buffer.getvalue()


def _check_string_heaps(content: bytes) -> None:
    """The HDF5 library loops for ever on a global heap whose objects do not add up to its size."""
    checked = 0
    for heap in re.finditer(rb"GCOL\x01...(.{8})", content, re.DOTALL):
        position, end = heap.end(), heap.start() + int.from_bytes(heap[1], "little")
        while position + _HEAP_HEADER.size <= min(end, len(content)):
            index, size = _HEAP_HEADER.unpack_from(content, position)
            step = _HEAP_HEADER.size + -(-size // 8) * 8 if index else size  # object 0 is the free space
            if step < _HEAP_HEADER.size or position + step > end:
                raise CodegenError(
                    "this HDF5 file is damaged; copy or save it again (a heap of strings is broken)"
                )
            position, checked = position + step, checked + 1
            limits.require(checked, 100 * limits.FILE_ENTRIES, "strings")


@contextmanager
def _damage_refused() -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError) as error:
        problem = "cut short" if "truncated" in str(error) else "damaged"
        raise CodegenError(f"this HDF5 file is {problem}; copy or save it again ({error})") from None


class _Walk:
    def __init__(self) -> None:
        self.entries = 0

    def group(self, source: h5py.Group, names: list[str], ancestors: list[h5py.Group]) -> Group:
        self.entries += len(names) + len(source.attrs)
        limits.require(self.entries, limits.FILE_ENTRIES, "entries")
        limits.require(len(ancestors), limits.NESTING, "levels of nesting")
        group, ancestors = Group(_attributes(source)), [*ancestors, source]
        for name in names:
            path = quoted(f"{source.name}/{name}".lstrip("/"))
            if not isinstance(source.get(name, getlink=True), h5py.HardLink):
                raise CodegenError(f"{path} is a link; links can form cycles or lead to other files")
            child = source[name]
            if isinstance(child, h5py.Dataset):
                group.children[name] = _dataset(child, path)
            elif child in ancestors:
                raise CodegenError(f"{path} links back to a group that holds it, which makes a cycle")
            elif isinstance(child, h5py.Group):
                limits.require(len(child), limits.FILE_ENTRIES, "entries")
                group.children[name] = self.group(child, list(map(str, child)), ancestors)
        return group


def _attributes(source: h5py.Group) -> dict[str, str]:
    texts = {}
    for name, stored in source.attrs.items():
        value = np.asarray(stored).item() if np.size(stored) == 1 else stored
        raw = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
        texts[name] = raw.decode(errors="replace")
    return texts


def _dataset(source: h5py.Dataset, path: str) -> Dataset:
    def values() -> Floats:
        with at(path), _damage_refused():
            _check_storage(source)
            return np.asarray(source[()])

    if source.is_virtual or source.external:
        raise CodegenError(f"{path} keeps its data in another file, which is never opened")
    return Dataset((0,) if source.shape is None else source.shape, values)


def _check_storage(source: h5py.Dataset) -> None:
    if source.dtype.kind != "f":
        raise CodegenError(f"it holds {source.dtype.name}, not floating-point numbers")
    properties = source.id.get_create_plist()
    if any(properties.get_filter(i)[0] not in _BUILT_IN_FILTERS for i in range(properties.get_nfilters())):
        raise CodegenError("it needs a compression plug-in; save it uncompressed or with gzip")
    # HDF5 makes up a fill value for whatever was never written.
    if source.chunks:
        limits.require(math.prod(source.chunks), limits.FILE_VALUES, "values in one chunk")
        needed = math.prod(-(-size // chunk) for size, chunk in zip(source.shape, source.chunks, strict=True))
        complete = source.id.get_num_chunks() >= needed
    else:
        complete = source.id.get_storage_size() >= source.nbytes
    if not complete:
        raise CodegenError("its values were never written; save the checkpoint again")


def _write_group(group: Group, target: h5py.Group) -> None:
    if any("\0" in value for value in group.attributes.values()):
        raise CodegenError("HDF5 cannot hold a name or metadata with a NUL character")
    target.attrs.update(group.attributes)
    for name, child in group.children.items():
        if isinstance(child, Group):
            _write_group(child, target.create_group(name))
        else:
            target.create_dataset(name, data=child.read()).attrs.update(type="tensor", **child.dimensions)
