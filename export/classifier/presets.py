"""A preset to a bundle."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ...models.detr.preset import DetrPreset
from ...models.presets import TUNING, AnyPreset, Preset, weights_of
from ...models.weights.convert import with_window
from ...models.weights.load import open_preset
from ...models.weights.pretrained import imagenet_labels, pretrained
from ..detection.detr import export_detr
from .bundle import export_classifier
from .passes import Step, write_bundle
from .refit import refitted
from .tuning import Tuning

log = logging.getLogger(__name__)


def preset_steps(preset: Preset, tuning: Tuning) -> list[Step]:
    model = pretrained(preset)
    steps = [Step("coefficients", model, ranges=tuning.ranges.get("coefficients"))]
    if preset.draft:
        draft = refitted(with_window(model, preset.draft.window), tuning.refit)
        steps.insert(0, Step("draft", draft, preset.draft.confidence, tuning.ranges.get("draft")))
    return steps


def write_preset(preset: AnyPreset, folder: Path, targets: Sequence[str]) -> None:
    source = weights_of(preset)
    log.info("converting %s", source.repository)
    if isinstance(preset, DetrPreset):
        return export_detr(preset, folder, targets)
    assert isinstance(preset, Preset)  # no other kind has weights
    if preset.tuning is None:
        return export_classifier(open_preset(preset), folder, targets)
    steps = preset_steps(preset, Tuning.load(TUNING / preset.tuning, source))  # the tests hold these to the gate
    write_bundle(folder, steps, imagenet_labels(), preset.provenance, targets)
