"""Makes the tuning file that ships with a preset: python -m dcformer.export.tune PRESET IMAGE_OR_FOLDER..."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ..frontend.decoding import served
from ..frontend.sources import images_under
from ..models.detr.preset import DetrPreset
from ..models.presets import TUNING, Preset, find_preset, weights_of
from ..models.weights.convert import with_window
from ..models.weights.pretrained import pretrained
from .classifier.calibration import squares, with_ranges
from .classifier.exit_rule import fit_exit_rule, sample
from .classifier.presets import preset_steps
from .classifier.refit import STEPS, refit
from .classifier.tuning import Tuning
from .detection.detr import pretrained_detr
from .detection.levels import measure_maps
from .presets import tuning_of

EXIT_SAMPLES = 800  # from each folder


def _refit(preset: Preset, files: Sequence[Path], steps: int) -> dict[str, np.ndarray]:
    if preset.draft is None:
        return {}
    full = pretrained(preset)
    return refit(full, with_window(full, preset.draft.window), squares(files, full), steps)


def calibrated(preset: Preset, change: dict[str, np.ndarray], files: Sequence[Path]) -> Tuning:
    steps = preset_steps(preset, Tuning({}, change))
    return Tuning({step.graph: with_ranges(step, files).ranges or {} for step in steps}, change)


def with_exit_rule(preset: Preset, tuning: Tuning, folders: Sequence[Path]) -> Tuning:
    draft, full = preset_steps(preset, tuning)
    samples = sample(draft, full, [_files([folder]) for folder in folders], EXIT_SAMPLES)
    return replace(tuning, exit_rule=fit_exit_rule(samples))


def _files(paths: Sequence[Path]) -> list[Path]:
    return [file for path in paths for file in (images_under(path) if path.is_dir() else [path])]


def main(
    preset: str,
    images: Annotated[list[Path] | None, typer.Argument(help="Without any, the shipped refit and ranges stay.")] = None,
    exit_images: Annotated[
        list[Path] | None, typer.Option(help="A folder of other images, to fit when the draft's answer stands.")
    ] = None,
    steps: int = STEPS,
    out: Path | None = None,
) -> None:
    """Refit the preset's draft, if it has one, and measure its INT8 ranges. Never report accuracy on these images."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dcformer").setLevel(logging.INFO)
    chosen = find_preset(preset)
    if not isinstance(chosen, Preset | DetrPreset) or chosen.tuning is None:
        raise typer.BadParameter(f"{preset} has no tuning file")
    if not images and not exit_images:
        raise typer.BadParameter("expected images, --exit-images, or both")
    tuning, files = tuning_of(chosen), _files(images or [])
    if files and isinstance(chosen, DetrPreset):
        maps = measure_maps(pretrained_detr(chosen), (served(file, chosen.spec) for file in files))
        tuning = Tuning({"maps": maps}, {})
    elif files and isinstance(chosen, Preset):
        tuning = replace(calibrated(chosen, _refit(chosen, files, steps), files), exit_rule=tuning.exit_rule)
    if exit_images:
        if not isinstance(chosen, Preset) or not chosen.draft:
            raise typer.BadParameter(f"{preset} has no draft", param_hint="--exit-images")
        tuning = with_exit_rule(chosen, tuning, exit_images)
    tuning.save(out or TUNING / chosen.tuning, weights_of(chosen))


if __name__ == "__main__":
    typer.run(main)
