"""A compiled policy that can be called from Python, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from codegen.extras import require_extra
from codegen.model.arrays import Floats
from codegen.targets import Target
from codegen.toolchain.compilers import Compiler, find_compiler

# Flight firmware is built for size; the host is built for speed.
CORE_FLAGS, HOST_FLAGS = ("-Os",), ("-O2",)


class Status(IntEnum):
    OK = 0
    NOT_FINITE = 1
    SELF_TEST_FAILED = 2


class Answer(NamedTuple):
    status: Status
    action: Floats  # the caller's buffer, which is the same one in every call


class Runner(ABC):
    compiler: Compiler

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def step(self, observation: Floats) -> Answer: ...

    @abstractmethod
    def peek(self, observation: Floats) -> Answer: ...

    @abstractmethod
    def self_test(self) -> Status: ...

    def close(self) -> None:  # noqa: B027
        pass

    def run(self, observations: Floats, stepped: Callable[[], None] = lambda: None) -> Floats:
        """[steps, batch, in] to [steps, batch, out], from reset. A refused step gives NaN."""
        sequences = []
        for sequence in observations.transpose(1, 0, 2):
            self.reset()
            actions = []
            for observation in sequence:
                status, action = self.step(observation)
                actions.append(action if status is Status.OK else np.full_like(action, np.nan))
                stepped()
            sequences.append(actions)
        return np.array(sequences).transpose(1, 0, 2)


class Build(NamedTuple):
    """Sources named policy.h and, if split, policy.c, lying in `folder`."""

    folder: Path
    compiler: Compiler
    flags: Sequence[str]
    inputs: int
    outputs: int

    def link(self, main: str, output: str, *flags: str) -> Path:
        (self.folder / "main.c").write_text(main)
        # Whole paths, or Zig's cache could take another folder's header for this one.
        sources = sorted(self.folder.glob("*.c"))
        self.compiler.run(
            [*self.flags, *sources, *flags, *self.compiler.link_flags, "-o", output], self.folder
        )
        return self.folder / output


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
        for name, text in files.items():
            Path(folder, name).write_text(text)
        default_flags = CORE_FLAGS if target.core else HOST_FLAGS
        build = Build(Path(folder), compiler or find_compiler(target), flags or default_flags, *sizes)
        runner: Runner
        if target.core:
            require_extra("verify", f"emulating a {target.name}", "unicorn", "capstone", "elftools")
            from codegen.toolchain.emulator import Emulator

            runner = Emulator(build, target.core, checks=checks)
        else:
            from codegen.toolchain.host import Host

            runner = Host(build)
        try:
            yield runner
        finally:
            runner.close()
