"""The `codegen` command. Each command imports what it needs when it runs, so that help is instant."""

import os
import sys

import typer

from codegen.cli import commands
from codegen.errors import CodegenError

app = typer.Typer(
    help="Turn a learned control policy into one fast, verified, dependency-free C header.",
    epilog="Example: codegen export checkpoint.h5",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (commands.export, commands.verify, commands.inspect, commands.bench, commands.convert):
    app.command()(command)


def main() -> None:
    # Starting BLAS threads takes longer than all of a small policy's products.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except CodegenError as error:
        print(f"codegen: {error}", file=sys.stderr)
        sys.exit(1)
