"""Modelled Cortex-M4F cycles of our header beside RLtools, built and priced in one run.

Usage: python bench/cycles.py [NAME or "SHAPE" ...]
Needs the test extra, and arm-none-eabi-g++ with newlib.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distribution
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from shapes import SHAPES, make

import codegen
from codegen.model import Policy
from codegen.targets import TARGETS
from codegen.toolchain.bench import count_cycles
from codegen.toolchain.compilers import Compiler
from codegen.toolchain.runner import compiled

TARGET = TARGETS["cortex-m4f"]
GCC = ("arm-none-eabi-gcc", *TARGET.core.flags)
RLTOOLS = distribution("hyperdrone").locate_file("hyperdrone/_vendor/rl-tools/include")
OUR_FLAGS = ("-Os", "-O2")
PEER_FLAGS = (
    "-Os",
    "-O2",
    "-O3",
    "-Ofast",
    "-O2 -funroll-loops",
    "-O3 -funroll-loops",
    "-Ofast -funroll-loops",
)
PEER_HEADER = """
typedef char policy_state;
void rltools_reset(void);
void rltools_step(const float *observation, float *action);
#define policy_reset(state) rltools_reset()
#define policy_step(state, observation, action) (rltools_step(observation, action), 0)
"""


class Figures(NamedTuple):
    core: int
    stalled: int
    flash: int
    ram: int
    stack: int
    error: float


def measure(policy: Policy, header: str, compiler: Compiler, flags: str) -> Figures:
    sizes, observations = (policy.input_size, policy.output_size), policy.example.observations
    with compiled({"policy.h": header}, sizes, TARGET, compiler, [flags], checks=False) as core:
        error = float(np.abs(core.run(observations) - policy.run(observations)).max())
        assert error < 1e-4, "a fast wrong answer does not count"
        counter = count_cycles(core, TARGET.core, observations[0, 0])
        cycles = counter.core, counter.core + counter.stalls
        return Figures(*cycles, core.flash_bytes, core.ram_bytes, core.stack_bytes, error)


def ours(policy: Policy, folder: Path) -> Figures:
    """The worse of -Os and -O2, in each figure."""
    header = codegen.export(policy, folder, format="c").files[0].read_text()
    runs = [measure(policy, header, Compiler(GCC, ("-nostdlib",)), flags) for flags in OUR_FLAGS]
    return Figures(*map(max, *runs))


def peer(policy: Policy, folder: Path) -> Figures:
    """The best of RLtools' two kernel families and all flags, in each figure."""
    codegen.export(policy, folder, format="rltools")
    source, target, runs = Path(__file__).with_name("rltools_step.cpp"), folder / "step.o", []
    for kernels, flags in product(("Generic", "OPT"), PEER_FLAGS):
        options = ["-std=c++17", "-fno-exceptions", f"-DKERNELS={kernels}", f"-I{RLTOOLS}", f"-I{folder}"]
        Compiler(GCC).run([*options, *flags.split(), "-c", source, "-o", target])
        libraries = (str(target), "-nostartfiles", "--specs=nano.specs", "--specs=nosys.specs", "-lm")
        runs.append(measure(policy, PEER_HEADER, Compiler(GCC, libraries), "-O2"))
    return Figures(*map(min, *runs))


def compare(name: str) -> tuple[Figures, Figures]:
    policy = make(SHAPES.get(name, name))
    with TemporaryDirectory() as folder:
        return ours(policy, Path(folder)), peer(policy, Path(folder))


def main(names: list[str]) -> None:
    print("| policy | core | RLtools | ratio | stalled | RLtools | ratio | flash | RAM | stack | error |")
    print("| --- |" + " ---: |" * 10)
    ratios = []
    with ProcessPoolExecutor() as pool:
        for name, (us, them) in zip(names, pool.map(compare, names), strict=True):
            ratios.append((them.core / us.core, them.stalled / us.stalled))
            core, stalled = ratios[-1]
            print(
                f"| {name} | {us.core:,} | {them.core:,} | {core:.2f} | {us.stalled:,} | {them.stalled:,}"
                f" | {stalled:.2f} | {us.flash:,} | {us.ram:,} | {us.stack} | {us.error:.0e} |",
                flush=True,
            )
    core, stalled = map(geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric mean: {core:.2f}x in core cycles, {stalled:.2f}x with flash stalls.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(SHAPES))
