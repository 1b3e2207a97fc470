import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_LINE_SECONDS = 10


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


@contextmanager
def training_progress() -> Iterator[Callable[[int, dict[str, float], str], None]]:
    """Takes the run's length, a row of its metrics, and any news. Off a terminal it prints lines."""
    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)
        latest, printed = "no episode has ended yet", (0, 0.0)

        def show(total: int, row: dict[str, float], news: str) -> None:
            nonlocal latest, printed
            steps, seconds, latest = min(int(row["steps"]), total), row["seconds"], news or latest
            text = f"{latest}; {row['steps'] / max(seconds, 1e-3):,.0f} steps/s"
            bar.update(task, total=total, completed=steps, description=text)
            tenth = 10 * steps // total
            if bar.disable and (tenth > printed[0] or seconds > printed[1] + _LINE_SECONDS):
                printed = tenth, seconds
                print(f"step {steps:,} of {total:,}: {text}", file=sys.stderr)

        yield show
