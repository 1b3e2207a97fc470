"""Bytes from files and archives, within the limits."""

import gzip
import io
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, quoted

ZIP_SIGNATURE = b"PK\x03\x04"


def read_file(path: Path) -> bytes:
    if path.is_dir():
        run = path / "checkpoint.h5"
        raise CodegenError(f"this is a folder; give {run if run.is_file() else 'a file'}")
    try:
        limits.require(path.stat().st_size, limits.FILE_BYTES, "bytes")
        with path.open("rb") as stream:
            content = _limited(stream)
    except OSError as error:
        raise CodegenError(f"cannot read it: {error.strerror}") from None
    if not content:
        raise CodegenError("the file is empty; copy or save it again")
    if content.startswith(b"version https://git-lfs"):
        raise CodegenError("this is a Git LFS pointer, not the file itself; run `git lfs pull`")
    return content


def gunzipped(content: bytes) -> bytes:
    """Anything that is not gzip passes unchanged."""
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return _limited(gzip.GzipFile(fileobj=io.BytesIO(content)))
    except (OSError, EOFError, zlib.error) as error:
        raise CodegenError(f"this gzip file is cut short or damaged; copy it again ({error})") from None


class Zip:
    """All that is read from one archive counts towards one limit."""

    _DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError)

    def __init__(self, content: bytes) -> None:
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(content))
        except self._DAMAGE as error:
            raise CodegenError(f"this zip file is cut short or damaged; copy it again ({error})") from None
        self.names = self._archive.namelist()
        self._unpacked = 0
        limits.require(len(self.names), limits.FILE_ENTRIES, "entries")

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise CodegenError(f"{quoted(name)} is missing")
        entry = self._archive.getinfo(name)
        self._unpacked += entry.file_size
        limits.require(self._unpacked, limits.FILE_BYTES, "bytes")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CodegenError(f"{quoted(name)} has an unusual compression; zip it with deflate")
        try:
            with self._archive.open(entry) as stream:
                return _limited(stream)
        except self._DAMAGE as error:
            raise CodegenError(f"{quoted(name)} is damaged; copy the file again ({error})") from None


def read_npz(content: bytes) -> dict[str, Any]:
    archive, fields = Zip(content), {}
    for name in archive.names:
        try:
            fields[name.removesuffix(".npy")] = np.lib.format.read_array(io.BytesIO(archive.read(name)))
        except ValueError, MemoryError, OverflowError, TokenError, SyntaxError:
            raise CodegenError(
                f"{quoted(name)} is not an array of numbers; save them with numpy.savez"
            ) from None
    return fields


def _limited(stream: IO[bytes] | io.BufferedIOBase) -> bytes:
    buffer = io.BytesIO()
    while block := stream.read(2**20):
        buffer.write(block)
        limits.require(buffer.tell(), limits.FILE_BYTES, "bytes")
    return buffer.getvalue()
