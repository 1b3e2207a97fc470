"""A program with which users check the cost model on silicon."""

from pathlib import Path

from codegen.lowering.program import Program
from codegen.model import Policy
from codegen.model.probes import usual_observations
from codegen.outputs import replace_outputs, require_replaceable
from codegen.persist_code.c import c_files
from codegen.persist_code.rendering import render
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
    require_replaceable(path, "move it")
    replace_outputs({path: text.encode()}, (), force=False)
    return path
