"""The other libraries that PyPI carries, each built at every set of flags."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from measure import Figures, gcc, measure
from onnx_step import onnx_step

import codegen
from codegen.model import Policy
from codegen.targets import ARM, Target

HERE = Path(__file__).parent.resolve()
RLTOOLS = distribution("hyperlux").locate_file("hyperlux/_vendor/rl-tools/include")
FLAGS = ("-Os", "-O2", "-Ofast", "-O2 -funroll-loops", "-O3 -funroll-loops", "-Ofast -funroll-loops")
# Separate multiplies and adds are quicker than an M4F's fused one, which takes three cycles.
FPU_FLAGS = tuple(f"{level} -funroll-loops -ffp-contract=off" for level in ("-O2", "-O3", "-Ofast"))
HEADER = """
typedef char policy_state;
void peer_reset(void);
void peer_step(const float *observation, float *action);
#define policy_reset(state) peer_reset()
#define policy_step(state, observation, action) (peer_step(observation, action), 0)
"""
EMX_DRIVER = """#include "model.c"
static float memory[1][%(size)d], next[1][%(size)d];
static const float initial[] = {%(initial)s};
void peer_reset(void) { memcpy(memory, initial, sizeof memory); }
void peer_step(const float *observation, float *action) { %(step)s; }
"""

Sources = Callable[[Policy, Path], list[str]]  # writes them into a folder, and gives the compiler's arguments


class Unsupported(Exception):
    """The peer lacks one of the policy's layers."""


def rltools(policy: Policy, folder: Path, kernels: str) -> list[str]:
    try:
        codegen.export(policy, folder, format="rltools")
    except codegen.CodegenError as error:
        raise Unsupported(error) from None
    options = ["-std=c++17", "-fno-exceptions", f"-DKERNELS={kernels}", f"-I{RLTOOLS}", f"-I{folder}"]
    return [*options, f"-idirafter{HERE / 'riscv_cxx'}", str(HERE / "rltools_step.cpp")]


def emx(policy: Policy, folder: Path) -> list[str]:
    return emx_sources(*onnx_step(policy), folder)


def emx_sources(model: onnx.ModelProto, initial: list[float], folder: Path) -> list[str]:
    onnx.save(model, folder / "model.onnx")
    options = ["--large-temp-threshold", "0", "--large-weight-threshold", "0"]
    command = [sys.executable, "-m", "emx_onnx_cgen", "compile", *options, "model.onnx", "model.c"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    step = "model((const void *)observation, (void *)action)"
    if initial:
        step = "model((const void *)observation, (const void *)memory, (void *)action, next);"
        step += " memcpy(memory, next, sizeof memory)"
    values = {"size": len(initial) or 1, "initial": ", ".join(map(str, initial or [0])), "step": step}
    (folder / "step.c").write_text("#include <string.h>\n" + EMX_DRIVER % values)
    return [str(folder / "step.c")]


PEERS: dict[str, Sources] = {
    "RLtools generic": partial(rltools, kernels="Generic"),
    "RLtools Arm": partial(rltools, kernels="OPT"),
    "emx-onnx-cgen": emx,
}


def built(sources: list[str], policy: Policy, target: Target, flags: str, folder: Path) -> Figures:
    is_arm, step = target.core.tools is ARM, str(folder / "step.o")
    library = ("--specs=nano.specs", "--specs=nosys.specs") if is_arm else ("--specs=picolibc.specs",)
    sections = ("-ffunction-sections", "-fdata-sections")
    gcc(target).run([*library, *flags.split(), *sections, *sources, "-c", "-o", step])
    no_script = () if is_arm else ("-T/dev/null",)  # or picolibc adds its own
    figures = measure(
        policy, HEADER, target, gcc(target, step, "-nostartfiles", *library, "-lm", *no_script), "-O2"
    )
    if figures.error > 1e-4:
        raise ValueError(f"{sources[-1]} is wrong on {target.name}, and a fast wrong answer does not count")
    return figures


def at_best_flags(peer: str, policy: Policy, target: Target) -> Figures:
    with TemporaryDirectory() as folder:
        return fastest(PEERS[peer](policy, Path(folder)), policy, target, Path(folder))


def fastest(sources: list[str], policy: Policy, target: Target, folder: Path) -> Figures:
    """The best that any of the flags gives, in each figure."""
    tried = FLAGS + FPU_FLAGS if target.family.has_assembly else FLAGS
    return Figures(
        *map(min, *(built(sources, policy, target, flags, folder) for flags in tried), strict=True)
    )
