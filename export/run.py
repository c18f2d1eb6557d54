"""Whatever `dcformer export` is given, to a bundle."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from ..common.errors import BadOption
from ..common.files import atomic_folder
from ..common.host import core_count
from ..models.presets import PRESETS
from ..models.weights.checkpoints import Hints
from ..models.weights.load import Opened, is_ours, open_classifier, open_repository
from ..models.weights.repository import Repository
from ..models.weights.trained import Trained, trained_task
from ..runtime.bundle.folder import TRAINING_IMAGES
from .classifier.bundle import export_classifier
from .classifier.presets import write_preset
from .detection.rcnn import export_rcnn
from .embedding import export_embedder
from .targets import check_targets


def export(
    name: str,
    out: Path,
    targets: Sequence[str] = (),
    images: Sequence[Path] = (),
    hints: Hints | None = None,
    task: str | None = None,
) -> None:
    """`name` is a preset, a run, a checkpoint, timm/NAME or hf:OWNER/NAME. It is calibrated on `images`.

    `task` is "embed" for a classifier without its head. By default it is the model's own.
    """
    check_targets(targets)
    hints, source, preset = hints or Hints(), Path(name).expanduser(), PRESETS.get(name)
    ours = is_ours(name, hints)
    if not ours and (repository := Repository.find(name)):
        return export_repository(repository, out, targets, images, hints, task)
    own = (preset.task if preset else trained_task(source)) if ours else "classify"
    task = _chosen_task(name, own, task, hints)
    if images and task == "detect":
        raise BadOption(f"--calibrate is for classifiers and transformers' DETRs, and {name} is a detector of ours")
    torch.set_num_threads(core_count())
    with atomic_folder(out) as folder:
        if (record := (source.parent if source.is_file() else source) / TRAINING_IMAGES).is_file():
            shutil.copyfile(record, folder / TRAINING_IMAGES)
        if preset and not images and task == own:
            write_preset(preset, folder, targets)
        elif task == "detect":
            export_rcnn(Trained.load(source), folder, targets)
        else:
            _export_opened(open_classifier(name, hints, task), task, folder, targets, images)


def export_repository(
    repository: Repository,
    out: Path,
    targets: Sequence[str] = (),
    images: Sequence[Path] = (),
    hints: Hints | None = None,
    task: str | None = None,
) -> None:
    hints = hints or Hints()
    task = _chosen_task(repository.origin, repository.task, task, hints)
    torch.set_num_threads(core_count())
    with atomic_folder(out) as folder:
        if task != "detect":
            return _export_opened(open_repository(repository, hints, task), task, folder, targets, images)
        if hints != Hints():
            raise BadOption(f"{repository.origin} brings its own labels and input; those options are for classifiers")
        from .detection.imported import export_imported_detr  # transformers' import takes seconds

        export_imported_detr(repository, folder, targets, images)


def _chosen_task(name: str, own: str | None, asked: str | None, hints: Hints) -> str:
    task = asked or own or "classify"
    if task != own and (own, task) != ("classify", "embed"):
        raise BadOption(f"{name} is for the task {own}, and cannot {task}; leave --task out")
    if task == "embed" and (hints.labels or hints.multi_label):
        raise BadOption("an embedding has no classes, so leave out --labels and --multi-label")
    return task


def _export_opened(opened: Opened, task: str, folder: Path, targets: Sequence[str], images: Sequence[Path]) -> None:
    if task == "classify":
        return export_classifier(opened, folder, targets, images)
    original = opened.original.on_picture if opened.original else None
    export_embedder(opened.model, opened.provenance, folder, targets, images, original)
