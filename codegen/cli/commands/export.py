import textwrap
from pathlib import Path
from typing import Annotated

from typer import Option

from codegen import exporting
from codegen.cli.options import AllowUnfinished, AllowUnflown, Meaning, Tuning
from codegen.cli.parsing import as_flags
from codegen.cli.reports import (
    Row,
    action_row,
    airframe_rows,
    example_row,
    flaw_rows,
    included_rows,
    layer_rows,
    name_row,
    print_table,
    size_rows,
)
from codegen.cli.source import Source
from codegen.errors import at
from codegen.exporting import Export
from codegen.flight.adapters import Firmware
from codegen.flight.layer import Flight
from codegen.model import Policy
from codegen.model.interface import observation_layout
from codegen.options import Format, RLtoolsLayout
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import render

EXAMPLE = "checkpoint.h5 --out firmware/src --name hover"


def run(
    source: Source,
    tuning: Tuning,
    meaning: Meaning,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")] = Path("out"),
    name: Annotated[
        str, Option("--name", metavar="NAME", help="Of the files and the identifiers.")
    ] = "policy",
    format: Annotated[
        Format, Option(help="cpp: NAME.h and NAME.hpp; c: NAME.h; rltools: RLtools' checkpoint.h.")
    ] = Format.CPP,
    firmware: Annotated[
        Firmware | None,
        Option(metavar="STACK", help=f"Also write the flight layer, for {', '.join(Firmware)}."),
    ] = None,
    split: Annotated[bool, Option("--split", help="Put the code and the weights in NAME.c.")] = False,
    rltools_layout: Annotated[
        RLtoolsLayout, Option(help="The RLtools release that checkpoint.h is for.")
    ] = RLtoolsLayout.CURRENT,
    force: Annotated[bool, Option("--force", help="Replace files that you wrote or edited.")] = False,
    allow_unfinished: AllowUnfinished = False,
    allow_unflown: AllowUnflown = False,
) -> None:
    """Check a policy, and write it as a C and a C++ header."""
    policy, airframe = source.load(), meaning.load_airframe()
    with at(source.path):
        result = exporting.export(
            policy,
            out,
            name=name,
            target=tuning.machine.name,
            precision=tuning.precision,
            tolerance=tuning.tolerance,
            format=format,
            split=split,
            rltools_layout=rltools_layout,
            force=force,
            firmware=firmware,
            allow_unfinished=allow_unfinished,
            allow_unflown=allow_unflown,
            observation=meaning.observation,
            action=meaning.action,
            policy_hz=meaning.policy_hz,
            airframe=airframe,
        )
    _report(policy, result, name, tuning.precision)


def _report(policy: Policy, result: Export, name: str, precision: str) -> None:
    flight = result.adapter.flight
    rows = [
        name_row(policy),
        *layer_rows(policy),
        *included_rows(policy),
        example_row(policy),
        *(_flight_rows(flight) if flight else [action_row(policy)]),
    ]
    if result.lowered is not None:
        rows += [
            *size_rows(result.lowered, precision),
            ("Hash", f"{result.hash}, which identifies this export"),
        ]
    elif policy.action_clip is not None:
        rows.append(("Left out", "the final clamp to [-1, 1], which RLtools' firmware applies itself"))
    rows += [(heading, as_flags(note)) for heading, note in result.adapter.notes]
    rows += [("Wrote", f"{path} ({path.stat().st_size:,} bytes)") for path in result.files]
    rows += [("Kept", f"{path}, which is yours; delete it to get a new one") for path in result.kept]
    rows += [("Removed", f"{path}, which an earlier export wrote") for path in result.removed]
    rows += flaw_rows(policy)
    print_table(rows)
    if readme := next((path for path in result.files if path.name == "README.md"), None):
        print(f"\n{readme} says how to build it.")
        return
    template = "flight/usage.c" if flight else "c/usage.c" if result.lowered else "rltools/usage.cpp"
    usage = render(template, flight=flight, **naming(name))
    print(f"\nIn your firmware:\n\n{textwrap.indent(usage, '    ')}", end="")


def _flight_rows(flight: Flight) -> list[Row]:
    return [
        *(("Observation", part.name.strip()) for part in observation_layout(flight.policy)),
        ("Actions", f"{flight.action.description}, at {flight.hz:g} Hz; the flight layer clamps them"),
        *(list(airframe_rows(flight.policy)) or [("Airframe", "not named in the checkpoint")]),
        ("Flown" if flight.preflight.passed else "NOT FLOWN", str(flight.preflight)),
    ]
