"""A bar on standard error for export's long loops. It shows only on a terminal, and leaves nothing behind."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import track


def tracked[T](items: Sequence[T], doing: str) -> Iterable[T]:
    console = Console(stderr=True)
    return track(items, doing, console=console, transient=True, disable=not console.is_terminal)
