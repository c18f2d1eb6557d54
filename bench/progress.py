"""Shows what a long run of `bench` or `eval` is doing."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from ..common.progress import progress_bar
from ..common.text import printable

Show = Callable[[str, float], None]  # what is under way, and how much of it is done, from 0 to 1


@contextlib.contextmanager
def progress() -> Iterator[Show]:
    """A bar on a terminal, and a line for each step in a log. It has no thread, which would run during timings."""
    with progress_bar(threaded=False) as bar:
        task, last = bar.add_task("", total=100), ("", 0)

        def show(step: str, done: float) -> None:
            nonlocal last
            now = (printable(step), min(int(done * 100), 99))  # at 100 the clock would stop
            if now[0] != last[0] and bar.disable:
                print(now[0], file=sys.stderr)
            if now != last:
                bar.update(task, description=now[0], completed=now[1], refresh=True)
            last = now

        yield show
