"""The `codegen` command."""

import gc
import os
import sys
from argparse import Namespace
from importlib import import_module
from io import TextIOWrapper

from codegen.cli.arguments import parser
from codegen.errors import CodegenError


def main() -> None:
    # Arguments come first, so that help and usage errors do not wait for NumPy.
    arguments = parser().parse_args()
    # A command is short: starting BLAS threads, or looking for garbage, would outlast its work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    if isinstance(sys.stdout, TextIOWrapper):  # a path may have letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run(arguments)
    finally:
        gc.freeze()


def run(arguments: Namespace) -> None:
    try:
        import_module(f"codegen.cli.commands.{arguments.command}").run(arguments)
    except (CodegenError, OSError) as error:
        sys.exit(f"codegen: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
