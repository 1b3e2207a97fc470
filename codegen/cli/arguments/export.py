from argparse import ArgumentParser
from pathlib import Path

from codegen.cli.arguments.common import add_allow_unfinished, values
from codegen.cli.arguments.meaning import add_meaning
from codegen.cli.arguments.source import add_source
from codegen.cli.arguments.tuning import add_tuning
from codegen.flight.adapters import Firmware
from codegen.options import Format, RLtoolsLayout

PURPOSE = "check a policy, and write it as a C and a C++ header"
EXAMPLE = "checkpoint.h5 --out firmware/src --name hover"


def add_arguments(command: ArgumentParser) -> None:
    add_source(command)
    add_tuning(command)
    command.add_argument(
        "--out", type=Path, default=Path("out"), metavar="DIR", help="the folder to write to (default: out)"
    )
    command.add_argument("--name", default="policy", help="file name and identifier prefix (default: policy)")
    command.add_argument(
        "--format",
        choices=values(Format),
        default="cpp",
        help="cpp (default): NAME.h and NAME.hpp; c: NAME.h; rltools: RLtools' checkpoint.h",
    )
    command.add_argument(
        "--firmware",
        choices=values(Firmware),
        help="also write the flight layer, NAME_flight.h, and this firmware's adapter",
    )
    command.add_argument("--split", action="store_true", help="put the code and the weights in NAME.c")
    command.add_argument(
        "--rltools-layout",
        choices=values(RLtoolsLayout),
        default="current",
        help="the RLtools release that checkpoint.h is for (default: current)",
    )
    command.add_argument("--force", action="store_true", help="replace files that codegen did not write")
    add_allow_unfinished(command, "--firmware or --format rltools")
    add_meaning(command, airframe="the aircraft that it was trained for")
