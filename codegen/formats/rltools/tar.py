"""RLtools' tar container, which PX4 reads from its SD card."""

import io
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from posixpath import normpath

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.rltools.folding import folded, stored_type
from codegen.formats.rltools.layout import OWN_GROUP, ROOT_GROUPS
from codegen.formats.rltools.tree import Dataset, Group, whole_number
from codegen.formats.rltools.write_policy import policy_tree
from codegen.model import Example, Policy, Sequential, TD3Sampling, raptor
from codegen.model.arrays import Floats

_TYPES = {"float32": "<f4", "float64": "<f8", "bf16": "<u2"}
_NAME_BYTES = 98  # RLtools' limits on an entry's path, and on one group's attributes
_META_BYTES = 499
_PX4_EXAMPLE = (500, 2)  # steps, batch
_PX4_META_BYTES = 255  # it reads all of the actor's attributes into one buffer, or none


def is_tar(content: bytes) -> bool:
    return content[257:262] == b"ustar"


def read(content: bytes) -> Group:
    metas: dict[str, dict[str, str]] = {}
    datas: dict[str, bytes] = {}
    for name, payload in _entries(content):
        path, _, leaf = name.rpartition("/")
        if leaf == "meta":
            lines = payload.decode(errors="replace").replace("\r\n", "\n").split("\n")
            pairs = (line.partition(": ") for line in lines)
            metas.setdefault(path, {}).update((key, value) for key, colon, value in pairs if colon)
        elif leaf == "data" and datas.setdefault(path, payload) != payload:
            raise CodegenError(f"{quoted(name)} is there twice, with different contents")
    root = Group()
    for path in sorted(metas.keys() | datas.keys()):
        with at(quoted(path)):
            if path in datas:
                root.put(path, _dataset(Group(metas.get(path, {})), datas[path]))
            else:
                root.ensure(path).attributes = metas[path]
    return root


def _entries(content: bytes) -> Iterator[tuple[str, bytes]]:
    name = ""
    try:
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                limits.require(count, limits.FILE_ENTRIES, "entries")
                name = normpath(member.name)
                if member.isdir() or name.split("/")[0] not in ROOT_GROUPS:
                    continue
                if not member.isfile() or member.issparse() or member.size < 0:
                    raise CodegenError(f"{quoted(name)} is a link or a special file, which is never followed")
                limits.require(name.count("/"), limits.NESTING, "levels of nesting")
                yield name, content[member.offset_data : member.offset_data + member.size]
            # tarfile takes a damaged or missing header for the end, which would drop layers in silence.
            # RLtools may leave out the end marker; the example, which it writes last, then stands for one.
            rest = content[archive.offset : archive.offset + tarfile.BLOCKSIZE]
            if rest != bytes(tarfile.BLOCKSIZE) and (rest or not name.startswith("example/output")):
                raise tarfile.ReadError("it has no end marker")
    except (tarfile.TarError, ValueError, OverflowError, RecursionError, IndexError) as error:
        raise CodegenError(f"this tar file is cut short or damaged; copy it again ({error})") from None


def _dataset(meta: Group, data: bytes) -> Dataset:
    kind = meta.attribute("dtype")
    if kind not in _TYPES:
        raise CodegenError(f"unknown dtype {quoted(kind)}; known ones are {', '.join(_TYPES)}")
    if meta.attributes.get("type") == "matrix":
        keys = ["rows", "cols"]
    else:
        rank = whole_number(meta.attribute("num_dims"), "num_dims")
        limits.require(rank, 8, "dimensions")
        keys = [f"dim_{axis}" for axis in range(rank)]

    def values() -> Floats:
        stored = np.frombuffer(data, _TYPES[kind]).reshape(dataset.shape)
        return (stored.astype(np.uint32) << 16).view(np.float32) if kind == "bf16" else stored

    dataset = Dataset(tuple(whole_number(meta.attribute(key), key) for key in keys), values)
    if not data or dataset.size * np.dtype(_TYPES[kind]).itemsize != len(data):
        raise CodegenError(f"{len(data)} bytes do not make {kind} of shape {list(dataset.shape)}")
    return dataset


def write(policy: Policy) -> bytes:
    if raptor.has_its_sizes(policy.actor):
        policy, meta_bytes = _for_px4(policy), _PX4_META_BYTES
    else:
        policy, meta_bytes = folded(policy, stored_type(policy), may_grow=False), _META_BYTES
    root = policy_tree(policy, example_paths=("input", "output"))
    actor, own = root.group("actor"), root.group(OWN_GROUP)
    if type(policy.actor) is Sequential and isinstance(policy.actor.layers[-1], TD3Sampling):
        actor.group("layers").children.popitem()  # RLtools writes nothing for it
        own.attributes["td3_clamp"] = "1"
    if len(_meta(actor.attributes)) > meta_bytes:
        own.attributes["meta"] = actor.attributes.pop("meta")
    if len(_meta(actor.attributes)) > meta_bytes:
        raise CodegenError("the checkpoint's name is too long for RLtools' tar reader; shorten it")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, payload in _files(root, ""):
            if len(name) > _NAME_BYTES:
                raise CodegenError(f"the path {name} is too long for RLtools' tar reader; nest fewer layers")
            entry = tarfile.TarInfo(name)
            entry.size = len(payload)
            archive.addfile(entry, io.BytesIO(payload))
    return buffer.getvalue()


def _for_px4(policy: Policy) -> Policy:
    """PX4 has these layers compiled in. Its boot test needs a name, and an example of one exact shape."""
    policy = folded(policy, np.float32, may_grow=False)
    example = policy.example
    if example is None or example.observations.shape[:2] != _PX4_EXAMPLE:
        example = Example.drawn(policy.network, *_PX4_EXAMPLE, np.float32)
    return replace(policy, example=example, name=policy.name or "policy")


def _files(group: Group, prefix: str) -> Iterator[tuple[str, bytes]]:
    if group.attributes or not (group.children or prefix.endswith("hidden_layers/")):
        yield f"{prefix}meta", _meta(group.attributes)
    for name, child in group.children.items():
        if isinstance(child, Group):
            yield from _files(child, f"{prefix}{name}/")
        else:
            array = child.read()
            attributes = {"type": "tensor", "dtype": array.dtype.name, **child.dimensions}
            yield f"{prefix}{name}/meta", _meta(attributes)
            yield f"{prefix}{name}/data", array.astype(_TYPES[array.dtype.name]).tobytes()


def _meta(attributes: dict[str, str]) -> bytes:
    """A line break in a value would start an attribute of its own."""
    return "".join(f"{name}: {' '.join(value.splitlines())}\n" for name, value in attributes.items()).encode()
