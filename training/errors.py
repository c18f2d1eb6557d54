"""Errors about a training run."""

from ..common.errors import DCFormerError


class BadData(DCFormerError):
    code = "bad_data"


class BadRun(DCFormerError):
    """The run's folder, or an option, does not allow what was asked."""

    code = "bad_run"


class Diverged(DCFormerError):
    code = "diverged"
