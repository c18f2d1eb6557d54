"""Makes the tuning file that ships with a preset: python -m dcformer.export.tune PRESET IMAGE_OR_FOLDER..."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from ..frontend.decoding import served
from ..frontend.sources import images_under
from ..models.detr.preset import DetrPreset
from ..models.presets import TUNING, Preset, find_preset, weights_of
from ..models.weights.convert import with_window
from ..models.weights.pretrained import pretrained
from .classifier.calibration import squares, with_ranges
from .classifier.presets import preset_steps
from .classifier.refit import STEPS, refit
from .classifier.tuning import Tuning
from .detection.detr import pretrained_detr
from .detection.levels import measure_maps


def _refit(preset: Preset, files: Sequence[Path], steps: int) -> dict[str, np.ndarray]:
    if preset.draft is None:
        return {}
    full = pretrained(preset)
    return refit(full, with_window(full, preset.draft.window), squares(files, full), steps)


def calibrated(preset: Preset, change: dict[str, np.ndarray], files: Sequence[Path]) -> Tuning:
    steps = preset_steps(preset, Tuning({}, change))
    return Tuning({step.graph: with_ranges(step, files).ranges or {} for step in steps}, change)


def main(preset: str, images: list[Path], steps: int = STEPS, out: Path | None = None) -> None:
    """Refit the preset's draft, if it has one, and measure its INT8 ranges. Never report accuracy on these images."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dcformer").setLevel(logging.INFO)
    chosen = find_preset(preset)
    if not isinstance(chosen, Preset | DetrPreset) or chosen.tuning is None:
        raise typer.BadParameter(f"{preset} has no tuning file")
    files = [file for path in images for file in (images_under(path) if path.is_dir() else [path])]
    if isinstance(chosen, DetrPreset):
        maps = measure_maps(pretrained_detr(chosen), (served(file, chosen.spec) for file in files))
        tuning = Tuning({"maps": maps}, {})
    else:
        tuning = calibrated(chosen, _refit(chosen, files, steps), files)
    tuning.save(out or TUNING / chosen.tuning, weights_of(chosen))


if __name__ == "__main__":
    typer.run(main)
