"""Runs a job over many files, here or on Ray, from wherever its last run stopped."""

import contextlib
import os
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from pathlib import Path

from ..common.text import real_path, stored_path
from ..hub.store import resolve
from ..runtime.tasks.table import check_task
from .cluster import Share, connected
from .job import Job
from .output import Output
from .parts import open_parts, stamp_of

Progress = Callable[[Iterable[str], int, int], Iterable[str]]  # wraps the rows, given how many are done and to do


def run(
    job: Job,
    given: Sequence[Path],
    search: Callable[[Sequence[Path]], Iterable[Path]],
    out: Output,
    cluster: str | None,
    share: Share,
    progress: Progress,
) -> tuple[int, int]:
    """For how many files `out` has a row at the end, and how many of those are errors. `search` gives the files."""
    out.check_unchanged()
    bundle = resolve(job.model)
    check_task(bundle.name, bundle.manifest.task, job.task)
    with open_parts(out, job, bundle) as parts:
        # Absolute, so that a file has one name however it is reached, and in every worker.
        paths = {stored_path(path): path for path in map(os.path.abspath, search(given))}
        stamps = {name: stamp_of(path) for name, path in paths.items()}  # before reading, so no change is missed
        done = parts.prune(stamps, (lambda _: True) if out.is_new else _is_gone(given, paths))
        left = [path for name, path in paths.items() if name not in done]
        if out.is_new:  # now, or after a kill it would seem to have been removed
            out.write(lambda: (), job.task)
        try:
            if left:
                with contextlib.closing(_on_ray(job, left, cluster, share) if cluster else _here(job, left)) as rows:
                    parts.extend(progress(rows, len(paths) - len(left), len(paths)), stamps)
        finally:
            if out.is_file:
                out.write(parts.sorted_lines, job.task)
        return parts.rows, parts.errors


def _is_gone(given: Sequence[Path], found: Collection[str]) -> Callable[[str], bool]:
    """Whether to drop the row of a file that this run did not find. A folder with no images may be unmounted."""
    parents = {name.rpartition(os.sep)[0] + os.sep for name in found}
    folders = (stored_path(path).rstrip(os.sep) + os.sep for path in map(os.path.abspath, filter(os.path.isdir, given)))
    searched = tuple(folder for folder in folders if any(parent.startswith(folder) for parent in parents))
    return lambda name: (name + os.sep).startswith(searched) and stamp_of(real_path(name)) == ""


def _here(job: Job, paths: Sequence[str]) -> Generator[str, None, None]:
    with job.load() as model:
        yield from job.rows(model, paths)


def _on_ray(job: Job, paths: Sequence[str], cluster: str, share: Share) -> Generator[str, None, None]:
    with connected(cluster, quiet=True):
        from .ray_data import rows

        yield from rows(job, paths, share)
