from argparse import ArgumentParser
from pathlib import Path

from codegen.cli.arguments.common import add_json
from codegen.cli.arguments.source import add_source
from codegen.cli.arguments.tuning import add_tuning

PURPOSE = "compile the exported code, run it, and compare its actions"
EXAMPLE = "checkpoint.h5 --target host"


def add_arguments(command: ArgumentParser) -> None:
    add_source(command)
    add_tuning(command)
    command.add_argument(
        "--log", type=Path, metavar="CSV", help="also replay a flight's observations, and compare its actions"
    )
    add_json(command)
