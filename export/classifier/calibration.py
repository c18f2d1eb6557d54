"""The fast preset's method for any classifier: INT8 ranges, and a refitted draft with its threshold."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps

from ...common.errors import ImageError
from ...common.files import checksum
from ...frontend.decoding import decode, served
from ...models.classifier import Classifier
from ...models.transform import pixel_size
from ...models.weights.convert import coarser
from ...runtime.bundle.manifest import Activation
from ...runtime.tasks.classify import softmax
from ..gate import ENOUGH, FLOAT32, run_all, sent_on, torch_runner
from ..int8 import measure_ranges
from .passes import Step
from .refit import STEPS, refit, refitted

log = logging.getLogger(__name__)
MIN_FITTED, MAX_FITTED, MAX_HELD = 50, 450, 500  # images
RANGE_IMAGES = 128
DRAFT_ERRORS = 0.01  # the share of wrong answers that a draft may leave standing, on the images that set its threshold
UNSURE = 10  # of those images, this many are sent on in any case: the fewer there are, the less they show
DRAFT_COST = 0.9  # of the full model's, with the images that it sends on


@dataclass(frozen=True)
class Images:
    fitted: Sequence[Path]
    held: Sequence[Path]  # nothing is fitted on these


def split_images(files: Sequence[Path], validation: Sequence[Path]) -> Images:
    """Copies count once, and broken files not at all. A run's validation images are the first to be held back."""
    seen: set[str] = set()

    def usable(candidates: Sequence[Path], count: int) -> list[Path]:
        kept: list[Path] = []
        for file in random.Random(0).sample(sorted(candidates), len(candidates)):
            if len(kept) == count:
                break
            try:
                decode(file, 8)
            except ImageError as error:
                log.warning("skipping %r: %s", str(file), error)
                continue
            if (content := checksum(file)) not in seen:
                seen.add(content)
                kept.append(file)
        return kept

    held = usable(validation, MAX_HELD)
    others = usable(files, MAX_FITTED + MAX_HELD)
    lent = 0 if len(held) >= ENOUGH else max(ENOUGH - len(held), min(len(others) // 2, MAX_HELD - len(held)))
    if len(others) - lent < MIN_FITTED:
        return Images((), [*held, *others][:MAX_HELD])
    return Images(others[lent:][:MAX_FITTED], [*held, *others[:lent]])


def squares(files: Sequence[Path], model: Classifier) -> torch.Tensor:
    """What the refit cuts its crops from, on the device that it will run on."""
    side = pixel_size(model.spec)[0] * 12 // 7
    pictures = np.stack([np.asarray(ImageOps.fit(decode(file, side)[0], (side, side))) for file in files])
    return torch.from_numpy(pictures).permute(0, 3, 1, 2).to("cuda" if torch.cuda.is_available() else "cpu")


def with_ranges(step: Step, files: Sequence[Path]) -> Step:
    def images() -> Iterator[np.ndarray]:
        return (served(file, step.model.spec) for file in files)

    step = step.with_graph()
    assert step.traced
    return replace(step, ranges=measure_ranges(step.traced, images()) or None)


def threshold(draft: np.ndarray, full: np.ndarray) -> float:
    """The lowest best score at which the draft's answer may stand."""
    scores, allowed = softmax(draft).max(1), int(DRAFT_ERRORS * len(draft))
    wrong = np.sort(scores[draft.argmax(1) != full.argmax(1)])[::-1]
    unsure = np.quantile(scores, min(UNSURE / len(scores), 0.25))
    return float(min(max(*wrong[allowed : allowed + 1] + 0.01, unsure, 0.5), 1))


def fit_draft(full: Step, files: Sequence[Path]) -> Step | None:
    """Two thirds of the images refit it, and the rest set its threshold. None if it would not save time."""
    if (draft := coarser(full.model)) is None:
        log.info("no first pass: this model takes no smaller input")
        return None
    unseen, taught = files[: len(files) // 3], files[len(files) // 3 :]
    log.info("refitting a first pass of %d×%d blocks on %d images", *draft.spec.shape[:2], len(taught))
    step = Step(
        "draft", refitted(draft, refit(full.model, draft, squares(taught, full.model), min(len(taught), STEPS)))
    )
    logits = run_all(unseen, [step, full], {FLOAT32: torch_runner([step, full])})[0][FLOAT32]
    confidence = threshold(logits[step.graph], logits[full.graph])
    share = sent_on(logits[step.graph], confidence).mean()
    if (draft.spec.shape[0] / full.model.spec.shape[0]) ** 2 + share > DRAFT_COST:
        log.info("no first pass: it would send on %.0f%% of the images, and so save too little", 100 * share)
        return None
    return replace(step, confidence=confidence)


def calibrated(full: Step, files: Sequence[Path], activation: Activation) -> list[Step]:
    if activation == "softmax":
        draft = fit_draft(full, files)
    else:
        draft = None
        log.info("no first pass: under a sigmoid, the best score does not say how sure the model is")
    log.info("measuring INT8 ranges on %d images", len(files[:RANGE_IMAGES]))
    return [with_ranges(step, files[:RANGE_IMAGES]) for step in (draft, full) if step]
