from argparse import ArgumentParser

from codegen.cli.arguments.common import add_json
from codegen.cli.arguments.source import add_source
from codegen.cli.arguments.tuning import add_tuning

PURPOSE = "show the cycles, time, flash, RAM and stack of a step"
EXAMPLE = "checkpoint.h5"


def add_arguments(command: ArgumentParser) -> None:
    add_source(command)
    add_tuning(command)
    add_json(command)
