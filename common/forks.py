"""A forked child has none of its parent's threads, and has its locks as they were at that moment."""

import os
import weakref
from typing import Protocol


class HasThreads(Protocol):
    def after_fork(self) -> None:
        """Called in the child, before anything else runs there."""


_REGISTERED: weakref.WeakSet[HasThreads] = weakref.WeakSet()
register = _REGISTERED.add


def _in_child() -> None:
    for each in list(_REGISTERED):
        each.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
