import textwrap
from argparse import Namespace

from codegen import exporting
from codegen.cli.commands.source import load
from codegen.cli.reports import action_row, example_row, layer_rows, print_table
from codegen.cli.sizes import size_rows
from codegen.errors import at
from codegen.exporting import Export
from codegen.model import Policy
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import render


def run(given: Namespace) -> None:
    policy = load(given)
    with at(given.file):
        result = exporting.export(
            policy,
            given.out,
            name=given.name,
            target=given.target,
            precision=given.precision,
            format=given.format,
            split=given.split,
            rltools_layout=given.rltools_layout,
            force=given.force,
        )
    _report(policy, result, given.name)


def _report(policy: Policy, result: Export, name: str) -> None:
    rows = [*layer_rows(policy), example_row(policy), action_row(policy)]
    if result.lowered is not None:
        rows += size_rows(result.lowered)
    elif policy.action_clip is not None:
        rows.append(("Left out", "the final clamp to [-1, 1], which RLtools' firmware applies itself"))
    rows += [("Wrote", f"{path} ({path.stat().st_size:,} bytes)") for path in result.files]
    rows += [("Removed", f"{path}, which an earlier export wrote") for path in result.removed]
    print_table(rows)
    usage = render("rltools/usage.cpp") if result.lowered is None else render("c/usage.c", **naming(name))
    print(f"\nIn your firmware:\n\n{textwrap.indent(usage, '    ')}", end="")
