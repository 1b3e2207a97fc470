from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


@contextmanager
def progress(description: str) -> Iterator[Callable[[int], Callable[[], None]]]:
    """A bar on a terminal's stderr. It pulses until it is told the number of steps."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)

        def start(steps: int) -> Callable[[], None]:
            bar.update(task, total=steps)
            return lambda: bar.advance(task)

        yield start
