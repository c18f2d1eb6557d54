"""The errors of reading weights. They need no torch."""

from ...common.errors import DCFormerError


class BadCheckpoint(DCFormerError):
    code = "bad_checkpoint"


def in_short(error: BaseException) -> str:
    """A library's error, as part of one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]
