from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from codegen.cli.options import Json, Tuning
from codegen.cli.parsing import positive
from codegen.cli.progress import progress
from codegen.cli.reports import Row, print_json, print_table, target_row
from codegen.cli.source import Source
from codegen.errors import CodegenError, at
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.targets import BOARDS, Board
from codegen.toolchain.bench import Benchmark, Fit, bench, fit
from codegen.toolchain.counter import write_counter

EXAMPLE = "checkpoint.h5 --board crazyflie --rate 500"

if TYPE_CHECKING:
    BoardName = str
else:
    BoardName = StrEnum("BoardName", {name: name for name in BOARDS})


def run(
    source: Source,
    tuning: Tuning,
    board: Annotated[BoardName | None, Option(help="The board to fit; it also sets the target.")] = None,
    rate: Annotated[
        float | None,
        Option(parser=positive, metavar="HZ", help="Steps a second.", show_default="the policy's"),
    ] = None,
    counter: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Also write count_cycles.c there, to count cycles on a real board."),
    ] = None,
    json: Json = False,
) -> None:
    """Show the cycles, time, flash, RAM and stack of a step, and whether it fits a board."""
    must_fit = board or rate
    tuning, model = _machine(tuning, board)
    if model is None and (rate or counter):
        raise CodegenError("--rate and --counter are for boards; leave out --target host")
    policy, target = source.load(), tuning.machine
    with at(source.path), progress(f"Measuring on {target.name}"):
        program = tuning.lower(policy).program
        result = bench(policy, program, target, model)
    rate = rate or policy.control_hz
    shares = model and fit(result, model, rate)
    written = model and counter and write_counter(counter, policy, program, model, result)
    if json:
        print_json(
            target=target.name,
            precision=tuning.precision,
            **asdict(result),
            board=model and model.name,
            rate=rate,
            shares=shares and asdict(shares),
            fits=shares and not shares.exceeded,
        )
    else:
        rows = [target_row(target), ("Compiler", result.compiler)]
        rows += _core_rows(policy, result, model, shares, rate) if model and shares else _host_rows(result)
        rows.append(("Error", f"{result.error:.1e} against the float64 reference"))
        if written:
            rows.append(("Wrote", str(written)))
        print_table(rows)
    if must_fit and model and shares and shares.exceeded:
        raise CodegenError(
            f"{source.path} needs more {' and '.join(shares.exceeded)} than a {model.name} has;"
            " try a narrower --precision, a lower --rate or a smaller network"
        )


def _machine(tuning: Tuning, board_name: str | None) -> tuple[Tuning, Board | None]:
    if board_name is None:
        core = tuning.machine.core
        return tuning, core.board if core else None
    board = BOARDS[board_name]
    if tuning.target not in (None, board.target.name):
        raise CodegenError(f"a {board.name} has a {board.target.name}; leave out --target")
    return replace(tuning, target=board.target.name), board


def _host_rows(result: Benchmark) -> list[Row]:
    return [("Time", f"{result.microseconds:.2f} us a step, measured"), ("RAM", f"{result.ram:,} bytes")]


def _core_rows(policy: Policy, result: Benchmark, board: Board, shares: Fit, rate: float | None) -> list[Row]:
    described = {leaf.label: f": {leaf}" for leaf in labelled_leaves(policy)}
    cycles = [
        *(f"{n:9,}  {label}{described.get(label, '')}" for label, n in (result.layers or {}).items()),
        f"{result.cycles:9,}  in all",
        f"{result.cycles_with_flash_stalls:9,}  with the flash stalls of an {board.chip}, caches cold",
    ]
    loop = f", {shares.loop:.1%} of a loop at {rate:g} Hz" if rate else ""
    verdict = f"no: it needs more {' and '.join(shares.exceeded)}" if shares.exceeded else "yes"
    return [
        ("Board", f"{board.name}: an {board.chip} at {board.clock_hz / 1e6:g} MHz"),
        *(("Modelled cycles", line) for line in cycles),
        ("Modelled time", f"{result.microseconds:.1f} us{loop}"),
        ("Trust", str(result.trust)),
        ("Flash", f"{result.flash:,} bytes, {shares.flash:.1%} of the board's"),
        ("RAM", f"{result.ram:,} bytes, {shares.ram:.1%} of the board's with the stack"),
        ("Stack", f"{result.stack:,} bytes"),
        ("Fits", verdict if rate or shares.exceeded else "in memory; give --rate to check the time too"),
    ]
