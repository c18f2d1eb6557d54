"""The progress bar on standard error. It shows only on a terminal, and leaves nothing behind."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


def progress_bar(shown: bool = True, *, threaded: bool = True) -> Progress:
    """Without its thread, which would disturb a benchmark, the bar is drawn only by an update with `refresh=True`."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    disable = not (shown and console.is_terminal)
    return Progress(*columns, console=console, auto_refresh=threaded, transient=True, disable=disable)


def tracked[T](items: Sequence[T], doing: str) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(items, description=doing)
