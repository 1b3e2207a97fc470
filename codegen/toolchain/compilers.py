"""The user's compiler where there is one, and otherwise Zig's clang from PyPI."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codegen.errors import CodegenError
from codegen.extras import require_extra
from codegen.targets import TARGETS, Target


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    link_flags: tuple[str, ...] = ()

    @property
    def version(self) -> str:
        return self.run(["--version"]).partition("\n")[0]

    def run(self, arguments: Sequence[str | Path], folder: Path | None = None) -> str:
        try:
            done = subprocess.run(
                [*self.command, *arguments], cwd=folder, capture_output=True, errors="replace"
            )
        except OSError as error:
            raise CodegenError(f"cannot run the compiler {self.command[0]}: {error.strerror}") from None
        if done.returncode:
            raise CodegenError(f"{shlex.join(self.command)} failed:\n{done.stderr[:4000]}")
        return done.stdout + done.stderr


def find_compiler(target: Target) -> Compiler:
    if target.core is None:
        return _native("CC", "cc")
    if gcc := shutil.which(target.core.tools.gcc):
        return Compiler((gcc, *target.core.flags), ("-nostdlib", "-lgcc"))
    return zig(target)


def find_cpp_compiler() -> Compiler:
    """For the host. Give it `-x c++`: Zig stands in as a C compiler, which builds no C++ library."""
    return _native("CXX", "c++")


def _native(variable: str, program: str) -> Compiler:
    command = shlex.split(os.environ.get(variable, "")) or [*filter(None, [shutil.which(program)])]
    return Compiler(tuple(command)) if command else zig(TARGETS["host"])


def zig(target: Target, driver: str = "cc") -> Compiler:
    require_extra("verify", "compiling without a system compiler", "ziglang")
    # Left alone, Zig adds undefined-behaviour checks to the code, and strips the symbols at -Os.
    command = (sys.executable, "-m", "ziglang", driver, "-fno-sanitize=undefined", "-g")
    # Zig takes ten seconds to build its runtime library, so that is left out where nothing calls it.
    is_linux = sys.platform == "linux" and sys.maxsize > 2**32
    needs_runtime = target.family.lacks_fpu if target.core else not is_linux
    flags = target.core.zig_flags if target.core else ()
    return Compiler((*command, *flags), () if needs_runtime else ("-rtlib=none",))
