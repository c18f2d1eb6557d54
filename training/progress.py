"""The bar on standard error. It shows only on a terminal, and leaves nothing behind."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .distributed import World


def progress_bar(world: World) -> Progress:
    console = Console(stderr=True)
    shown = world.first and console.is_terminal
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not shown)
