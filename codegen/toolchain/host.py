"""Runs generated code natively, in a process of its own so that a crash is only a failure."""

import subprocess
from contextlib import suppress

import numpy as np

from codegen.errors import CodegenError
from codegen.model.arrays import Floats
from codegen.persist_code.rendering import render
from codegen.toolchain.runner import Answer, Build, Runner, Status


class Host(Runner):
    def __init__(self, build: Build) -> None:
        self.compiler = build.compiler
        self._no_observation, self._outputs = np.zeros(build.inputs), build.outputs
        program, pipe = build.link(render("harness/host.c"), "policy"), subprocess.PIPE
        self._process = subprocess.Popen([program], stdin=pipe, stdout=pipe, stderr=pipe)

    def reset(self) -> None:
        self._ask(b"r", self._no_observation)

    def step(self, observation: Floats) -> Answer:
        status, action = self._ask(b"s", observation)
        return Answer(Status(status), action)

    def peek(self, observation: Floats) -> Answer:
        status, action = self._ask(b"p", observation)
        return Answer(Status(status), action)

    def self_test(self) -> Status:
        return Status(self._ask(b"t", self._no_observation)[0])

    def nanoseconds(self, observation: Floats) -> int:
        return self._ask(b"n", observation)[0]

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    def _ask(self, request: bytes, observation: Floats) -> tuple[int, Floats]:
        process, size = self._process, 4 + 4 * self._outputs
        assert process.stdin and process.stdout and process.stderr
        with suppress(BrokenPipeError):
            process.stdin.write(request + observation.astype(np.float32).tobytes())
            process.stdin.flush()
        answer = process.stdout.read(size)
        if len(answer) < size:
            details = process.stderr.read(4000).decode(errors="replace")
            raise CodegenError(f"the compiled policy crashed with status {process.wait()}\n{details}".strip())
        return int(np.frombuffer(answer, np.int32)[0]), np.frombuffer(answer, np.float32)[1:]
