"""`--out` and `--ray`, which `classify` and `detect` share."""

import re
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ..common.text import printable
from ..jobs.job import Job
from ..jobs.rows import Format
from .files import Printer
from .terminal import complain

LOG_SECONDS = 60
OutOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", file_okay=False, help="Write a row for each file there. The same command resumes."),
]
FormatOption = Annotated[
    Format | None, typer.Option("--format", help="With --out. Default: parquet if DIR ends in .parquet, or else jsonl.")
]
RayOption = Annotated[
    str | None, typer.Option(metavar="CLUSTER", help="With --out: spread the files over Ray: local, auto or HOST:PORT.")
]


def check_out(out: Path | None, needing: dict[str, object], excluded: dict[str, object]) -> None:
    """Each mapping goes from an option's name to its value."""
    for name, value in (excluded if out else needing).items():
        if value:
            raise typer.BadParameter("it does not go with --out" if out else "it needs --out DIR", param_hint=name)
    if out and re.match(r"\w{2,}:/", out.as_posix()):
        raise typer.BadParameter("expected a folder, got a URL; mount the bucket", param_hint="--out")


def run_job(
    job: Job, paths: list[Path], out: Path, kind: Format | None, ray: str | None, cpus: float, gpus: float
) -> NoReturn:
    from ..jobs.cluster import Share
    from ..jobs.run import run

    kind = kind or ("parquet" if out.suffix.lower() == ".parquet" else "jsonl")
    printer = Printer(False, lambda _: ())
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so the rows in hand are stored
    try:
        rows, errors = run(job, paths, printer.files, out, kind, ray, Share(cpus, gpus), _progress)
    except (KeyboardInterrupt, SystemExit):
        complain("stopped; the same command resumes the job")
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
    printer.count_skipped()
    print(f"{printable(str(out))}: {rows:,} rows, {errors:,} of them errors", file=sys.stderr)
    raise typer.Exit(int(printer.failed or errors > 0))


def _progress(rows: Iterable[str], done: int, total: int) -> Iterator[str]:
    if sys.stderr.isatty():
        from ..common.progress import progress_bar

        with progress_bar() as bar:
            yield from bar.track(rows, total, done, description="")
        return
    due = time.monotonic() + LOG_SECONDS
    for count, row in enumerate(rows, done + 1):
        yield row
        if time.monotonic() > due:
            due = time.monotonic() + LOG_SECONDS
            print(f"{count:,} of {total:,} files", file=sys.stderr)
