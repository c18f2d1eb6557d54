"""A run from start to end, for whichever task its preset has."""

import contextlib
import logging
import shlex
import shutil
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path

from ..models.presets import PRESETS
from ..runtime.tasks.classify import CLASSIFY
from ..runtime.tasks.detect import DETECT
from ..runtime.tasks.embed import EMBED
from .batches import seed_all
from .classification.frozen import fits_head, train_head
from .classification.task import ClassifierTraining
from .detection.task import DetectorTraining
from .distributed import Distributed, find_distributed, joined
from .errors import BadRun
from .files import RECORD
from .loop import Loop
from .run import CACHE, claimed
from .settings import Precision, RunSettings
from .task import TrainingTask

TRAINED = {CLASSIFY.name: ClassifierTraining, DETECT.name: DetectorTraining, EMBED.name: ClassifierTraining}


def train(given: RunSettings, folder: Path, resume: bool = False) -> list[str]:
    """The lines of the run's report; under `torchrun`, none but in the first process."""
    name = PRESETS[given.preset].task if given.preset in PRESETS else CLASSIFY.name  # such as timm/NAME
    with _held(given, folder, resume) as (settings, distributed):
        if fits_head(settings):
            lines = train_head(settings, folder, distributed)
        else:
            task = TRAINED[name](settings, folder, distributed)
            Loop(task, settings, folder, distributed).run()
            lines = task.finish() if distributed.first else []
    return lines and [*lines, "", "To make a bundle of it:", export_command(folder)]


@contextlib.contextmanager
def trained[Kind: TrainingTask](
    given: RunSettings, folder: Path, resume: bool, build: Callable[[RunSettings, Path, Distributed], Kind]
) -> Iterator[tuple[Kind, Distributed]]:
    """Run the loop to its end, and hold the folder while the caller writes the results."""
    with _held(given, folder, resume) as (settings, distributed):
        task = build(settings, folder, distributed)
        Loop(task, settings, folder, distributed).run()
        yield task, distributed


@contextlib.contextmanager
def _held(given: RunSettings, folder: Path, resume: bool) -> Iterator[tuple[RunSettings, Distributed]]:
    """Join the run's other processes, and hold its folder."""
    distributed = find_distributed(given.precision)
    if not distributed.first:
        logging.getLogger(__package__).setLevel(logging.ERROR)
    with joined(distributed), contextlib.ExitStack() as stack:
        settings = distributed.once(lambda: stack.enter_context(claimed(folder, given, resume, distributed.size)))
        if not (folder / RECORD).exists():
            raise BadRun(f"this machine does not see the run in {folder}; put --out on storage that all machines share")
        distributed = find_distributed(_precision(settings, distributed))
        seed_all(settings.seed)
        yield settings, distributed
        if distributed.first:
            shutil.rmtree(folder / CACHE, ignore_errors=True)


def _precision(settings: RunSettings, distributed: Distributed) -> Precision:
    """On a CPU, torch's bfloat16 gradient of a strided convolution over a 1×1 map is not finite."""
    tiny = settings.size is not None and settings.size < 8 * (settings.block or 8) and not settings.format1
    return (
        "float32" if settings.precision == "auto" and distributed.device.type == "cpu" and tiny else settings.precision
    )


def export_command(folder: Path) -> str:
    name = folder.resolve().name
    bundles = (Path("bundles", each) for each in chain([name], (f"{name}-{number}" for number in count(2))))
    run = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return shlex.join(["dcformer", "export", run, "--out", str(next(path for path in bundles if not path.exists()))])
