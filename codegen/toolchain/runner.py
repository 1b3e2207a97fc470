"""A compiled policy that can be called from Python, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from codegen.model.arrays import Floats
from codegen.toolchain.compilers import Compiler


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
