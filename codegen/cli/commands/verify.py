from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from codegen.cli.options import Json, Tuning
from codegen.cli.progress import progress
from codegen.cli.reports import print_json, print_table, target_row
from codegen.cli.source import Source
from codegen.errors import CodegenError, at
from codegen.evaluation.controllers import Library
from codegen.evaluation.replay import check_log
from codegen.formats.flight_log import read_log
from codegen.targets import Target
from codegen.toolchain.verify import Verification, verify

EXAMPLE = "checkpoint.h5 --target host"


def run(
    source: Source,
    tuning: Tuning,
    log: Annotated[
        Path | None,
        Option(metavar="CSV", help="Also replay a flight's observations, and compare its actions."),
    ] = None,
    json: Json = False,
) -> None:
    """Compile the exported code, run it, and compare its actions."""
    policy, target = source.load(), tuning.machine
    flown = log and read_log(log, policy.input_size, policy.output_size)
    with at(source.path):
        with progress(f"Verifying on {target.name}") as start:
            lowered = tuning.lower(policy)
            result = verify(policy, lowered, target, start)
            if flown:
                library, tolerance = Library(policy, lowered.program), lowered.tolerances.usual.error
                with at(log):
                    result.checks.append(check_log(policy, library, flown, tolerance))
        _report(result, target, tuning.precision, json)
        for check in result.checks:
            if not check.passed and check.name == "log":
                raise CodegenError(f"{log} is not what this policy flew: {check.detail}")
            if not check.passed:
                raise CodegenError(f"the compiled code failed on {check.name}: {check.detail}. Do not fly it")


def _report(result: Verification, target: Target, precision: str, as_json: bool) -> None:
    if as_json:
        error = max(check.error or 0 for check in result.checks) if result.passed else None
        print_json(
            passed=result.passed, target=target.name, precision=precision, error=error, **asdict(result)
        )
        return
    rows = [(c.name.capitalize(), f"{'ok' if c.passed else 'FAILED'}: {c.detail}") for c in result.checks]
    print_table([target_row(target), ("Compiler", result.compiler), *rows])
