"""What the training loop needs for a classifier: its batches, its validation, and the files that it leaves."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ...common.progress import progress_bar
from ...models.build import build
from ...models.dcformer import DCFormer
from ...models.transform import to_coefficients
from ...models.weights.pretrained import load_pretrained
from ...models.weights.trained import MODEL, Trained, save_validation
from ..batches import seed_all
from ..data.seen import save_seen
from ..distributed import Distributed
from ..files import write_record
from ..mistakes import Outcome
from ..report import REPORT, ClassificationReport
from ..run import CACHE, began_on
from ..settings import RunSettings
from ..task import Groups, TrainingTask
from .cache import ImageCache
from .examples import gather_examples
from .head import fit_head, head_input
from .objective import SMOOTHING, Objective
from .plan import make_plan

log = logging.getLogger(__name__)

_HEAD_IMAGES = 400  # images for a new head, or 20 of each class where that is more
_QUICKER = 5  # the rate of a new head, and of biases and norms, over that of the pretrained matrices


class ClassifierTraining(TrainingTask):
    def __init__(self, settings: RunSettings, folder: Path, distributed: Distributed) -> None:
        self.settings, self.folder, self.distributed = settings, folder, distributed
        self.plan = make_plan(settings)
        recipe, architecture = self.plan.recipe, self.plan.architecture
        self.cache = ImageCache(folder / CACHE, architecture.spec)
        self.examples = gather_examples(settings, self.cache, distributed, began_on(folder))
        self.augment = recipe.augmentation.of_picture(architecture.spec)

        self.model = build(architecture, len(self.examples.labels), recipe.drop_path)
        if recipe.keeps_early and isinstance(self.model, DCFormer):
            for weight in self.model.early_weights():
                weight.requires_grad_(False)
        self.network = Objective(self.model, recipe.augmentation, recipe.decoder)
        self.count = len(self.examples.train)
        self.schedule = recipe.schedule.for_run(settings, self.count)
        self.fingerprint = self.examples.fingerprint

    def parameter_groups(self) -> Groups:
        if self.plan.source is None:
            return super().parameter_groups()
        vectors = (each for each in self.model.parameters() if each.ndim == 1)
        return self.groups_with([*self.model.head.parameters(), *vectors], _QUICKER)

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        paths, labels = zip(*(self.examples.train[index] for index in indices), strict=True)
        return torch.stack([self.augment(self.cache.picture(path)) for path in paths]), torch.tensor(labels)

    def spread(self, count: int) -> list[int]:
        """Up to that many training examples, taken from each class in turn."""
        seen, turns = Counter[int](), np.empty(self.count)
        for index in np.random.RandomState(self.settings.seed).permutation(self.count):
            label = self.examples.train[index].label
            seen[label] += 1
            turns[index] = seen[label]
        return turns.argsort(kind="stable")[:count].tolist()

    def start(self) -> None:
        if self.plan.source is None:
            return
        load_pretrained(self.model, self.plan.source)
        self.refit_head(_HEAD_IMAGES, SMOOTHING)

    def settle(self) -> None:
        if self.plan.recipe.refits_head:
            self.refit_head(max(_HEAD_IMAGES, self.count // 2), smoothing=0)  # or its scores would be too modest

    def refit_head(self, images: int, smoothing: float) -> None:
        head = self.model.head
        if not isinstance(head, nn.Linear) or head.bias is None:  # a few of timm's networks end otherwise
            return
        seed_all(self.settings.seed, self.distributed.rank, 3)
        chosen = self.spread(max(images, 20 * self.model.classes))
        log.info("fitting a new head to %d images", len(chosen))
        self.model.eval()
        found = []
        with progress_bar(self.distributed.first) as bar, torch.no_grad(), self.distributed.autocast():
            for indices in bar.track(self._in_parts(self.distributed.share(chosen)), description="new head"):
                pixels, labels = self.batch(indices)
                coefficients = to_coefficients(self.distributed.move(pixels), self.model.spec)
                found.append((head_input(self.model, head, coefficients).cpu(), labels))
        features, labels = (
            self.distributed.move(torch.cat(parts)) for parts in zip(*self.distributed.gather(found), strict=True)
        )
        weight, bias = fit_head(features, labels, self.model.classes, smoothing)
        head.load_state_dict({"weight": weight, "bias": bias})

    def _in_parts(self, indices: Sequence[int]) -> list[Sequence[int]]:
        size = min(self.schedule.batch, self.schedule.micro_batch)
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def evaluate(self, last: bool) -> dict[str, float]:
        """In float32 and on the service's own input, so that it measures the model that export writes."""
        val, logits = self.to_validate(self.examples.val, last), []
        with ThreadPoolExecutor(self.distributed.cores) as pool, progress_bar(self.distributed.first) as bar:
            for indices in bar.track(self._in_parts(self.distributed.share(range(len(val)))), description="validation"):
                coefficients = np.stack(list(pool.map(self.cache.coefficients, (val[n].path for n in indices))))
                logits.append(self.model(self.distributed.move(torch.from_numpy(coefficients))).cpu())
        answers, truths = torch.cat(self.distributed.gather(logits)), torch.tensor([label for _, label in val])
        scores, best = answers.softmax(1).max(1)
        paths = (self.settings.name_of(path) for path, _ in val)
        outcomes = list(map(Outcome, paths, truths.tolist(), best.tolist(), scores.tolist()))
        self.report = ClassificationReport.of(self.examples.labels, outcomes)
        return {
            "validation loss": float(nn.functional.cross_entropy(answers, truths)),
            "accuracy": self.report.accuracy,
        }

    def finish(self) -> list[str]:
        source = self.plan.source
        how = f"fine-tuned from {source.repository}" if source else "trained from scratch"
        provenance = f"{self.settings.preset}, {how} on {self.count} images"
        Trained.of(self.model, self.settings.preset, self.examples.labels, provenance).save(self.folder / MODEL)
        save_validation(self.folder, [path for path, _ in self.examples.val])
        save_seen(self.folder, self.examples.seen)
        write_record(self.folder / REPORT, self.report)
        return self.report.lines()
