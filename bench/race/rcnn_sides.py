"""The two sides of an R-CNN's race, on one backend.

No weights were published for either. The work does not depend on them, since the picture gets all its proposals and
all its masks, so a side that has none takes seeded ones. They never make a bundle that could be served.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image

from ...common.files import cache_folder, checksum, write_atomically
from ...export.detection.rcnn import DESIGN, StoredDesign, heads_graph, served_graphs, trunk_graph
from ...frontend import image
from ...frontend.spec import InputSpec
from ...hub.sources import RECIPE
from ...hub.store import resolve
from ...models.architecture import PATCH
from ...models.options import ArchitectureOptions
from ...models.presets import PRESETS
from ...models.rcnn.cost import RcnnCost, count
from ...models.rcnn.design import Design
from ...models.rcnn.model import Rcnn
from ...models.rcnn.presets import COCO_CLASSES, RcnnPreset
from ...runtime.backends.table import open_backend
from ...runtime.bundle.folder import Bundle
from ...runtime.bundle.manifest import Manifest
from ...runtime.model import Model
from ...runtime.scheduling.batcher import Batcher
from ..baselines.same_engine import PixelFrontEnd


class PatchFrontEnd(PixelFrontEnd):
    """libjpeg-turbo and Pillow's resize. The stem is then a patch embedding, since it is fed each patch's pixels."""

    @staticmethod
    def resample(picture: Image.Image, spec: InputSpec) -> np.ndarray:
        rows, columns, _ = spec.shape
        resized = np.asarray(picture.resize((columns * PATCH, rows * PATCH), Image.Resampling[spec.filter.upper()]))
        return resized.reshape(rows, PATCH, columns, -1).swapaxes(1, 2).reshape(spec.shape).astype(np.float32)


@dataclass(frozen=True)
class Side:
    name: str
    design: Design
    classes: int
    bundle: Bundle | None = None
    front_end: Any = image

    @classmethod
    def of(cls, model: str) -> "Side":
        if isinstance(preset := PRESETS.get(model), RcnnPreset):
            return cls(model, preset.design, COCO_CLASSES)
        bundle = resolve(model)
        stored = StoredDesign.model_validate_json(bundle.file(DESIGN).read_bytes())
        return cls(bundle.name, stored.design, len(bundle.manifest.labels), bundle)

    def on_rgb(self) -> "Side":
        patches = ArchitectureOptions(block=PATCH, tau=1, compression="square", domain="frequency", embedding=False)
        name = f"the same heads on RGB {self.design.architecture.shape.kind.title()}"
        return Side(name, self.design.configured(patches), self.classes, front_end=PatchFrontEnd)

    def cost(self) -> RcnnCost:
        return count(self.design, self.classes)

    def load(self, backend: str) -> Model:
        """With only the bucket that is timed, so that no other is compiled."""
        bundle = self.bundle or self._seeded()
        manifest, place = bundle.manifest, self.design.buckets.index(self.design.widest)
        widest = {"buckets": (manifest.buckets[place],), "trunks": (manifest.trunks[place],)}
        bundle = replace(bundle, manifest=manifest.model_copy(update=widest))
        model = Model(bundle, Batcher(open_backend(bundle, backend)))
        model.front_end = self.front_end
        return model

    def _seeded(self) -> Bundle:
        """Both sides' tokens have 48 channels, so they share a trunk, and differ in how many tokens it is given."""
        design = self.design
        trunk = self._cached(trunk_graph, design.architecture.shape, design.heads.width)
        heads = self._cached(heads_graph, design.heads, design.stride, design.block, self.classes)
        graphs, names = served_graphs(
            design, onnx.load(trunk), {"float32": trunk.name}, onnx.load(heads), {"float32": heads.name}
        )
        checksums, labels = {path.name: checksum(path) for path in (trunk, heads)}, tuple(map(str, range(self.classes)))
        manifest = Manifest(
            task="detect", weights="seeded", graphs=graphs, parity={}, checksums=checksums, labels=labels, **names
        )
        return Bundle(trunk.parent, manifest)

    def _cached(self, export: Callable[[Rcnn], onnx.ModelProto], *key: object) -> Path:
        digest = hashlib.sha256(repr((RECIPE, *key)).encode()).hexdigest()[:12]
        path = cache_folder() / "baselines" / "rcnn" / f"{digest}.onnx"
        if not path.exists():
            torch.manual_seed(0)
            write_atomically(path, export(Rcnn(self.design, self.classes)).SerializeToString(), sole_writer=False)
        return path
