"""DETR to a bundle."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...models.detr.coco import CATEGORIES
from ...models.detr.model import Detr
from ...models.detr.preset import DetrPreset
from ...models.weights.arrays import arrays_of
from ...models.weights.convert import tensors_of
from ..int8 import Ranges
from ..presets import detr_arrays, detr_ranges
from ..writer import BundleFolder
from .graphs import Grid, detector_graph, examples, keep_buckets
from .network import write_detr_network

log = logging.getLogger(__name__)
OUTPUTS = ("scores", "boxes")
CHECKED_SIDE = 144  # blocks; padding changes no answer, so small pictures stand for every bucket


def pretrained_detr(preset: DetrPreset) -> Detr:
    model = Detr(preset.spec, preset.shape, len(CATEGORIES))
    model.load_state_dict(tensors_of(detr_arrays(preset)))
    return model.eval().requires_grad_(False)


def write_detr(
    folder: BundleFolder,
    model: Detr,
    ranges: Ranges | None,
    buckets: Sequence[Grid],
    categories: Mapping[int, str],
    weights: str,
) -> None:
    """Without `ranges` it holds no tensors for our own kernels, which have only INT8."""
    log.info("exporting the graph")
    versions = {"float32": detector_graph(model, model.spec, OUTPUTS)}
    log.info("checking the graph against torch")
    side = min(CHECKED_SIDE, *map(min, buckets))
    names = keep_buckets(folder, versions, model.spec, buckets, examples(model, model.spec, OUTPUTS, (side, side)))
    network = write_detr_network(arrays_of(model.state_dict()), ranges, folder.path) if ranges else None
    labels, indices = tuple(categories.values()), tuple(categories)
    folder.finish(task="detect", weights=weights, buckets=names, network=network, labels=labels, indices=indices)


def export_detr(preset: DetrPreset, folder: Path, targets: Sequence[str] = ()) -> None:
    model, ranges = pretrained_detr(preset), detr_ranges(preset)
    write_detr(BundleFolder(folder, targets), model, ranges, preset.buckets, CATEGORIES, preset.provenance)
