"""The `codegen` command."""

import gc
import os
import sys
from importlib import import_module

from codegen.cli.arguments import parser
from codegen.errors import CodegenError


def main() -> None:
    # Arguments come first, so that help and usage errors do not wait for NumPy.
    arguments = parser().parse_args()
    # A command is short: starting BLAS threads, or looking for garbage, would outlast its work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    try:
        import_module(f"codegen.cli.commands.{arguments.command}").run(arguments)
    except (CodegenError, OSError) as error:
        sys.exit(f"codegen: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()
