"""RLtools itself, compiled against our checkpoint.h."""

import shutil
import subprocess
from functools import cache
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

import codegen
from tests.support.builds import CXX, CXX_COMPILERS, has, rltools_headers
from tests.support.policies import ROOT

SUPPORT = ROOT / "tests" / "support"
HAS_HDF5 = has("pkg-config", "h5cc")
_SCRATCH = TemporaryDirectory()


def _hdf5_flags(kind):
    return subprocess.check_output(["pkg-config", kind, "hdf5"], text=True).split() if HAS_HDF5 else []


@cache
def _library(package):
    """The flags that include RLtools, precompiled."""
    flags = ["-std=c++17", "-w", f"-I{rltools_headers(package)}"]
    if package == "hyperlux":
        flags += ["-DWITH_FILES", *["-DWITH_HDF5"] * HAS_HDF5, *_hdf5_flags("--cflags")]
    header = shutil.copy(SUPPORT / "rltools_library.h", mkdtemp(dir=_SCRATCH.name))
    if "zig" not in CXX_COMPILERS:
        CXX.run([*flags, "-x", "c++-header", header, "-o", f"{header}.gch"])
    return [*flags, "-include", header]


def build(policy, folder, layout, loaded_type=None):
    """With `loaded_type`, the program can also load a file into a model of that type."""
    codegen.export(policy, folder, format="rltools", rltools_layout=layout)
    package, suffix = ("hyperlux", "s::_0") if layout == "current" else ("rltools", "")
    example = f"-DEXAMPLE_INPUT=input{suffix}", f"-DEXAMPLE_OUTPUT=output{suffix}"
    loading = [f"-DLOAD={loaded_type}", *_hdf5_flags("--libs")] if loaded_type else []
    flags = [*_library(package), f"-I{folder}", *example]
    CXX.run([*flags, SUPPORT / "replay_rltools.cpp", *loading, "-o", "replay"], folder)


def replay(folder, *arguments):
    """RLtools' actions, and the ones in the header's example."""
    output = subprocess.run(
        [folder / "replay", *arguments], cwd=folder, capture_output=True, check=True
    ).stdout
    return np.array(output.split(), float).reshape(-1, 2).T
