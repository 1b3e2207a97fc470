import subprocess
import sys


def codegen_command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "codegen", *map(str, arguments)], capture_output=True, text=True, **options
    )
