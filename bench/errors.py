"""Errors of `bench` and `eval`."""

from ..common.errors import DCFormerError


class BadBenchData(DCFormerError):
    code = "bad_data"


class BenchFailed(DCFormerError):
    code = "bench_failed"


def in_short(error: Exception) -> str:
    """A library's error on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
