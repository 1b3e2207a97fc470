from argparse import Namespace
from dataclasses import asdict

from codegen.cli.commands.source import load
from codegen.cli.progress import progress
from codegen.cli.reports import print_json, print_table
from codegen.cli.sizes import target_row
from codegen.errors import at
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.targets import TARGETS, Target
from codegen.toolchain.bench import Benchmark, bench


def run(given: Namespace) -> None:
    policy, target = load(given), TARGETS[given.target]
    with at(given.file), progress(f"Measuring on {target.name}"):
        result = bench(policy, target, given.precision)
    _report(policy, result, target, given.precision, given.json)


def _report(policy: Policy, result: Benchmark, target: Target, precision: str, as_json: bool) -> None:
    if as_json:
        print_json(target=target.name, precision=precision, **asdict(result))
        return
    rows = [target_row(target), ("Compiler", result.compiler)]
    if target.core is None or result.layers is None:
        rows += [("Time", f"{result.microseconds:.2f} us a step, measured"), ("RAM", f"{result.ram:,} bytes")]
    else:
        described = {leaf.label: f": {leaf}" for leaf in labelled_leaves(policy)}
        board = f"{target.core.board} at {target.core.clock_hz / 1e6:g} MHz"
        rows += [
            *(
                ("Modelled cycles", f"{n:9,}  {label}{described.get(label, '')}")
                for label, n in result.layers.items()
            ),
            ("Modelled cycles", f"{result.cycles:9,}  in all"),
            (
                "Modelled cycles",
                f"{result.cycles_with_flash_stalls:9,}  with the flash stalls of an {target.core.board}",
            ),
            ("Modelled time", f"{result.microseconds:.1f} us on an {board}"),
            ("Flash", f"{result.flash:,} bytes"),
            ("RAM", f"{result.ram:,} bytes"),
            ("Stack", f"{result.stack:,} bytes"),
        ]
    print_table([*rows, ("Error", f"{result.error:.1e} against the float64 reference")])
