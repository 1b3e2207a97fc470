"""Export: lower a policy, render it, and put the files in a folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from codegen.errors import CodegenError
from codegen.flight.adapters import Firmware
from codegen.flight.adapters.adapter import Adapter, Request, adapt
from codegen.flight.aircraft_files import one_airframe
from codegen.lowering import Lowered, lower
from codegen.model import Airframe, Policy
from codegen.model.interface import explained
from codegen.model.policy import require_policy
from codegen.options import DEFAULT_PRECISION, DEFAULT_TARGET, Format, RLtoolsLayout, chosen
from codegen.outputs import Changes, listed_binaries, replace_outputs
from codegen.persist_code.c import c_files
from codegen.persist_code.cpp import cpp_files
from codegen.persist_code.names import check_name
from codegen.persist_code.rendering import stamped
from codegen.persist_code.rltools import rltools_files
from codegen.targets import target_named


@dataclass(frozen=True)
class Export:
    files: list[Path]
    removed: list[Path]
    kept: list[Path]  # the user edited these, so they were left alone
    hash: str  # what the firmware reports
    lowered: Lowered | None = field(repr=False)  # None for the rltools format, which has no kernels of ours
    adapter: Adapter = field(repr=False)


def export(
    policy: Policy,
    out: str | PathLike[str] = "out",
    *,
    name: str = "policy",
    target: str = DEFAULT_TARGET,
    precision: str = DEFAULT_PRECISION,
    tolerance: float | None = None,
    format: str = "cpp",
    split: bool = False,
    rltools_layout: str = "current",
    force: bool = False,
    firmware: str | None = None,
    allow_unfinished: bool = False,
    allow_unflown: bool = False,
    observation: str | None = None,
    action: str | None = None,
    policy_hz: float | None = None,
    airframe: Airframe | str | PathLike[str] | None = None,
) -> Export:
    """Writes the headers, or nothing. Without `force` it replaces only its own earlier output.

    The last four say what the policy's numbers mean, where its checkpoint does not.
    """
    require_policy(policy)
    check_name(name)
    folder = Path(out)
    if folder.suffix in (".h", ".hpp", ".c") and not folder.is_dir():
        raise CodegenError(f"`out` takes a folder, not {out}; the files in it are named by `name`")
    if (firmware is not None or format == Format.RLTOOLS) and not allow_unfinished:
        policy.require_finished()
    if format == Format.RLTOOLS and not allow_unflown:
        policy.require_accepted()
    meaning = observation, action, policy_hz, None if airframe is None else one_airframe(airframe)
    policy = explained(policy, *meaning)
    if chosen(Format, format) is Format.RLTOOLS:
        if split or name != "policy" or firmware:
            raise CodegenError(
                "RLtools' checkpoint.h is one file with fixed names; leave out `split`, `name` and `firmware`"
            )
        if precision != DEFAULT_PRECISION or tolerance:
            raise CodegenError("RLtools' checkpoint.h holds floats; leave out `precision` and `tolerance`")
        export_hash, changes = _write(
            folder, rltools_files(policy, chosen(RLtoolsLayout, rltools_layout)), [], force
        )
        return Export(*changes, export_hash, None, Adapter(None))
    if rltools_layout != RLtoolsLayout.CURRENT:
        raise CodegenError("`rltools_layout` is for RLtools' checkpoint.h; give `format='rltools'` too")

    machine = target_named(target)
    lowered, adapter = lower(policy, machine, precision, tolerance), Adapter(None)
    if firmware is not None:
        request = Request(policy, name, split, machine, lowered.program, any(meaning))
        adapter = adapt(chosen(Firmware, firmware), request)
    if adapter.budget:
        adapter.budget.require(policy, lowered.program)
    if adapter.flight and not allow_unflown:
        adapter.flight.preflight.require_passed()

    facts = {"Target": machine.name, "Precision": precision, "Error": lowered.accuracy}
    headers = c_files(policy, lowered.program, name, split=split, facts=facts)
    if format == Format.CPP:
        headers |= cpp_files(policy, name)
    if adapter.flight:
        headers |= adapter.flight.header(name)
    files = {str(Path(adapter.header_folder, file)): text for file, text in headers.items()}

    # Left behind, these would hold an earlier policy.
    stale = [str(Path(adapter.header_folder, name + end)) for end in (".c", ".hpp", "_flight.h")]
    if firmware or (folder / f"{name}_flight.h").exists():
        stale += listed_binaries(folder)
    export_hash, changes = _write(folder, {**files, **adapter.files}, stale, force)
    return Export(*changes, export_hash, lowered, adapter)


def _write(
    folder: Path, files: Mapping[str, str | bytes], stale: list[str], force: bool
) -> tuple[str, Changes]:
    encoded = {file: text.encode() if isinstance(text, str) else text for file, text in files.items()}
    export_hash, contents = stamped(encoded)
    paths = {folder / file: content for file, content in contents.items()}
    return export_hash, replace_outputs(paths, [folder / file for file in stale], force)
