"""Replacing our own earlier output, and never a file of the user's."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from codegen.errors import CodegenError
from codegen.files import write_atomically
from codegen.persist_code.rendering import MARKER

STOCK_PX4_TAR = "policy.tar"


def replace_outputs(contents: Mapping[Path, bytes], stale: Iterable[Path], force: bool) -> list[Path]:
    """Writes all of `contents` or nothing. Gives those of `stale` that were ours, and are now removed."""
    try:
        for path in contents:
            if not force:
                require_replaceable(path)
        removed = [path for path in stale if path not in contents and path.is_file() and _is_ours(path)]
        write_atomically(contents)
        for path in removed:
            path.unlink()
    except OSError as error:
        raise CodegenError(f"cannot replace {error.filename}: {error.strerror}") from None
    return removed


def require_replaceable(path: Path) -> None:
    if path.is_file() and not _is_ours(path):
        raise CodegenError(f"{path} exists and was not written by codegen; move it, or give --force")


def _is_ours(path: Path) -> bool:
    """A generated file starts with its own name, so a copy that the user renamed is theirs."""
    if path.name == STOCK_PX4_TAR:  # it has no place for a comment, so our README holds its hash
        readme, digest = path.with_name("README.md"), hashlib.sha256(path.read_bytes()).hexdigest()
        return readme.is_file() and f"| policy.tar | `{digest}` |".encode() in readme.read_bytes()
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(200).partition(" ")[2].startswith(f"{path.name}: {MARKER}")
