"""A job's files, spread over a cluster with Ray Data."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa
import ray.data
from ray.exceptions import RayError

from ..common.errors import DCFormerError, UnreadableFile
from ..runtime.model import Model
from ..runtime.tasks.table import TASKS
from .cluster import CannotScale, Share, portable
from .job import Job

BLOCK_FILES = 256  # to classify: a few seconds of one core
RETRIES = 5  # of a block whose worker died; a file that kills every worker must not hold the job for ever


class Worker:
    def __init__(self, job: Job, share: Share) -> None:
        self._job = replace(job, backend=share.confine(job.backend))
        self._model: Model | None = None

    def __call__(self, block: pa.Table) -> pa.Table:
        """An error that ends the job goes back as a row with no path: Ray would bury its one line in tracebacks."""
        try:
            self._model = self._model or self._job.load()
            rows = list(self._job.rows(self._model, map(os.fsdecode, block["path"].to_pylist())))
        except DCFormerError as error:
            return pa.table({"path": [b""], "text": [str(error)]})
        return pa.table({"path": block["path"], "text": rows})


def rows(job: Job, paths: Sequence[str], share: Share) -> Iterator[str]:
    """One for each path, in any order. Ray runs a dead worker's blocks again, and hands each over once."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # nothing else bounds the retries
    workers = share.fitting()
    size = max(1, min(BLOCK_FILES // TASKS[job.task].cost, len(paths) // (4 * workers)))
    names = (list(map(os.fsencode, paths[start : start + size])) for start in range(0, len(paths), size))
    answered = ray.data.from_blocks([pa.table({"path": block}) for block in names]).map_batches(
        Worker,
        batch_size=size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(workers, len(paths))),
        fn_constructor_args=(replace(job, model=job.model and portable(job.model)), share),
        num_cpus=share.cpus,
        num_gpus=share.gpus,
        max_task_retries=RETRIES,
    )
    try:
        for block in answered.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from (checked(**one) for one in cast(pa.Table, block).to_pylist())
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise CannotScale(f"the job failed on Ray ({cause}); run the same command again to resume it") from None


def checked(path: bytes, text: str) -> str:
    """A node that lacks a mount must not turn good files into error rows."""
    if not path:
        raise CannotScale(text)
    if f'"code": "{UnreadableFile.code}"' in text and os.access(path, os.R_OK):
        raise CannotScale(f"a worker cannot read {os.fsdecode(path)!r}; mount it at that path on every node")
    return text
