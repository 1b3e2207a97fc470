import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from codegen.cli.parsing import positive
from codegen.cli.progress import progress
from trainer.identification import identify

EXAMPLE = "flight.ulg --mass 1.1 --arm-length 0.15 --out airframe.toml"


def run(
    logs: Annotated[
        list[Path],
        Argument(metavar="LOG...", help="Of one aircraft: PX4 ULog, Crazyflie uSD, Betaflight or plain CSV."),
    ],
    mass: Annotated[float, Option(parser=positive, metavar="KG", help="As flown, with the battery.")],
    arm_length: Annotated[float, Option(parser=positive, metavar="M", help="From the centre to a rotor.")],
    out: Annotated[
        Path, Option(metavar="FILE", help="The airframe file. A page of charts is written beside it.")
    ] = Path("airframe.toml"),
    force: Annotated[bool, Option("--force", help="Replace a file that codegen did not write.")] = False,
) -> None:
    """Fit an airframe file to a minute of logged flight."""
    with progress("fitting") as start:
        result = identify(logs, mass=mass, arm_length=arm_length, out=out, force=force, progress=start)
    print(result.text.partition("\n")[2])
    for assumption in result.assumed:
        print(f"Not measured, but assumed: {assumption}. Read the comments above before you train.")
    print(f"Wrote {' and '.join(map(str, result.files))}")
    print(f"Next: codegen train quadrotor --airframe {shlex.quote(str(out))}")
