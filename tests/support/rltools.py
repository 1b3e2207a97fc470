"""RLtools itself, compiled against our checkpoint.h."""

import subprocess

import numpy as np

import codegen
from tests.support.builds import CXX, rltools_headers
from tests.support.policies import ROOT

DRIVER = ROOT / "tests" / "support" / "replay_rltools.cpp"


def build(policy, folder, layout, *flags):
    codegen.export(policy, folder, format="rltools", rltools_layout=layout)
    package, suffix = ("hyperlux", "s::_0") if layout == "current" else ("rltools", "")
    example = f"-DEXAMPLE_INPUT=input{suffix}", f"-DEXAMPLE_OUTPUT=output{suffix}"
    CXX.run(
        [
            "-std=c++17",
            "-w",
            f"-I{folder}",
            f"-I{rltools_headers(package)}",
            *example,
            DRIVER,
            *flags,
            "-o",
            "replay",
        ],
        folder,
    )


def replay(folder, *arguments):
    """RLtools' actions, and the ones in the header's example."""
    output = subprocess.run(
        [folder / "replay", *arguments], cwd=folder, capture_output=True, check=True
    ).stdout
    return np.array(output.split(), float).reshape(-1, 2).T
