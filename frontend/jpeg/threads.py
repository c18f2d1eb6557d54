"""One image's work, split over idle cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...common import forks

MAX_PARTS = 4  # a third of a read is serial, so more gain little


class _Helpers:
    def __init__(self) -> None:
        self.after_fork()
        forks.register(self)

    def after_fork(self) -> None:
        self.submit = ThreadPoolExecutor(MAX_PARTS - 1, "dcformer-read").submit  # its threads start on first use


_HELPERS = _Helpers()


def run_parts(work: Callable[..., Any], arguments: tuple[Any, ...], parts: int) -> None:
    """Call `work(*arguments, part, parts)` for each part. This thread does any that no helper has started."""
    futures = {part: _HELPERS.submit(work, *arguments, part, parts) for part in range(1, parts)}
    work(*arguments, 0, parts)
    for part, future in reversed(futures.items()):
        if future.cancel():
            work(*arguments, part, parts)
        else:
            future.result()
