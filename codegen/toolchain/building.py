"""From source text to a runner, on the host or on an emulated core."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from codegen.extras import require_extra
from codegen.persist_code.rendering import render
from codegen.targets import Target
from codegen.toolchain.compilers import Compiler, find_compiler
from codegen.toolchain.host import Host
from codegen.toolchain.runner import Build, Runner

# Flight firmware is built for size; the host is built for speed.
CORE_FLAGS, HOST_FLAGS = ("-Os",), ("-O2",)


def prepared(
    folder: Path,
    files: Mapping[str, str],
    sizes: tuple[int, int],
    target: Target,
    compiler: Compiler | None = None,
    flags: Sequence[str] | None = None,
) -> Build:
    for name, text in files.items():
        (folder / name).write_text(text)
    default_flags = CORE_FLAGS if target.core else HOST_FLAGS
    return Build(folder, compiler or find_compiler(target), flags or default_flags, *sizes)


@contextmanager
def compiled(
    files: Mapping[str, str],
    sizes: tuple[int, int],
    target: Target,
    compiler: Compiler | None = None,
    flags: Sequence[str] | None = None,
    *,
    checks: bool = True,
) -> Iterator[Runner]:
    """Without `checks` an emulated image holds only reset and step, as the smallest firmware would."""
    with TemporaryDirectory() as folder:
        build = prepared(Path(folder), files, sizes, target, compiler, flags)
        runner: Runner
        if target.core:
            require_extra("verify", f"emulating a {target.name}", "unicorn", "capstone", "elftools")
            from codegen.toolchain.emulator import Emulator

            runner = Emulator(build, target.core, checks=checks)
        else:
            runner = Host(build, build.link(render("harness/host.c"), "policy"))
        with closing(runner):
            yield runner
