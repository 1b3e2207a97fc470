import subprocess
import sys

from codegen.cli import run
from codegen.cli.arguments import parser


def codegen_command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "codegen", *map(str, arguments)], capture_output=True, text=True, **options
    )


def in_this_process(*arguments):
    """Far quicker. A refusal is a SystemExit that holds its message."""
    run(parser().parse_args(list(map(str, arguments))))
