"""The recipe `head`: a linear head on a pretrained network that stays as it is. Each image is run once, in INT8."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...common.errors import ImageError
from ...export.bare import write_bare_embedder
from ...export.presets import preset_weights
from ...models.presets import PRESETS, Preset
from ...models.weights.arrays import Weights
from ...models.weights.convert import as_model
from ...models.weights.trained import MODEL, Trained, save_validation
from ...runtime.backends.table import open_backend
from ...runtime.bundle.folder import Bundle
from ...runtime.model import Model
from ...runtime.scheduling.batcher import Batcher
from ...runtime.tasks.embed import features
from ...runtime.tasks.region import RegionOptions
from ..data.folders import Listing, as_listing, list_data
from ..data.label_file import LabelFile, read_label_file
from ..data.seen import save_seen
from ..distributed import Distributed
from ..errors import BadRun
from ..files import write_record
from ..mistakes import Outcome
from ..report import REPORT, ClassificationReport, MultiLabelReport
from ..run import CACHE
from ..settings import ARCHITECTURE, RunSettings
from .examples import gather_examples, gather_multi_label
from .head import fit_head
from .recipes import HEAD

log = logging.getLogger(__name__)
PENALTY = 3.0  # a tenth of a fine-tuned head's, whose scores later steps make surer
_UNUSED = ("from_scratch", "epochs", "batch_size", "lr", "flip", "selection", "micro_batch", "precision")


class Embeddings:
    """Reading an image is embedding it, so that no file is read twice."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._found: dict[Path, np.ndarray] = {}

    def admit(self, path: Path, validation: bool) -> str | None:
        try:
            if path not in self._found:
                self._found[path] = self._model.start(features, path, RegionOptions()).result()
        except ImageError as error:
            return str(error).split(";")[0]  # the advice is for someone who sent a request
        return None

    def of(self, paths: Sequence[Path]) -> Tensor:
        return torch.from_numpy(np.stack([self._found[path] for path in paths]))


def fits_head(settings: RunSettings) -> bool:
    """It is the default of an embedding model."""
    if settings.recipe or settings.from_scratch:
        return settings.recipe == HEAD
    return settings.preset in PRESETS and PRESETS[settings.preset].task == "embed"


def train_head(settings: RunSettings, folder: Path, distributed: Distributed) -> list[str]:
    """Write the run's model and report, and give the report's lines."""
    preset = _checked(settings, distributed)
    data = _read_data(settings.data)
    weights = preset_weights(preset)
    body = {name: array for name, array in weights.arrays.items() if not name.startswith("head.")}
    with _embedder(replace(weights, arrays=body), preset, folder / CACHE) as model:
        embeddings = Embeddings(model)
        if multi_label := isinstance(data, LabelFile):
            examples = gather_multi_label(settings, data, embeddings, distributed)
        else:
            examples = gather_examples(settings, embeddings, distributed, listing=data)
    labels = examples.labels
    (train, targets), (val, truths) = (zip(*split, strict=True) for split in (examples.train, examples.val))
    log.info("fitting the head")
    weight, bias = fit_head(embeddings.of(train), torch.tensor(np.array(targets)), len(labels), penalty=PENALTY)

    logits, names = embeddings.of(val) @ weight.T + bias, list(map(settings.name_of, val))
    if multi_label:
        report = MultiLabelReport.of(labels, names, np.array(truths), logits.sigmoid().numpy())
    else:
        scores, best = logits.softmax(1).max(1)
        report = ClassificationReport.of(labels, list(map(Outcome, names, truths, best.tolist(), scores.tolist())))
    classifier = as_model(replace(weights, arrays=body | {"head.weight": weight.numpy(), "head.bias": bias.numpy()}))
    provenance = f"{preset.name}, with a head fitted to {len(train)} images"
    trained = Trained.of(classifier, preset.name, labels, provenance)
    replace(trained, activation="sigmoid" if multi_label else "softmax").save(folder / MODEL)
    save_validation(folder, val)
    save_seen(folder, examples.seen)
    write_record(folder / REPORT, report)
    return report.lines()


def _checked(settings: RunSettings, distributed: Distributed) -> Preset:
    preset = PRESETS.get(settings.preset)
    if not isinstance(preset, Preset) or preset.source is None:
        raise BadRun(f"the recipe {HEAD} needs a preset with weights, such as dcformer-dinov2-s, got {settings.preset}")
    if distributed.size > 1:
        raise BadRun(f"the recipe {HEAD} runs in one process, on all cores; start it without torchrun")
    settings.refuse(*_UNUSED, *sorted(ARCHITECTURE), by=f"the recipe {HEAD}, unlike --recipe fine-tune,")
    return preset


def _read_data(path: Path) -> Listing | LabelFile:
    """The second is multi-label."""
    if not path.is_file():
        return list_data(path)
    file = read_label_file(path)
    return file if file.why_multi_label else as_listing(file)


def _embedder(weights: Weights, preset: Preset, cache: Path) -> Model:
    (folder := cache / preset.name).mkdir(parents=True, exist_ok=True)
    write_bare_embedder(folder, weights, preset.provenance)
    backend = open_backend(Bundle.open(folder), "numba")
    return Model(backend.bundle, Batcher(backend))
