"""What the training loop needs for a Mask R-CNN: its batches, its validation, and the files that it leaves."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ...common.progress import progress_bar
from ...frontend.decoding import served
from ...models.options import ArchitectureOptions
from ...models.presets import find_preset
from ...models.rcnn.model import Rcnn
from ...models.rcnn.presets import RCNNS, STARTS, RcnnPreset
from ...models.weights.pretrained import load_pretrained
from ...models.weights.trained import MODEL
from ...runtime.tasks.detect import decode, padded
from ..data.seen import save_seen
from ..distributed import Distributed
from ..errors import BadData, BadRun
from ..files import write_record
from ..report import REPORT, DetectionReport, mistake_lines
from ..run import began_on
from ..settings import ARCHITECTURE, RunSettings
from ..task import Groups, TrainingTask
from .coco import Picture
from .data import fingerprint, read_splits
from .examples import DetectionExample, make_example
from .losses import RcnnLosses
from .matching import review_objects
from .recipes import WARMUP_STEPS, find_recipe
from .scores import Result, average_precision, coco_results

log = logging.getLogger(__name__)


class DetectorTraining(TrainingTask):
    def __init__(self, settings: RunSettings, folder: Path, distributed: Distributed) -> None:
        preset = find_preset(settings.preset)
        if not isinstance(preset, RcnnPreset):
            raise BadRun(f"{preset.name} is converted, and cannot be trained; choose one such as {RCNNS[0].name}")
        settings.refuse("selection")
        self.settings, self.folder, self.distributed = settings, folder, distributed
        self.recipe = find_recipe(settings.recipe)
        self.start_from = None if settings.from_scratch else STARTS.get(settings.backbone or preset.backbone)
        options = ArchitectureOptions(**settings.model_dump(include=ARCHITECTURE))
        design = self.recipe.applied_to(preset.design).configured(options, scratch=self.start_from is None)

        self.train, self.validation = read_splits(settings, began_on(folder))
        self.seen = {each.category for picture in self.train.pictures for each in picture.instances if not each.crowd}
        if not self.seen:
            raise BadData(f"expected labelled objects in {self.train.file}, got none")
        if not self.train.has_masks:
            log.warning("%s has boxes but no masks, so the model will give boxes alone", self.train.file)
            design = replace(design, heads=replace(design.heads, masks=False))
        self.indices, self.labels = list(self.train.categories), list(self.train.categories.values())
        self.classes = {category: position for position, category in enumerate(self.indices)}
        self.count, self.fingerprint = len(self.train.pictures), fingerprint(self.train)

        self.model = Rcnn(design, len(self.labels), self.recipe.drop_path)
        self.network = RcnnLosses(self.model, self.recipe.regions)
        schedule = self.recipe.schedule.for_run(settings, self.count)
        self.schedule = replace(schedule, warmup=min(schedule.warmup, WARMUP_STEPS / schedule.steps(self.count)))
        self.scores: dict[str, dict[str, float]] = {}

    def start(self) -> None:
        if self.start_from:
            load_pretrained(self.model.trunk.backbone, self.start_from)
        elif not self.settings.from_scratch:
            log.warning("there are no weights to convert for %s, so it starts from random ones", self.settings.backbone)

    def parameter_groups(self) -> Groups:
        rate = self.recipe.backbone_rate if self.start_from else 1
        return self.groups_with(self.model.trunk.backbone.parameters(), rate)

    def batch(self, indices: Sequence[int]) -> tuple[DetectionExample, ...]:
        augments, design = self.recipe.augments, self.model.design
        flip = augments if self.settings.flip is None else self.settings.flip
        return tuple(make_example(self.train.pictures[n], self.classes, design, augments, flip) for n in indices)

    def evaluate(self, last: bool) -> dict[str, float]:
        split = replace(self.validation, pictures=self.to_validate(self.validation.pictures, last))
        with progress_bar(self.distributed.first) as bar:
            pictures = bar.track(self.distributed.share(split.pictures), description="validation")
            results = self.distributed.gather([result for picture in pictures for result in self.detect(picture)])
        masks = self.model.design.heads.masks
        self.scores = self.distributed.once(lambda: average_precision(split, results, masks))
        self.review = review_objects(split, results)
        return {
            f"{kind} {name}": own[name] for kind, own in self.scores.items() for name in ("AP", "AP50") if name in own
        }

    def detect(self, picture: Picture) -> list[Result]:
        """Through the service's own front end, padding and decoding."""
        spec, design = self.model.spec, self.model.design
        coefficients = served(picture.path, spec)
        inputs = padded(coefficients, spec.with_grid(*design.bucket(*coefficients.shape[:2])))
        with self.distributed.autocast():
            found = self.model(*(self.distributed.move(torch.from_numpy(array)[None]) for array in inputs.values()))
        outputs = {name: tensor[0].cpu().numpy() for name, tensor in zip(self.model.outputs, found, strict=True)}
        objects = decode(outputs, self.labels, self.indices, picture.width, picture.height, 0, design.heads.masks)
        return coco_results(self.validation, picture, objects)

    def finish(self) -> list[str]:
        start = f"a backbone converted from {self.start_from.repository}" if self.start_from else "random weights"
        provenance = f"{self.settings.preset}, trained on {self.count} images from {start}"
        self.model.trained(self.settings.preset, self.labels, self.indices, provenance).save(self.folder / MODEL)
        save_seen(self.folder, (picture.digest for picture in self.train.pictures))
        write_record(self.folder / REPORT, DetectionReport(precision=self.scores, **dict(self.review)))
        lines = [f"On {len(self.validation.pictures)} validation images:"]
        for kind, figures in self.scores.items():
            lines.append(f"  {kind:4}  " + "  ".join(f"{name} {value:.3f}" for name, value in figures.items()))
        if unseen := [label for index, label in self.train.categories.items() if index not in self.seen]:
            lines.append(f"{len(unseen)} of the categories had no object to learn from, such as {unseen[0]!r}.")
        return lines + mistake_lines(self.review)
