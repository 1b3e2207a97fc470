import subprocess
import sys

from typer.main import get_command

from codegen.cli import application, run


def codegen_command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "codegen", *map(str, arguments)], capture_output=True, text=True, **options
    )


def in_this_process(*arguments):
    """Far quicker. A refusal is a SystemExit that holds its message."""
    run(list(map(str, arguments)))


def parsed(words):
    """A command's options, without running it."""
    name, *options = words
    return get_command(application(words)).commands[name].make_context(name, options).params
