"""The commands and their options. Nothing here imports NumPy, so that help comes at once."""

import re
from argparse import ArgumentParser

from codegen.cli.arguments import bench, convert, evaluate, export, inspect, train, verify

_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf$)")  # argparse takes -1e-3 and -inf for options


def parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="codegen",
        description="Turn a learned control policy into one fast, verified, dependency-free C header.",
        epilog="example: codegen export checkpoint.h5",
    )
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in (export, verify, evaluate, inspect, bench, convert, train):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name,
            usage=f"codegen {name} FILE [options]",
            help=module.PURPOSE,
            description=f"{module.PURPOSE[0].upper()}{module.PURPOSE[1:]}.",
            epilog=f"example: codegen {name} {module.EXAMPLE}",
            allow_abbrev=False,
        )
        command._negative_number_matcher = _NEGATIVE_NUMBER
        module.add_arguments(command)
    return root
