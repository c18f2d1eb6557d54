"""A preset's converted arrays, and the bundle that holds them alone. It needs no torch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..models.architecture import TimmShape
from ..models.detr.coco import CATEGORIES
from ..models.detr.convert import from_transformers
from ..models.detr.preset import DetrPreset
from ..models.presets import TUNING, AnyPreset, Preset, weights_of
from ..models.weights.arrays import NamedArrays, Weights, changed, converted, in_windows_of
from ..models.weights.published import imagenet_1k_labels, published_arrays, rgb_arrays
from ..runtime.bundle.early_exit import MIN_CORRECTED_SCORE
from ..runtime.bundle.manifest import GATED, NUMBA, NUMBA_AVX2, Outcome, Pass
from .bare import write_bare_classifier, write_bare_detr, write_bare_embedder
from .classifier.tuning import Tuning


def preset_weights(preset: Preset, rgb: NamedArrays | None = None) -> Weights:
    """`rgb` stands in for the published weights."""
    assert not isinstance(preset.shape, TimmShape)
    return converted(rgb or rgb_arrays(weights_of(preset), preset.architecture), preset.spec, preset.shape)


def preset_passes(preset: Preset, tuning: Tuning, rgb: NamedArrays | None = None) -> list[tuple[Pass, Weights]]:
    """The draft, if it has one, and then the full model."""
    full = preset_weights(preset, rgb)
    passes = [(Pass(graph="coefficients"), full)]
    if preset.draft:
        draft = in_windows_of(full, preset.draft.window)
        refitted = Weights(draft.architecture, draft.arrays | changed(draft.arrays, tuning.refit))
        passes.insert(0, (Pass(graph="draft", confidence=MIN_CORRECTED_SCORE, exit_rule=tuning.exit_rule), refitted))
    return passes


def tuning_of(preset: Preset | DetrPreset) -> Tuning:
    return Tuning.load(TUNING / preset.tuning, weights_of(preset)) if preset.tuning else Tuning({}, {})


def detr_arrays(preset: DetrPreset) -> NamedArrays:
    return from_transformers(published_arrays(preset.source), preset.spec, preset.shape, list(CATEGORIES))


def detr_ranges(preset: DetrPreset) -> Mapping[str, np.ndarray]:
    return tuning_of(preset).ranges["maps"]


def write_bare_preset(preset: AnyPreset, folder: Path) -> None:
    if isinstance(preset, DetrPreset):
        arrays, ranges = detr_arrays(preset), detr_ranges(preset)
        return write_bare_detr(folder, arrays, ranges, preset.spec, preset.buckets, CATEGORIES, preset.provenance)
    assert isinstance(preset, Preset)  # no other kind has weights
    if preset.task == "embed":  # the tests hold it to the gate
        gate: dict[str, Outcome] = {NUMBA: "passed", NUMBA_AVX2: "passed"}
        return write_bare_embedder(folder, preset_weights(preset), preset.provenance, gate)
    outcome = "passed" if preset.tuning else "unchecked"  # the tests hold tuned presets to the gate
    passes = preset_passes(preset, tuning_of(preset))
    write_bare_classifier(folder, passes, imagenet_1k_labels(), preset.provenance, dict.fromkeys(GATED, outcome))
