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
from ..models.weights.load import is_ours, open_classifier
from ..models.weights.trained import Trained, trained_task
from ..runtime.bundle.folder import TRAINING_IMAGES
from .classifier.bundle import export_classifier
from .classifier.presets import write_preset
from .detection.rcnn import export_rcnn
from .targets import check_targets


def export(
    name: str, out: Path, targets: Sequence[str] = (), images: Sequence[Path] = (), hints: Hints | None = None
) -> None:
    """`name` is a preset, a run, a checkpoint or timm/NAME. A classifier is calibrated on `images`."""
    check_targets(targets)
    hints, source, preset = hints or Hints(), Path(name).expanduser(), PRESETS.get(name)
    task = (preset.task if preset else trained_task(source)) if is_ours(name, hints) else "classify"
    if images and task == "detect":
        raise BadOption(f"--calibrate is for classifiers, and {name} is a detector")
    torch.set_num_threads(core_count())
    with atomic_folder(out) as folder:
        if (record := (source.parent if source.is_file() else source) / TRAINING_IMAGES).is_file():
            shutil.copyfile(record, folder / TRAINING_IMAGES)
        if preset and not images:
            write_preset(preset, folder, targets)
        elif task == "detect":
            export_rcnn(Trained.load(source), folder, targets)
        else:
            export_classifier(open_classifier(name, hints), folder, targets, images)
