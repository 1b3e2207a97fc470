from argparse import ArgumentParser

from codegen.cli.arguments.common import add_json
from codegen.cli.arguments.source import add_source

PURPOSE = "show the layers, the observation layout, flash and RAM"
EXAMPLE = "checkpoint.h5"


def add_arguments(command: ArgumentParser) -> None:
    add_source(command)
    add_json(command)
