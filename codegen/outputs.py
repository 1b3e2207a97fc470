"""Replacing our own earlier output, and never a file that the user wrote or edited."""

import hashlib
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from codegen.errors import CodegenError
from codegen.files import write_atomically
from codegen.persist_code.rendering import MARKER, STARTER

_SEAL = re.compile(rb" Checksum [0-9a-f]{8}\.")
_LISTING = re.compile(r"^\| (\w+\.\w+) \| `([0-9a-f]{64})` \|", re.MULTILINE)
_REFUSALS = {
    "foreign": "exists and was not written by codegen",
    "edited": "was edited after codegen wrote it",
}


class Changes(NamedTuple):
    written: list[Path]
    removed: list[Path]
    kept: list[Path]  # starters, such as a sketch, that the user has edited


def replace_outputs(contents: Mapping[Path, bytes], stale: Iterable[Path], force: bool) -> Changes:
    """Writes all of `contents` or nothing, and removes those of `stale` that are as we wrote them."""
    starters = [path for path, content in contents.items() if STARTER.encode() in _first_line(content)]
    kept = [path for path in starters if _origin(path) not in (None, "ours")]
    written = {path: _sealed(content) for path, content in contents.items() if path not in kept}
    if not force:
        for path in written:
            require_replaceable(path)
    removed = [path for path in stale if path not in contents and _origin(path) in ("ours", "unsealed")]
    write_atomically(written, removed)
    return Changes(list(written), removed, kept)


def require_replaceable(path: Path, remedy: str = "move it, or give `force=True`") -> None:
    if (origin := _origin(path)) in _REFUSALS:
        raise CodegenError(f"{path} {_REFUSALS[origin]}; {remedy}")


def listed_binaries(folder: Path) -> dict[str, str]:
    """A binary file has no place for a comment, so our README beside it holds its name and its hash."""
    readme = folder / "README.md"
    try:
        return dict(_LISTING.findall(readme.read_text(errors="replace"))) if readme.is_file() else {}
    except OSError as error:
        raise CodegenError(f"cannot read {readme}: {error.strerror}") from None


def _sealed(content: bytes) -> bytes:
    """With its checksum after the marker, so that an edit shows."""
    if MARKER.encode() not in _first_line(content):
        return content
    seal = f"{MARKER} Checksum {hashlib.sha256(content).hexdigest()[:8]}."
    return content.replace(MARKER.encode(), seal.encode(), 1)


def _first_line(content: bytes) -> bytes:
    return content[:400].partition(b"\n")[0]


def _origin(path: Path) -> Literal["ours", "unsealed", "edited", "foreign"] | None:
    """None where there is no file. Ours start with their own names, so a renamed copy is foreign."""
    try:
        if not path.is_file():
            return None
        content = path.read_bytes()
        if _is_listed(path, content):
            return "ours"
    except OSError as error:
        raise CodegenError(f"cannot replace {path}: {error.strerror}") from None
    text = content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")  # as git or an editor may have saved it
    if not _first_line(text).partition(b" ")[2].startswith(f"{path.name}: {MARKER}".encode()):
        return "foreign"
    if not _SEAL.search(_first_line(text)):
        return "unsealed"
    return "ours" if _sealed(_SEAL.sub(b"", text, count=1)) == text else "edited"


def _is_listed(path: Path, content: bytes) -> bool:
    return (
        b"\0" in content
        and listed_binaries(path.parent).get(path.name) == hashlib.sha256(content).hexdigest()
    )
