"""The `codegen` command."""

import gc
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

from typer import Exit, Option, Typer, TyperException

from codegen.cli.parsing import Command, Group, as_flags, spread
from codegen.errors import CodegenError
from codegen.release import RELEASE

COMMANDS = ("export", "verify", "evaluate", "inspect", "bench", "convert", "identify", "train")

# What a shell reports for a program that SIGPIPE ended.
_PIPE_CLOSED = 141


def main() -> None:
    # A command is short: starting BLAS threads, or looking for garbage, would outlast its work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    if isinstance(sys.stdout, TextIOWrapper):  # a path may have letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()
        _drop_unwritable_output()


def run(words: list[str]) -> None:
    try:
        if status := application(words)(words, "codegen", standalone_mode=False):
            sys.exit(status)
        print(end="", flush=True)
    except TyperException as error:
        print(f"codegen: {error.format_message()}", file=sys.stderr)
        sys.exit(error.exit_code)
    except (BrokenPipeError, SystemExit) as error:
        # typer and rich turn a closed pipe into status 1.
        if not any(isinstance(cause, BrokenPipeError) for cause in (error, error.__context__)):
            raise
        sys.exit(0 if {"-h", "--help"} & set(words) else _PIPE_CLOSED)
    except (CodegenError, OSError) as error:
        sys.exit(f"codegen: {as_flags(str(error))}")
    except MemoryError:
        sys.exit("codegen: out of memory; use a smaller network, or fewer environments or episodes")


def application(words: list[str]) -> Typer:
    """Holds only the command that `words` name, if they do, so that none waits for another's imports."""
    app = Typer(
        cls=Group,
        callback=_root,
        epilog="Example: codegen export checkpoint.h5",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [name for name in COMMANDS if name in words[:1]] or COMMANDS:
        module = import_module(f"codegen.cli.commands.{name}")
        app.command(name, cls=Command, epilog=f"Example: codegen {name} {module.EXAMPLE}")(spread(module.run))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"policy-codegen {RELEASE}")
        raise Exit


def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the release.")] = False,
) -> None:
    """Turn a learned control policy into one fast, verified, dependency-free C header."""


def _drop_unwritable_output() -> None:
    """Or Python would try it again as it exits, and complain."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
