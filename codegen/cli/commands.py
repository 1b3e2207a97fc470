"""Arguments in, library calls, reports out."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import codegen
from codegen.errors import CodegenError, at
from codegen.options import DEFAULT_PRECISION, DEFAULT_TARGET, Format, Gates, Precision, RLtoolsLayout
from codegen.targets import TARGETS

TargetName = StrEnum("TargetName", {name: name for name in TARGETS})  # type: ignore[misc]
TARGET, PRECISION = TargetName(DEFAULT_TARGET), Precision(DEFAULT_PRECISION)

File = Annotated[Path, Argument(help="An RLtools checkpoint: HDF5, tar or checkpoint.h.", readable=False)]
Target = Annotated[TargetName, Option(help="The machine to tune for. The code compiles anywhere.")]
Accuracy = Annotated[Precision, Option(help="The accuracy of the arithmetic.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Force = Annotated[bool, Option("--force", help="Replace files that codegen did not write.")]
Gru = Annotated[Gates | None, Option(help="The kind of GRU, if no example tells.")]
Agents = Annotated[int | None, Option(min=1, help="The number of agents, if no example tells.")]
Clamp = Annotated[
    bool | None,
    Option(
        "--td3-clamp/--no-td3-clamp", help="Whether TD3's clamp ends a tar's network, if no example tells."
    ),
]


def export(
    file: File,
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("out"),
    name: Annotated[str, Option(help="The file name, and the prefix of every identifier.")] = "policy",
    target: Target = TARGET,
    precision: Accuracy = PRECISION,
    format: Annotated[
        Format, Option(help="cpp: NAME.h and NAME.hpp. c: NAME.h. rltools: RLtools' checkpoint.h.")
    ] = Format.CPP,
    split: Annotated[bool, Option("--split", help="Put the code and the weights in NAME.c.")] = False,
    rltools_layout: Annotated[
        RLtoolsLayout, Option(help="The RLtools release that checkpoint.h is for.")
    ] = RLtoolsLayout.CURRENT,
    force: Force = False,
    gru: Gru = None,
    agents: Agents = None,
    td3_clamp: Clamp = None,
) -> None:
    """Check a checkpoint against its example, and write it as a header.

    Example: codegen export checkpoint.h5 --out firmware/src --name hover
    """
    from codegen.cli import reports

    policy = codegen.load(file, gru=gru, agents=agents, td3_clamp=td3_clamp)
    with at(file):
        result = codegen.export(
            policy,
            out,
            name=name,
            target=target,
            precision=precision,
            format=format,
            split=split,
            rltools_layout=rltools_layout,
            force=force,
        )
    reports.exported(policy, result, name)


def verify(
    file: File,
    target: Target = TARGET,
    precision: Accuracy = PRECISION,
    json: Json = False,
    gru: Gru = None,
    agents: Agents = None,
    td3_clamp: Clamp = None,
) -> None:
    """Compile the exported code, run it, and compare its actions.

    Example: codegen verify checkpoint.h5 --target host
    """
    from codegen.cli import reports
    from codegen.cli.progress import progress
    from codegen.toolchain.verify import verify

    policy = codegen.load(file, gru=gru, agents=agents, td3_clamp=td3_clamp)
    with at(file):
        with progress(f"Verifying on {target}") as start:
            result = verify(policy, TARGETS[target], precision, start)
        reports.verified(result, TARGETS[target], precision, json)
        for check in result.checks:
            if not check.passed:
                raise CodegenError(f"the compiled code failed on {check.name}: {check.detail}. Do not fly it")


def inspect(
    file: File, json: Json = False, gru: Gru = None, agents: Agents = None, td3_clamp: Clamp = None
) -> None:
    """Show the layers, the observation layout, and the flash and RAM needed.

    Example: codegen inspect checkpoint.h5
    """
    from codegen.cli import reports
    from codegen.lowering import lower

    policy = codegen.load(file, gru=gru, agents=agents, td3_clamp=td3_clamp)
    with at(file):
        reports.inspected(policy, lower(policy, TARGETS[TARGET], PRECISION), json)


def bench(
    file: File,
    target: Target = TARGET,
    precision: Accuracy = PRECISION,
    json: Json = False,
    gru: Gru = None,
    agents: Agents = None,
    td3_clamp: Clamp = None,
) -> None:
    """Show what one step costs: modelled cycles, time, flash, RAM and stack.

    Example: codegen bench checkpoint.h5
    """
    from codegen.cli import reports
    from codegen.cli.progress import progress
    from codegen.toolchain.bench import bench

    policy = codegen.load(file, gru=gru, agents=agents, td3_clamp=td3_clamp)
    with at(file), progress(f"Measuring on {target}"):
        result = bench(policy, TARGETS[target], precision)
    reports.benched(policy, result, TARGETS[target], precision, json)


def convert(
    file: File,
    out: Annotated[Path, Argument(help="The checkpoint to write: .h5 or .tar.")],
    force: Annotated[bool, Option("--force", help="Replace OUT if it exists.")] = False,
    gru: Gru = None,
    agents: Agents = None,
    td3_clamp: Clamp = None,
) -> None:
    """Write a checkpoint as HDF5, or as the tar that PX4 loads.

    Example: codegen convert checkpoint.h policy.tar
    """
    policy = codegen.load(file, gru=gru, agents=agents, td3_clamp=td3_clamp)
    if out.exists() and not force:
        raise CodegenError(f"{out} exists, and may hold the only copy of a policy; move it, or give --force")
    codegen.save(policy, out)
    print(f"Wrote {out}")
