import multiprocessing
import os
import subprocess
import sys
import warnings
from tempfile import TemporaryFile

from typer.main import get_command

from codegen.cli import application, main, run


def codegen_command(*arguments, cwd=None, prepare=lambda: None, **options):
    """The command in a process of its own.

    Imports are most of a small command's time, so it is a fork of this one unless `options` need a fresh
    Python. `prepare` runs first in the new process.
    """
    words = [sys.executable, "-m", "codegen", *map(str, arguments)]
    if options or sys.platform != "linux":
        options.setdefault("preexec_fn", prepare)
        return subprocess.run(words, capture_output=True, text=True, cwd=cwd, **options)
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        process = multiprocessing.get_context("fork").Process(
            target=_main, args=(words[2:], cwd, prepare, out, errors)
        )
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pytest has threads
            process.start()
        process.join()
        out.seek(0), errors.seek(0)
        return subprocess.CompletedProcess(words, process.exitcode, out.read(), errors.read())


def _main(words, folder, prepare, out, errors):
    prepare()
    os.chdir(folder or ".")
    os.dup2(out.fileno(), 1), os.dup2(errors.fileno(), 2)
    sys.argv, sys.stdout, sys.stderr = words, *(os.fdopen(number, "w", closefd=False) for number in (1, 2))
    # Or pytest would record them, where a user sees them.
    warnings.showwarning = lambda *warning: sys.stderr.write(warnings.formatwarning(*warning[:4]))
    main()


def setting(**variables):
    """A `prepare` that changes the environment."""
    return lambda: os.environ.update(variables)


def in_this_process(*arguments):
    """Far quicker. A refusal is a SystemExit that holds its message."""
    run(list(map(str, arguments)))


def parsed(words):
    """A command's options, without running it."""
    name, *options = words
    return get_command(application(words)).commands[name].make_context(name, options).params
