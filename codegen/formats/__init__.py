"""Checkpoint files. The content tells the format on the way in, and the suffix on the way out."""

import gzip
import hashlib
import io
import zlib
from os import PathLike
from pathlib import Path

from codegen import limits
from codegen.errors import CodegenError, at
from codegen.files import write_atomically
from codegen.formats import hdf5, header, tar
from codegen.formats.read_policy import Choices, read_policy
from codegen.formats.write_policy import policy_tree
from codegen.model import Policy
from codegen.options import Gates, chosen


def load(
    path: str | PathLike[str],
    *,
    gru: str | None = None,
    agents: int | None = None,
    td3_clamp: bool | None = None,
) -> Policy:
    """Reads a checkpoint and replays its example. The options settle what no example can."""
    choices = Choices(None if gru is None else chosen(Gates, gru), agents, td3_clamp)
    with at(path):
        try:
            limits.require(Path(path).stat().st_size, limits.FILE_BYTES, "bytes")
            with Path(path).open("rb") as stream:
                stored = _limited(stream)
        except OSError as error:
            raise CodegenError(f"cannot read it: {error.strerror}") from None
        policy = _read(_gunzipped(stored) if stored.startswith(b"\x1f\x8b") else stored, choices)
    object.__setattr__(policy, "file_sha256", hashlib.sha256(stored).hexdigest())
    return policy


def save(policy: Policy, path: str | PathLike[str]) -> None:
    """Writes a checkpoint that RLtools loads, as `.h5` or `.tar`."""
    with at(path):
        match Path(path).suffix.lower():
            case ".h5" | ".hdf5":
                content = hdf5.write(policy_tree(policy))
            case ".tar":
                content = tar.write(policy)
            case _:
                raise CodegenError("the name must end in .h5 or .tar")
    write_atomically({Path(path): content})


def _limited(stream: io.BufferedIOBase) -> bytes:
    buffer = io.BytesIO()
    while block := stream.read(2**20):
        buffer.write(block)
        limits.require(buffer.tell(), limits.FILE_BYTES, "bytes")
    return buffer.getvalue()


def _gunzipped(content: bytes) -> bytes:
    try:
        return _limited(gzip.GzipFile(fileobj=io.BytesIO(content)))
    except (OSError, EOFError, zlib.error) as error:
        raise CodegenError(f"this gzip file is cut short or damaged; copy it again ({error})") from None


def _read(content: bytes, choices: Choices) -> Policy:
    if not content:
        raise CodegenError("the file is empty; copy or save it again")
    if content.startswith(b"version https://git-lfs"):
        raise CodegenError("this is a Git LFS pointer, not the checkpoint itself; run `git lfs pull`")
    if content.startswith(hdf5.SIGNATURE):
        with hdf5.opened(content) as root:
            return read_policy(root, choices)
    if tar.is_tar(content):
        return read_policy(tar.read(content), choices, may_hide_clamp=True)
    if header.is_header(content):
        return read_policy(header.read(content), choices)
    raise CodegenError("this is not an RLtools checkpoint: not HDF5, not tar and not a checkpoint.h in UTF-8")
