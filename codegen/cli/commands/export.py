import textwrap
from argparse import Namespace

from codegen import exporting
from codegen.cli.loading import given_airframe, load
from codegen.cli.reports import (
    Row,
    action_row,
    airframe_rows,
    example_row,
    included_rows,
    layer_rows,
    name_row,
    print_table,
    size_rows,
)
from codegen.errors import at
from codegen.exporting import Export
from codegen.flight.layer import Flight
from codegen.model import Policy
from codegen.model.observation import observation_layout
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import render


def run(given: Namespace) -> None:
    policy, airframe = load(given), given_airframe(given)
    with at(given.file):
        result = exporting.export(
            policy,
            given.out,
            name=given.name,
            target=given.target,
            precision=given.precision,
            tolerance=given.tolerance,
            format=given.format,
            split=given.split,
            rltools_layout=given.rltools_layout,
            force=given.force,
            firmware=given.firmware,
            allow_unfinished=given.allow_unfinished,
            observation=given.observation,
            action=given.action,
            policy_hz=given.policy_hz,
            airframe=airframe,
        )
    _report(policy, result, given.name)


def _report(policy: Policy, result: Export, name: str) -> None:
    flight = result.adapter.flight
    rows = [
        name_row(policy),
        *layer_rows(policy),
        *included_rows(policy),
        example_row(policy),
        *(_flight_rows(flight) if flight else [action_row(policy)]),
    ]
    if result.lowered is not None:
        rows += size_rows(result.lowered)
    elif policy.action_clip is not None:
        rows.append(("Left out", "the final clamp to [-1, 1], which RLtools' firmware applies itself"))
    rows += result.adapter.notes
    rows += [("Wrote", f"{path} ({path.stat().st_size:,} bytes)") for path in result.files]
    rows += [("Removed", f"{path}, which an earlier export wrote") for path in result.removed]
    rows += [("Do not fly it", "its training never finished")] * policy.unfinished
    print_table(rows)
    if readme := next((path for path in result.files if path.name == "README.md"), None):
        print(f"\n{readme} says how to build it.")
        return
    template = "flight/usage.c" if flight else "c/usage.c" if result.lowered else "rltools/usage.cpp"
    usage = render(template, **naming(name))
    print(f"\nIn your firmware:\n\n{textwrap.indent(usage, '    ')}", end="")


def _flight_rows(flight: Flight) -> list[Row]:
    actions = "rotor speeds"
    if flight.wrench:
        thrust, moment = flight.wrench
        actions = f"thrust of up to {thrust:g} times the weight, and moments of up to {moment:g} N m"
    return [
        *(("Observation", part.name.strip()) for part in observation_layout(flight.policy)),
        ("Actions", f"{actions}, at {flight.hz:g} Hz; the flight layer clamps them"),
        *(list(airframe_rows(flight.policy)) or [("Airframe", "not named in the checkpoint")]),
    ]
