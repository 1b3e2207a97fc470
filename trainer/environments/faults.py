"""An exception from the user's environment or reward, as one line that names their file."""

import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import walk_tb

from codegen.errors import CodegenError
from trainer.environments.recipe import BUILT_IN, Recipe

_NEVER_THEIRS = {"codegen", "trainer", "numpy", "h5py", "jinja2", "rich", *sys.stdlib_module_names}


@contextmanager
def naming_faults(source: str | Callable[..., object]) -> Iterator[None]:
    """With a built-in environment, an exception is a fault of ours, and keeps its traceback."""
    name = Recipe(source).name
    try:
        yield
    except CodegenError, MemoryError:
        raise
    except Exception as error:
        place = _their_line(error)
        if name in BUILT_IN or (place is None and isinstance(error, OSError)):
            raise
        text = " ".join(str(error.msg if isinstance(error, SyntaxError) else error).split())
        fault = f"{type(error).__name__}: {text}".removesuffix(": ")
        if place is None:
            raise CodegenError(f"{name} does not work as an environment must: {fault}") from error
        raise CodegenError(f"{place}: {name} raised {fault}") from error


def _their_line(error: Exception) -> str | None:
    """The innermost line of the user's own files or, if there is none, of a package that they installed."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NEVER_THEIRS
    ]
    installed = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
    own = [place for place in places if not place.startswith(installed)]
    return (own or places)[-1] if places else None
