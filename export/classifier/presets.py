"""A preset to a bundle with ONNX graphs."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ...models.detr.preset import DetrPreset
from ...models.presets import AnyPreset, Preset, weights_of
from ...models.weights.convert import as_model
from ...models.weights.load import open_preset
from ...models.weights.published import imagenet_1k_labels
from ..detection.detr import export_detr
from ..embedding import export_embedder
from ..presets import preset_passes, preset_weights, tuning_of
from .bundle import export_classifier
from .passes import Step, write_bundle
from .tuning import Tuning

log = logging.getLogger(__name__)


def preset_steps(preset: Preset, tuning: Tuning) -> list[Step]:
    return [
        Step(
            step.graph,
            as_model(weights).requires_grad_(False),
            step.confidence,
            tuning.ranges.get(step.graph),
            exit_rule=step.exit_rule,
        )
        for step, weights in preset_passes(preset, tuning)
    ]


def write_preset(preset: AnyPreset, folder: Path, targets: Sequence[str]) -> None:
    source = weights_of(preset)
    log.info("converting %s", source.repository)
    if isinstance(preset, DetrPreset):
        return export_detr(preset, folder, targets)
    assert isinstance(preset, Preset)  # no other kind has weights
    if preset.task == "embed":
        return export_embedder(as_model(preset_weights(preset)), preset.provenance, folder, targets)
    if preset.tuning is None:
        return export_classifier(open_preset(preset), folder, targets)
    steps = preset_steps(preset, tuning_of(preset))  # the tests hold these to the gate
    write_bundle(folder, steps, imagenet_1k_labels(), preset.provenance, targets)
