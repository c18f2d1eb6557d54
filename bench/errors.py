"""Errors of `bench` and `eval`."""

from ..common.errors import DCFormerError


class BadBenchData(DCFormerError):
    code = "bad_data"


class BenchFailed(DCFormerError):
    code = "bench_failed"
