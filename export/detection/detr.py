"""DETR to a bundle."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.numpy
from safetensors.torch import load_file

from ...models.detr.coco import CATEGORIES
from ...models.detr.convert import from_transformers
from ...models.detr.model import Detr
from ...models.detr.preset import DetrPreset
from ...models.presets import TUNING
from ...models.weights.pretrained import download
from ...runtime.bundle.manifest import Network
from ..classifier.network import FILE
from ..classifier.tuning import Tuning
from ..int8 import Ranges
from ..writer import BundleFolder
from .graphs import Grid, detector_graph, examples, keep_buckets
from .levels import levels

log = logging.getLogger(__name__)
OUTPUTS = ("scores", "boxes")
CHECKED_SIDE = 144  # blocks; padding changes no answer, so small pictures stand for every bucket


def pretrained_detr(preset: DetrPreset) -> Detr:
    return from_transformers(load_file(download(preset.source)), preset.spec, preset.shape, list(CATEGORIES))


def write_detr(
    folder: BundleFolder,
    model: Detr,
    ranges: Ranges,
    buckets: Sequence[Grid],
    categories: Mapping[int, str],
    weights: str,
) -> None:
    log.info("exporting the graph")
    versions = {"float32": detector_graph(model, model.spec, OUTPUTS)}
    log.info("checking the graph against torch")
    side = min(CHECKED_SIDE, *map(min, buckets))
    names = keep_buckets(folder, versions, model.spec, buckets, examples(model, model.spec, OUTPUTS, (side, side)))
    network = Network(architecture="detr", file=FILE)
    tensors = {name: tensor.contiguous().numpy() for name, tensor in model.state_dict().items()}
    (folder.path / network.file).write_bytes(safetensors.numpy.save(tensors | levels(model, ranges)))
    labels, indices = tuple(categories.values()), tuple(categories)
    folder.finish(task="detect", weights=weights, buckets=names, network=network, labels=labels, indices=indices)


def export_detr(preset: DetrPreset, folder: Path, targets: Sequence[str] = ()) -> None:
    model, ranges = pretrained_detr(preset), Tuning.load(TUNING / preset.tuning, preset.source).ranges["maps"]
    write_detr(BundleFolder(folder, targets), model, ranges, preset.buckets, CATEGORIES, preset.provenance)
