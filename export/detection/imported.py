"""A DETR of transformers' to a bundle, checked against transformers' own network behind its own processor."""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...common.errors import ExportFailed
from ...common.host import core_count
from ...common.progress import tracked
from ...frontend.decoding import decode, served
from ...frontend.spec import InputSpec
from ...models.detr.imported import ImportedDetr
from ...models.detr.model import Detr
from ...models.transform import BlockTransform
from ...models.weights.convert import tensors_of
from ...models.weights.from_transformers import load_network, load_processor
from ...models.weights.repository import Repository
from ...runtime.backend import Arrays
from ...runtime.backends.table import try_backends
from ...runtime.bundle.folder import Bundle
from ...runtime.bundle.parity import TOLERANCE, relative_error
from ...runtime.tasks import detect
from ..bare import write_bare_detr
from ..classifier.calibration import usable_images
from ..int8 import Ranges
from ..samples import dead_leaves
from ..writer import BundleFolder
from .agreement import FOUND, Objects, same_objects
from .detr import OUTPUTS, write_detr
from .levels import measure_maps

log = logging.getLogger(__name__)
MIN_IMAGES, MAX_FITTED, MAX_HELD = 16, 24, 64  # an image takes seconds in float32
MIN_SAME = 0.9  # of the sure objects, as the default detector's INT8 is held to
Run = Callable[[Path], Arrays]  # from a file to `OUTPUTS`


class OriginalDetr:
    def __init__(self, repository: Repository) -> None:
        self._network, self._processor = load_network(repository), load_processor(repository)

    def on_picture(self, picture: Image.Image, **options: Any) -> Arrays:
        """Alone in its batch, and so with no padding."""
        outputs = self._network(**self._processor(picture, return_tensors="pt", do_pad=False, **options))
        centre, reach = outputs.pred_boxes[..., :2], outputs.pred_boxes[..., 2:] / 2
        return _named(outputs.logits.softmax(-1)[..., :-1], torch.cat([centre - reach, centre + reach], -1))


def _named(*outputs: Tensor) -> Arrays:
    return {name: batch[0].numpy() for name, batch in zip(OUTPUTS, outputs, strict=True)}


def _in_float32(model: Detr, coefficients: Tensor) -> Arrays:
    return _named(*model(coefficients, torch.tensor([coefficients.shape[1:3]])))


def export_imported_detr(
    repository: Repository, folder: Path, targets: Sequence[str] = (), files: Sequence[Path] = ()
) -> None:
    """With `files` to calibrate on, our own kernels run it in INT8."""
    detr, provenance = ImportedDetr.of(repository), f"converted from {repository.origin}"
    model = Detr(detr.spec, detr.shape, len(detr.categories)).eval().requires_grad_(False)
    try:
        model.load_state_dict(tensors_of(detr.arrays))
    except RuntimeError as error:
        raise ExportFailed(f"the layers of {repository.origin} have other widths than a DETR-ResNet's") from error
    original, ranges = OriginalDetr(repository), None
    _check_conversion(model, original)
    images = usable_images(files, MAX_FITTED + MAX_HELD, set())
    if len(images) >= MIN_IMAGES:
        fitted = min(len(images) // 3, MAX_FITTED)
        model.spec, ranges = _calibrated(detr, model, original, images[:fitted], images[fitted:], folder)
    elif files:
        log.warning("not calibrating: it takes %d different images, and there are %d", MIN_IMAGES, len(images))
    else:
        log.info("speed left unused: INT8; add --calibrate DIR with %d or more of your own images", MIN_IMAGES)
    write_detr(BundleFolder(folder, targets), model, ranges, detr.buckets, detr.categories, provenance)


def _check_conversion(model: Detr, original: OriginalDetr) -> None:
    picture = dead_leaves(320, 256, 0)
    found = _in_float32(model, BlockTransform(model.spec)(torch.from_numpy(np.array(picture))[None]))
    expected = original.on_picture(picture, do_resize=False)
    error = np.max([relative_error(found[name][None], expected[name][None]) for name in OUTPUTS])
    log.info("agreement with the original: scores and boxes within %.0e on the same pixels", error)
    if not error <= TOLERANCE["float32"]:
        raise ExportFailed(f"converted, it differs from transformers' own network by {error:.2g}")


def _calibrated(
    detr: ImportedDetr, model: Detr, original: OriginalDetr, fitted: Sequence[Path], held: Sequence[Path], folder: Path
) -> tuple[InputSpec, Ranges | None]:
    """How to read images, and the INT8 ranges if those pass the gate."""
    labels, spec = list(detr.categories.values()), detr.spec

    def objects(run: Run) -> list[Objects]:  # overlaps are the same in an image of any size
        return [detect.decode(run(file), labels, (), 1000, 1000, FOUND, False) for file in tracked(held, "checking")]

    def agreement(way: str, run: Run) -> float | None:
        same = same_objects(objects(run), expected)
        log.info("%s: %s", way, "no sure object to compare" if same is None else f"{same:.1%} the same objects")
        return same

    log.info("measuring INT8 ranges on %d images, and checking on %d others", len(fitted), len(held))
    expected = objects(lambda file: original.on_picture(decode(file, sys.maxsize)[0]))
    ranges = measure_maps(model, (served(file, spec) for file in fitted))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_bare_detr(Path(scratch), detr.arrays, ranges, spec, detr.buckets, detr.categories, "a trial")
        bundle = Bundle.open(Path(scratch))
        backend, refusals = try_backends(bundle, "numba", None)
    if backend:

        def in_int8(file: Path) -> Arrays:
            coefficients = served(file, spec)
            bucket = bundle.manifest.bucket(spec.with_grid(*coefficients.shape[:2]))
            inputs = detect.padded(coefficients, bundle.manifest.graphs[bucket].spec)
            outputs = backend.run(bucket, {name: [array] for name, array in inputs.items()}, core_count())
            return {name: batch[0] for name, batch in outputs.items()}

        with contextlib.closing(backend):
            if (agreement("INT8", in_int8) or 0) >= MIN_SAME:
                return spec, ranges
    log.warning("INT8 is dropped: %s", refusals.get("numba", "it does not pass the gate on these images"))
    for spec in dict.fromkeys((detr.spec, replace(detr.spec, exact=True))):
        way = "float32, from " + ("decoded pixels" if spec.exact else "coefficients")
        same = agreement(way, lambda file, spec=spec: _in_float32(model, torch.from_numpy(served(file, spec))[None]))
        if same is None or same >= MIN_SAME:
            return spec, None
    raise ExportFailed("even from decoded pixels, it does not find the objects that the original finds")
