"""Processor time of `--target host` beside ONNX Runtime, on one thread.

Usage: python bench/host.py [NAME or "SHAPE" ...]
ONNX Runtime is timed through its Python binding, less the time that it takes over a 1-1 network.
"""

import sys
import time
import timeit
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from onnx_step import onnx_step
from portable import HOST_FLAGS, nanoseconds
from shapes import SHAPES, make

import codegen
from codegen.model import Policy

PRECISIONS = ("float32", "int16")
CALLS = 2000


def runtime_nanoseconds(policy: Policy) -> float:
    model, _ = onnx_step(policy)
    model.ir_version = 9
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding, action = session.io_binding(), np.zeros((1, policy.output_size), np.float32)
    binding.bind_cpu_input("observation", policy.example.observations[0])
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, np.float32, action.shape, action.ctypes.data)
    timer = timeit.Timer(lambda: session.run_with_iobinding(binding), timer=time.process_time)
    return 1e9 * min(timer.repeat(7, CALLS)) / CALLS


def compare(name: str) -> None:
    policy, headers = make(SHAPES.get(name, name)), []
    with TemporaryDirectory() as folder:
        for precision in PRECISIONS:
            export = codegen.export(policy, folder, format="c", target="host", precision=precision)
            headers.append(export.files[0].read_text())
    for flags in HOST_FLAGS:
        ours = [nanoseconds(policy, header, flags) for header in headers]
        theirs = runtime_nanoseconds(policy) - runtime_nanoseconds(make("1 1:IDENTITY"))
        cells = (f"{own / 1e3:.1f} ({theirs / own:.2f}x) |" for own in ours)
        print(f"| {name} | `{flags}` | {theirs / 1e3:.1f} |", *cells, flush=True)


if __name__ == "__main__":
    print("| policy | flags | ONNX Runtime, µs |", *(f"`{precision}` |" for precision in PRECISIONS))
    print("| --- | --- |" + " ---: |" * (1 + len(PRECISIONS)))
    for name in sys.argv[1:] or ["walker"]:
        compare(name)
