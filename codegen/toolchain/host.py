"""Runs generated code natively, in a process of its own so that a crash is only a failure."""

import subprocess
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from weakref import finalize

import numpy as np
from numpy.typing import ArrayLike, NDArray

from codegen.errors import CodegenError
from codegen.model.arrays import Floats
from codegen.toolchain.runner import Answer, Build, Runner, Status


class Request(IntEnum):
    RESET = ord("r")
    STEP = ord("s")
    PEEK = ord("p")
    SELF_TEST = ord("t")
    NANOSECONDS = ord("n")


class Host(Runner):
    """Serves so many instances from a program built on harness/host.c. As a `Runner`, it is the first."""

    def __init__(self, build: Build, program: Path, instances: int = 1) -> None:
        self.compiler, pipe = build.compiler, subprocess.PIPE
        self._request = np.dtype([("letter", "i4"), ("index", "i4"), ("input", "f4", (build.inputs,))])
        self._answer = np.dtype([("status", "i4"), ("output", "f4", (build.outputs,))])
        self._process = subprocess.Popen([program, str(instances)], stdin=pipe, stdout=pipe, stderr=pipe)
        self._end = finalize(self, _end, self._process)

    def reset(self) -> None:
        self.ask(Request.RESET)

    def step(self, observation: Floats) -> Answer:
        statuses, actions = self.ask(Request.STEP, observation)
        return Answer(Status(statuses[0]), actions[0])

    def peek(self, observation: Floats) -> Answer:
        statuses, actions = self.ask(Request.PEEK, observation)
        return Answer(Status(statuses[0]), actions[0])

    def self_test(self) -> Status:
        return Status(self.ask(Request.SELF_TEST)[0][0])

    def nanoseconds(self, observation: Floats) -> int:
        return int(self.ask(Request.NANOSECONDS, observation)[0][0])

    def close(self) -> None:
        self._end()

    def ask(
        self, requests: ArrayLike, inputs: ArrayLike = 0, instances: ArrayLike = 0
    ) -> tuple[NDArray[np.int32], Floats]:
        """Serves the requests in turn, each for its instance. Gives their statuses and outputs."""
        process, rows = self._process, np.empty(np.broadcast(requests, instances).size, self._request)
        rows["letter"], rows["index"], rows["input"] = requests, instances, inputs
        assert process.stdin and process.stdout and process.stderr
        with suppress(BrokenPipeError):
            process.stdin.write(np.uint32(len(rows)).tobytes() + rows.tobytes())
            process.stdin.flush()
        data = process.stdout.read(len(rows) * self._answer.itemsize)
        if len(data) < len(rows) * self._answer.itemsize:
            details = process.stderr.read(4000).decode(errors="replace")
            raise CodegenError(f"the compiled policy crashed with status {process.wait()}\n{details}".strip())
        answers = np.frombuffer(data, self._answer)
        return answers["status"], answers["output"].copy()


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError):
        process.__exit__(None, None, None)
