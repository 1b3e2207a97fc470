"""Export: lower a policy, render it, and put the files in a folder."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from codegen.errors import CodegenError
from codegen.files import write_atomically
from codegen.lowering import Lowered, lower
from codegen.model import Policy
from codegen.options import DEFAULT_PRECISION, DEFAULT_TARGET, Format, RLtoolsLayout, chosen
from codegen.persist_code.c import c_files
from codegen.persist_code.cpp import cpp_files
from codegen.persist_code.names import check_name
from codegen.persist_code.rendering import MARKER
from codegen.persist_code.rltools import rltools_files
from codegen.targets import target_named


@dataclass(frozen=True)
class Export:
    files: list[Path]
    removed: list[Path]
    lowered: Lowered | None  # None for the rltools format, which has no kernels of ours


def export(
    policy: Policy,
    out: str | PathLike[str] = "out",
    *,
    name: str = "policy",
    target: str = DEFAULT_TARGET,
    precision: str = DEFAULT_PRECISION,
    format: str = "cpp",
    split: bool = False,
    rltools_layout: str = "current",
    force: bool = False,
) -> Export:
    """Writes the headers, or nothing. Without `force` it replaces only its own earlier output."""
    check_name(name)
    folder, lowered, stale = Path(out), None, []
    if chosen(Format, format) is Format.RLTOOLS:
        if split or name != "policy":
            raise CodegenError(
                "RLtools' checkpoint.h is one file with fixed names; leave out --split and --name"
            )
        texts = rltools_files(policy, chosen(RLtoolsLayout, rltools_layout))
    else:
        lowered = lower(policy, target_named(target), precision)
        texts = c_files(policy, lowered.program, name, split=split)
        if format == Format.CPP:
            texts |= cpp_files(policy, name)
        # Left behind, these would hold the weights of an earlier policy.
        stale = [folder / file for file in (f"{name}.c", f"{name}.hpp") if file not in texts]
    contents = {folder / file: text.encode() for file, text in texts.items()}
    try:
        for path in contents:
            if not force and path.is_file() and not _is_ours(path):
                raise CodegenError(f"{path} exists and was not written by codegen; move it, or give --force")
        removed = [path for path in stale if path.is_file() and _is_ours(path)]
        write_atomically(contents)
        for path in removed:
            path.unlink()
    except OSError as error:
        raise CodegenError(f"cannot replace {error.filename}: {error.strerror}") from None
    return Export(list(contents), removed, lowered)


def _is_ours(path: Path) -> bool:
    """A generated file starts with its own name, so a copy that the user renamed is theirs."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.read(200).startswith(f"/* {path.name}: {MARKER}")
