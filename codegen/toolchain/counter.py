"""A program with which users check the cost model on silicon."""

from pathlib import Path

from codegen.errors import CodegenError
from codegen.files import write_atomically
from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.probes import usual_observations
from codegen.persist_code.c import c_files
from codegen.persist_code.rendering import MARKER, render
from codegen.targets import Board
from codegen.toolchain.bench import Benchmark

_FILE = "count_cycles.c"


def write_counter(folder: Path, policy: Policy, program: Program, board: Board, modelled: Benchmark) -> Path:
    """The file holds its own copy of the policy, so it counts the very code that was modelled."""
    path = folder / _FILE
    text = render(
        f"harness/{_FILE}",
        header=c_files(policy, program, "counted")["counted.h"],
        observation=usual_observations(policy, 1)[0, 0],
        board=board,
        modelled=modelled,
    )
    try:
        if path.is_file() and not path.read_bytes().startswith(f"/* {_FILE}: {MARKER}".encode()):
            raise CodegenError(f"{path} exists and was not written by codegen; move it")
    except OSError as error:
        raise CodegenError(f"cannot replace {path}: {error.strerror}") from None
    write_atomically({path: text.encode()})
    return path
