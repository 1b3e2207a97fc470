"""Replacing our own earlier output, and never a file of the user's."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from codegen.errors import CodegenError
from codegen.files import write_atomically
from codegen.persist_code.rendering import MARKER

STOCK_PX4_TAR = "policy.tar"


def replace_outputs(contents: Mapping[Path, bytes], stale: Iterable[Path], force: bool) -> list[Path]:
    """Writes all of `contents` or nothing. Gives those of `stale` that were ours, and are now removed."""
    for path in contents:
        if not force:
            require_replaceable(path)
    removed = [path for path in stale if path not in contents and _author(path) == "codegen"]
    write_atomically(contents, removed)
    return removed


def require_replaceable(path: Path, remedy: str = "move it, or give `force=True`") -> None:
    if _author(path) == "user":
        raise CodegenError(f"{path} exists and was not written by codegen; {remedy}")


def _author(path: Path) -> Literal["codegen", "user"] | None:
    """None where there is no file."""
    try:
        return ("codegen" if _is_ours(path) else "user") if path.is_file() else None
    except OSError as error:
        raise CodegenError(f"cannot replace {path}: {error.strerror}") from None


def _is_ours(path: Path) -> bool:
    """A generated file starts with its own name, so a copy that the user renamed is theirs."""
    if path.name == STOCK_PX4_TAR:  # it has no place for a comment, so our README holds its hash
        readme, digest = path.with_name("README.md"), hashlib.sha256(path.read_bytes()).hexdigest()
        return readme.is_file() and f"| policy.tar | `{digest}` |".encode() in readme.read_bytes()
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(200).partition(" ")[2].startswith(f"{path.name}: {MARKER}")
