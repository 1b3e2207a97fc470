"""The plain C kernels beside RLtools' generic ones, both built with the same flags.

Usage: python bench/portable.py [NAME or "SHAPE" ...]
On the host it measures processor time. An Xtensa is not emulated, so a Cortex-M4F stands in for it.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import gcc, measure
from peers import HEADER, built, rltools
from shapes import SHAPES, make

import codegen
from codegen.model import Policy
from codegen.targets import TARGETS
from codegen.toolchain.building import compiled
from codegen.toolchain.compilers import Compiler

HOST, CORE = TARGETS["host"], TARGETS["cortex-m4f"]
HOST_FLAGS, CORE_FLAGS = ("-O2", "-O3 -march=native"), ("-Os", "-O2")
OURS = (("host", "float32"), ("cortex-m4f", "float32"), ("host", "int16"), ("host", "int8"))
# What the host's harness asks of a header, beyond a step.
PEER_ON_HOST = """#include <stdint.h>
#define POLICY_INPUT_DIM %d
#define POLICY_OUTPUT_DIM %d
#define policy_peek policy_step
#define policy_self_test(state) 0
typedef int policy_status;
static int (policy_step)(policy_state *s, const float *in, float *out) { return policy_step(s, in, out); }
"""


def nanoseconds(policy: Policy, header: str, flags: str, *link_flags: str) -> int:
    sizes, compiler = (policy.input_size, policy.output_size), Compiler(("gcc",), link_flags)
    with compiled({"policy.h": header}, sizes, HOST, compiler, flags.split()) as host:
        host.reset()
        return min(host.nanoseconds(policy.example.observations[0, 0]) for _ in range(3))


def compare(name: str, folder: Path) -> None:
    policy, headers = make(SHAPES.get(name, name)), []
    for target, precision in OURS:
        export = codegen.export(policy, folder, format="c", target=target, precision=precision)
        headers.append(export.files[0].read_text())
    sources, peer = rltools(policy, folder, "Generic"), str(folder / "host.o")
    peer_header, rows = HEADER + PEER_ON_HOST % (policy.input_size, policy.output_size), {}
    for flags in HOST_FLAGS:
        Compiler(("gcc",)).run([*flags.split(), *sources, "-c", "-o", peer])
        ours = [nanoseconds(policy, header, flags) for header in headers]
        rows[f"host {flags}, ns"] = nanoseconds(policy, peer_header, flags, peer, "-lm"), ours
    for flags in CORE_FLAGS:
        plain = f"{flags} -DPOLICY_PORTABLE"
        ours = [measure(policy, header, CORE, gcc(CORE, "-nostdlib"), plain).core for header in headers]
        rows[f"M4F {flags}, cycles"] = built(sources, policy, CORE, flags, folder).core, ours
    for where, (theirs, ours) in rows.items():
        print(f"| {name} | {where} | {theirs:,} |", *(f"{theirs / time:.2f} |" for time in ours), flush=True)


if __name__ == "__main__":
    print("| policy | build | RLtools |", *(f"{target}, {precision} |" for target, precision in OURS))
    print("| --- | --- |" + " ---: |" * (1 + len(OURS)))
    for name in sys.argv[1:] or ["relu64", "l2f", "tanh32", "gru16"]:
        with TemporaryDirectory() as folder:
            compare(name, Path(folder))
