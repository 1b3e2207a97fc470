"""The file to read, and what it may leave out."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from codegen.cli.arguments.common import values
from codegen.options import Gates


def add_source(command: ArgumentParser) -> None:
    command.add_argument("file", type=Path, metavar="FILE", help="an RLtools HDF5, tar or checkpoint.h file")
    unstored = command.add_argument_group("what RLtools does not store, needed only if no example tells")
    unstored.add_argument("--gru", choices=values(Gates), help="the GRU's tanh and sigmoid")
    unstored.add_argument("--agents", type=int, metavar="N", help="the number of agents")
    unstored.add_argument(
        "--td3-clamp", action=BooleanOptionalAction, help="whether TD3's clamp ends a tar's network"
    )
