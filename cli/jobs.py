"""`--out` and `--ray`, which the commands of all tasks share."""

import re
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ..common.errors import BadOption
from ..common.text import printable
from ..jobs.job import Format, Job
from .files import Printer
from .terminal import complain

LOG_SECONDS = 60
OutOption = Annotated[
    Path | None,
    typer.Option(
        metavar="PATH", help="Write the answers to a .csv or .jsonl file, or to a folder. The same command resumes."
    ),
]
FormatOption = Annotated[
    Format | None, typer.Option("--format", help="With --out. Default: what PATH ends in, or else jsonl.")
]
RayOption = Annotated[
    str | None, typer.Option(metavar="CLUSTER", help="With --out: spread the files over Ray: local, auto or HOST:PORT.")
]


def check_out(out: Path | None, needing: dict[str, object], excluded: dict[str, object]) -> None:
    """Each mapping goes from an option's name to its value."""
    for name, value in (excluded if out else needing).items():
        if value:
            raise typer.BadParameter("it does not go with --out" if out else "it needs --out", param_hint=name)
    if out and re.match(r"\w{2,}:/", out.as_posix()):
        raise typer.BadParameter("expected a file or folder, got a URL; mount the bucket", param_hint="--out")


def run_job(
    job: Job, paths: list[Path], out: Path, kind: Format | None, ray: str | None, cpus: float, gpus: float
) -> NoReturn:
    from ..jobs.cluster import Share
    from ..jobs.output import Output
    from ..jobs.run import run

    try:
        output = Output.at(out, kind, job)
    except BadOption as error:
        raise typer.BadParameter(printable(str(error)), param_hint="--out") from None
    printer = Printer(False, lambda _: ())
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so the rows in hand are stored
    try:
        rows, errors = run(job, paths, printer.files, output, ray, Share(cpus, gpus), _progress)
    except (KeyboardInterrupt, SystemExit):
        complain("stopped; the same command resumes the job")
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
    printer.count_skipped()
    unit = "files" if output.format == "csv" else "rows"  # there, each label or object has a row
    print(f"{printable(str(out))}: {rows:,} {unit}, {errors:,} of them errors", file=sys.stderr)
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
