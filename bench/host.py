"""Processor time of `--target host` beside ONNX Runtime, on one thread.

Usage: python bench/host.py [NAME or "SHAPE" ...]
ONNX Runtime is timed through its Python binding, less the time that it takes over a 1-1 network.
All take turns, so that a busy machine slows each alike, and the least time of each counts.
"""

import sys
import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from onnx_step import onnx_step
from portable import HOST, HOST_FLAGS
from shapes import SHAPES, make

import codegen
from codegen.model import Policy
from codegen.toolchain.building import compiled
from codegen.toolchain.compilers import Compiler

PRECISIONS = ("float32", "int16")
BUILDS = list(product(("gcc", "clang"), HOST_FLAGS))
CALLS, TURNS = 2000, 15


def runtime_timer(policy: Policy) -> Callable[[], float]:
    model, _ = onnx_step(policy)
    model.ir_version = 9
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding, action = session.io_binding(), np.zeros((1, policy.output_size), np.float32)
    binding.bind_cpu_input("observation", policy.example.observations[0])
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, np.float32, action.shape, action.ctypes.data)
    timer = timeit.Timer(lambda kept=action: session.run_with_iobinding(binding), timer=time.process_time)
    return lambda: 1e9 * timer.timeit(CALLS) / CALLS


def compare(name: str) -> None:
    policy, headers = make(SHAPES.get(name, name)), []
    with TemporaryDirectory() as folder:
        for precision in PRECISIONS:
            export = codegen.export(policy, folder, format="c", target="host", precision=precision)
            headers.append(export.files[0].read_text())
    sizes, observation = (policy.input_size, policy.output_size), policy.example.observations[0, 0]
    timers = {"runtime": runtime_timer(policy), "binding": runtime_timer(make("1 1:IDENTITY"))}
    with ExitStack() as stack:
        for (compiler, flags), header in product(BUILDS, headers):
            built = compiled({"policy.h": header}, sizes, HOST, Compiler((compiler,)), flags.split())
            timers[compiler, flags, header] = partial(stack.enter_context(built).nanoseconds, observation)
        turns = [[timer() for timer in timers.values()] for _ in range(TURNS)]
    least = dict(zip(timers, np.min(turns, axis=0), strict=True))
    theirs = least["runtime"] - least["binding"]
    for compiler, flags in BUILDS:
        ours = [least[compiler, flags, header] for header in headers]
        cells = (f"{own / 1e3:.1f} ({theirs / own:.2f}x) |" for own in ours)
        print(f"| {name} | `{compiler} {flags}` | {theirs / 1e3:.1f} |", *cells, flush=True)


if __name__ == "__main__":
    print("| policy | build | ONNX Runtime, µs |", *(f"`{precision}` |" for precision in PRECISIONS))
    print("| --- | --- |" + " ---: |" * (1 + len(PRECISIONS)))
    for name in sys.argv[1:] or ["walker"]:
        compare(name)
