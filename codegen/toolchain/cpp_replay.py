"""Runs the C++ header natively. Its `evaluate` has weights and maths of its own, apart from the kernels."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from codegen.errors import CodegenError
from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.arrays import Floats
from codegen.persist_code.c import WEIGHTS_SYMBOL, c_files
from codegen.persist_code.cpp import cpp_files
from codegen.persist_code.rendering import render
from codegen.toolchain.compilers import find_cpp_compiler

# gcc gives freed memory back only at its second collection. These bring that before it parses large weights.
_EARLY_COLLECTION = ("--param=ggc-min-expand=1", "--param=ggc-min-heapsize=65536")
_FLAGS = ("-x", "c++", "-std=c++14", "-O0", "-fno-exceptions", *_EARLY_COLLECTION)


def replay_cpp(policy: Policy, program: Program, observations: Floats) -> tuple[Floats, Floats]:
    """The actions of the class, and those of `evaluate`, for [steps, batch, in].

    The kernels' weights arrive as bytes. The target's build checks their text, which is slow to compile.
    """
    steps, batch, _ = observations.shape
    files = c_files(policy, program, "policy", defines_weights=False) | cpp_files(policy, "policy")
    files["main.cpp"] = render("harness/replay.cpp", steps=steps, recurrent=policy.recurrent)
    files["weights.cpp"] = render("harness/weights.cpp", symbol=WEIGHTS_SYMBOL, words=len(program.words))
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, text in files.items():
            (folder / name).write_text(text)
        compiler = find_cpp_compiler()
        compiler.run([*_FLAGS, *folder.glob("*.cpp"), *compiler.link_flags, "-o", "replay"], folder)
        sequences = observations.astype(np.float32).transpose(1, 0, 2).tobytes()
        done = subprocess.run(
            [folder / "replay"], input=program.words.tobytes() + sequences, capture_output=True
        )
    if done.returncode:
        raise CodegenError(f"the compiled C++ header failed with status {done.returncode}")
    stepped, evaluated = np.frombuffer(done.stdout, np.float32).reshape(batch, steps, 2, -1).swapaxes(0, 2)
    return stepped, evaluated
