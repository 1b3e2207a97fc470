"""Modelled cycles, flash, RAM, stack and error of our header beside its peers, on every core.

Usage: python bench/side_by_side.py [--target NAME ...] [--out FOLDER] [--keep-peers] [NAME or "SHAPE" ...]
It writes side-by-side.csv and side-by-side.svg, and prints the summary in docs/performance.md.
Needs the bench extra, and Debian's gcc-arm-none-eabi, libstdc++-arm-none-eabi-newlib,
gcc-riscv64-unknown-elf and picolibc-riscv64-unknown-elf.
"""

import csv
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from chart import lead_chart
from measure import Figures, gcc, measure
from peers import PEERS, Unsupported, at_best_flags
from rich.progress import track
from shapes import SHAPES, make

import codegen
from codegen.model import Policy
from codegen.options import Precision
from codegen.targets import TARGETS, Target

CORES = [name for name, target in TARGETS.items() if target.core]
POLICIES = ["relu64", "l2f", "tanh32", "gru16", "hover", "small", "odd", "wide", "elu"]
COLUMNS = ("target", "policy", "code", *Figures._fields)

Case = tuple[str, str]  # a target and a policy
Rows = dict[str, Figures]  # by peer, or by our precision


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


def compare(kept: dict[Case, Rows], case: Case) -> Rows:
    target, policy = TARGETS[case[0]], make(SHAPES.get(case[1], case[1]))
    rows = kept.get(case, {})
    if not rows:
        for peer in PEERS:
            with suppress(Unsupported):
                rows[peer] = at_best_flags(peer, policy, target)
    return rows | {precision: ours(policy, target, precision) for precision in Precision}


def lead(rows: Rows, code: str, figure: str = "core") -> float:
    """Over the fastest peer."""
    return min(getattr(rows[peer], figure) for peer in PEERS if peer in rows) / getattr(rows[code], figure)


def read(path: Path) -> dict[Case, Rows]:
    table: dict[Case, Rows] = {}
    for target, policy, code, *counts, error in list(csv.reader(path.read_text().splitlines()))[1:]:
        table.setdefault((target, policy), {})[code] = Figures(*map(int, counts), float(error))
    return table


def write(path: Path, table: dict[Case, Rows]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for case, rows in table.items():
            writer.writerows((*case, code, *row[:-1], f"{row.error:.0e}") for code, row in rows.items())


def summary(results: list[Rows], precision: str) -> str:
    leads, stalled = ([lead(rows, precision, figure) for rows in results] for figure in ("core", "stalled"))
    return f"{geometric_mean(leads):.2f} / {min(leads):.2f} / {geometric_mean(stalled):.2f}"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", default=POLICIES)
    parser.add_argument("--target", action="append", choices=CORES)
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--keep-peers", action="store_true", help="take their figures from the last CSV")
    given = parser.parse_args()
    cores, path = given.target or CORES, given.out / "side-by-side.csv"
    cases = list(product(cores, given.policies))
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(compare, read(path) if given.keep_peers else {}), cases)
        table = dict(zip(cases, track(results, "Measuring", len(cases)), strict=True))
    write(path, table)
    means = {}
    print("| target |", *(f"`{precision}` |" for precision in Precision))
    print("| --- | --- | --- | --- |")
    for core in cores:
        each = [table[core, policy] for policy in given.policies]
        means[core] = {p: geometric_mean(lead(rows, p) for rows in each) for p in Precision}
        print(f"| `{core}` |", *(f"{summary(each, precision)} |" for precision in Precision))
    path.with_suffix(".svg").write_text(lead_chart(means), encoding="utf-8")


if __name__ == "__main__":
    main()
