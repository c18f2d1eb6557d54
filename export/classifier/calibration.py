"""The fast preset's method for any classifier: INT8 ranges, and a refitted draft with its exit rule."""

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
from ...runtime.bundle.early_exit import MIN_CORRECTED_SCORE
from ...runtime.bundle.manifest import Activation
from ..gate import ENOUGH, needs_full_model
from ..int8 import measure_ranges
from .exit_rule import fit_exit_rule, sample
from .passes import Step
from .refit import STEPS, refit, refitted

log = logging.getLogger(__name__)
MIN_FITTED, MAX_FITTED, MAX_HELD = 50, 450, 500  # images
RANGE_IMAGES = 128
VIEWS = 3  # of each image that fits a draft's exit rule
DRAFT_COST = 0.9  # of the full model's, with the images that need both


@dataclass(frozen=True)
class Images:
    fitted: Sequence[Path]
    held: Sequence[Path]  # nothing is fitted on these


def usable_images(candidates: Sequence[Path], count: int, seen: set[str]) -> list[Path]:
    """Up to `count`, shuffled. Copies count once, and broken files not at all; `seen` gathers their checksums."""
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


def split_images(files: Sequence[Path], validation: Sequence[Path]) -> Images:
    """A run's validation images are the first to be held back."""
    seen: set[str] = set()
    held = usable_images(validation, MAX_HELD, seen)
    others = usable_images(files, MAX_FITTED + MAX_HELD, seen)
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


def fit_draft(full: Step, files: Sequence[Path]) -> Step | None:
    """Two thirds of the images refit it, and the rest fit its exit rule. None if it would not save time."""
    if (draft := coarser(full.model)) is None:
        log.info("no draft: this model takes no smaller input")
        return None
    unseen, taught = files[: len(files) // 3], files[len(files) // 3 :]
    log.info("refitting a draft of %d×%d blocks on %d images", *draft.spec.shape[:2], len(taught))
    change = refit(full.model, draft, squares(taught, full.model), min(len(taught), STEPS))
    step = Step("draft", refitted(draft, change), MIN_CORRECTED_SCORE)
    samples = sample(step, full, [unseen], VIEWS * len(unseen))
    step = replace(step, exit_rule=fit_exit_rule(samples))
    share = needs_full_model(step, samples.draft[: len(unseen)]).mean()
    if (draft.spec.shape[0] / full.model.spec.shape[0]) ** 2 + share > DRAFT_COST:
        log.info("no draft: %.0f%% of the images would need the full model too, so it saves too little", 100 * share)
        return None
    return step


def calibrated(full: Step, files: Sequence[Path], activation: Activation) -> list[Step]:
    if activation == "softmax":
        draft = fit_draft(full, files)
    else:
        draft = None
        log.info("no draft: under a sigmoid, the best score does not say how sure the model is")
    log.info("measuring INT8 ranges on %d images", len(files[:RANGE_IMAGES]))
    return [with_ranges(step, files[:RANGE_IMAGES]) for step in (draft, full) if step]
