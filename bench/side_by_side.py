"""Modelled cycles, flash, RAM, stack and error of our header beside its peers, on every core.

Usage: python bench/side_by_side.py [--target NAME ...] [--chart FILE.svg] [NAME or "SHAPE" ...]
Needs the bench extra, and Debian's gcc-arm-none-eabi, libstdc++-arm-none-eabi-newlib,
gcc-riscv64-unknown-elf and picolibc-riscv64-unknown-elf.
"""

from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from chart import lead_chart
from measure import Figures, gcc, measure
from peers import PEERS, Unsupported, at_best_flags
from shapes import SHAPES, make

import codegen
from codegen.model import Policy
from codegen.options import Precision
from codegen.targets import TARGETS, Target

CORES = [name for name, target in TARGETS.items() if target.core]
POLICIES = ["relu64", "l2f", "tanh32", "gru16", "hover", "small", "odd", "wide", "elu"]
INTRODUCTION = """# Side by side

`python bench/side_by_side.py` prints this page. [Performance](performance.md) gives the method. Cycles are
modelled, sizes are in bytes, and a lead is over the fastest peer. Rows named by a precision are ours."""

Rows = dict[str, Figures]


def ours(policy: Policy, target: Target, precision: str) -> Figures:
    """The worse of -Os and -O2, in each figure."""
    with TemporaryDirectory() as folder:
        result = codegen.export(policy, folder, format="c", target=target.name, precision=precision)
        header = result.files[0].read_text()
    compiler = gcc(target, "-nostdlib", "-lgcc")
    return Figures(
        *map(
            max, *(measure(policy, header, target, compiler, flags) for flags in ("-Os", "-O2")), strict=True
        )
    )


def compare(case: tuple[str, str]) -> Rows:
    target, policy = TARGETS[case[0]], make(SHAPES.get(case[1], case[1]))
    rows = {}
    for peer in PEERS:
        with suppress(Unsupported):
            rows[peer] = at_best_flags(peer, policy, target)
    return rows | {precision: ours(policy, target, precision) for precision in Precision}


def lead(rows: Rows, code: str, figure: str = "core") -> float:
    """Over the fastest peer."""
    return min(getattr(rows[peer], figure) for peer in PEERS if peer in rows) / getattr(rows[code], figure)


def print_rows(name: str, rows: Rows) -> None:
    for code, row in rows.items():
        cycles = (
            f"{row.core:,} | {lead(rows, code):.2f} | {row.stalled:,} | {lead(rows, code, 'stalled'):.2f}"
        )
        sizes = f"{row.flash:,} | {row.ram:,} | {row.stack:,}"
        print(f"| {name} | {code} | {cycles} | {sizes} | {row.error:.0e} |", flush=True)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", default=POLICIES)
    parser.add_argument("--target", action="append", choices=CORES)
    parser.add_argument("--chart", type=Path)
    given = parser.parse_args()
    cores, means = given.target or CORES, {}
    print(INTRODUCTION)
    with ProcessPoolExecutor() as pool:
        results = pool.map(compare, product(cores, given.policies))
        for core in cores:
            print(f"\n## {core}\n")
            print("| policy | code | core | lead | stalled | lead | flash | RAM | stack | error |")
            print("| --- | --- |" + " ---: |" * 8)
            table = []
            for name in given.policies:
                table.append(next(results))
                print_rows(name, table[-1])
            means[core] = {p: geometric_mean(lead(rows, p) for rows in table) for p in Precision}
            print("\nGeometric mean lead:", ", ".join(f"{p} {mean:.2f}x" for p, mean in means[core].items()))
    if given.chart:
        given.chart.write_text(lead_chart(means), encoding="utf-8")


if __name__ == "__main__":
    main()
