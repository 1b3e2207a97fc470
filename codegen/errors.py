from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy


class CodegenError(Exception):
    """A refusal. The message names the cause and, where there is one, the remedy.

    Keywords stand in backticks, as `force=True` or `gru='fast'`. The command shows them as options.
    """


@contextmanager
def at(place: object) -> Iterator[None]:
    """Says where a refusal happened: in which file, or in which part of it."""
    try:
        yield
    except CodegenError as error:
        located = copy(error)
        located.args = (f"{place}: {error}",)
        raise located from None


def quoted(text: str) -> str:
    """Text from a file, made short and safe for a terminal."""
    return repr(text if len(text) <= 80 else text[:80] + "...")


def shown(text: str) -> str:
    """The same without quotes, for a row of a report."""
    return repr(text if len(text) <= 200 else text[:200] + "...")[1:-1]
