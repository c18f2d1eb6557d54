"""A run from start to end, for whichever task its preset has."""

import contextlib
import logging
import shlex
import shutil
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path

from ..models.presets import PRESETS
from ..models.rcnn.presets import RcnnPreset
from .batches import seed_all
from .distributed import World, find_world, joined
from .errors import BadRun
from .files import RECORD
from .loop import Loop
from .run import CACHE, claimed
from .settings import Precision, Settings
from .task import Task


def open_task(settings: Settings, folder: Path, world: World) -> Task:
    if isinstance(PRESETS.get(settings.preset), RcnnPreset):
        from .detection.task import Detection

        return Detection(settings, folder, world)
    from .classification.task import Classification

    return Classification(settings, folder, world)


def train(given: Settings, folder: Path, resume: bool = False) -> list[str]:
    """The lines of the run's report; under `torchrun`, none but in the first process."""
    with trained(given, folder, resume, open_task) as (task, world):
        return [*task.finish(), "", "To make a bundle of it:", export_command(folder)] if world.first else []


@contextlib.contextmanager
def trained[Kind: Task](
    given: Settings, folder: Path, resume: bool, build: Callable[[Settings, Path, World], Kind]
) -> Iterator[tuple[Kind, World]]:
    """Run the loop to its end, and hold the folder while the caller writes the results."""
    world = find_world(given.precision)
    if not world.first:
        logging.getLogger(__package__).setLevel(logging.ERROR)
    with joined(world), contextlib.ExitStack() as stack:
        settings = world.once(lambda: stack.enter_context(claimed(folder, given, resume, world.size)))
        if not (folder / RECORD).exists():
            raise BadRun(f"this machine does not see the run in {folder}; put --out on storage that all machines share")
        world = find_world(_precision(settings, world))
        seed_all(settings.seed)
        task = build(settings, folder, world)
        Loop(task, settings, folder, world).run()
        yield task, world
        if world.first:
            shutil.rmtree(folder / CACHE, ignore_errors=True)


def _precision(settings: Settings, world: World) -> Precision:
    """On a CPU, torch's bfloat16 gradient of a strided convolution over a 1×1 map is not finite."""
    tiny = settings.size is not None and settings.size < 8 * (settings.block or 8) and not settings.format1
    return "float32" if settings.precision == "auto" and world.device.type == "cpu" and tiny else settings.precision


def export_command(folder: Path) -> str:
    name = folder.resolve().name
    bundles = (Path("bundles", each) for each in chain([name], (f"{name}-{number}" for number in count(2))))
    run = f"./{folder}" if str(folder).startswith("-") else str(folder)
    return shlex.join(["dcformer", "export", run, "--out", str(next(path for path in bundles if not path.exists()))])
