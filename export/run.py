"""Whatever `dcformer export` is given, to a bundle."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from ..common.errors import BadOption
from ..common.files import atomic_folder
from ..common.host import core_count
from ..models.presets import Preset
from ..models.weights.checkpoints import Hints
from ..models.weights.load import Opened, open_preset, open_weights
from ..models.weights.trained import Trained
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
    torch.set_num_threads(core_count())
    with atomic_folder(out) as folder:
        weights = open_weights(name, hints or Hints())
        source = Path(name).expanduser()
        if (record := (source.parent if source.is_file() else source) / TRAINING_IMAGES).is_file():
            shutil.copyfile(record, folder / TRAINING_IMAGES)
        if images and isinstance(weights, Preset):
            weights = open_preset(weights)
        if isinstance(weights, Opened):
            export_classifier(weights, folder, targets, images)
        elif images:
            raise BadOption(f"--calibrate is for classifiers, and {name} is a detector")
        elif isinstance(weights, Trained):
            export_rcnn(weights, folder, targets)
        else:
            write_preset(weights, folder, targets)
