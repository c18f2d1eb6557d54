"""Fits the rule that says when a draft's answer stands. It needs no labels: the full model is the teacher."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...common.progress import tracked
from ...frontend.image import probe, read, resample
from ...frontend.sources import encoded
from ...runtime.bundle.early_exit import MIN_CORRECTED_SCORE, ExitRule, best_score, lowered, risk_features
from ..gate import MAX_TOO_SURE, SCORE_GAP, score_gaps, torch_runner
from .passes import Step

MAX_RISK = 0.15  # however few mistakes the images show, since others will show more
# The shares of all answers that may be another class, too sure and too unsure: well within the gate.
ALLOWED = 0.01, MAX_TOO_SURE / 2, 0.02
UNSURE = 10  # of the samples, this many need the full model in any case: the fewer there are, the less they show
FOLDS = 5
PRIOR = np.array([-1, 0, 0, 0, -0.5])  # what the weights are drawn towards: the risk falls as the best score rises


@dataclass(frozen=True)
class Samples:
    draft: np.ndarray  # logits
    full: np.ndarray
    files: np.ndarray  # a number for each sample's file


def sample(draft: Step, full: Step, groups: Sequence[Sequence[Path]], count: int) -> Samples:
    """Both models' logits for `count` views of each group of files: first the images, and then random parts of them."""
    chance, run, rows = random.Random(0), torch_runner([draft, full]), []
    numbers = {file: number for number, file in enumerate(itertools.chain(*groups))}
    shuffled = [chance.sample(sorted(files), len(files)) for files in groups]
    views = [(files[n % len(files)], n >= len(files)) for files in shuffled for n in range(count)]
    for file, is_part in tracked(views, "comparing the draft"):
        data, spec = encoded(file), full.model.spec
        header = probe(data)
        if is_part:
            width, height = (max(round(side * chance.uniform(0.6, 1)), 1) for side in (header.width, header.height))
            left, top = chance.randint(0, header.width - width), chance.randint(0, header.height - height)
            spec = replace(spec, box=(left, top, left + width, top + height))
        content = read(data, header, spec)
        rows.append((*(run(step.graph, resample(content, step.model.spec)) for step in (draft, full)), numbers[file]))
    return Samples(*map(np.array, zip(*rows, strict=True)))


def fit_exit_rule(samples: Samples) -> ExitRule:
    """The limit is chosen on risks that come from weights fitted to other files."""
    draft, full = samples.draft, samples.full
    wrong = draft.argmax(1) != full.argmax(1)
    features, bad = risk_features(draft), wrong | (score_gaps(draft, full) > SCORE_GAP)
    sure, risk = best_score(draft) >= MIN_CORRECTED_SCORE, np.empty(len(draft))

    def fitted(rows: np.ndarray) -> ExitRule:
        return ExitRule(weights=tuple(_logistic(features[rows], bad[rows]).round(5)), max_risk=MAX_RISK)

    for fold in range(FOLDS):
        held = samples.files % FOLDS == fold
        risk[held] = fitted(sure & ~held).risk(draft[held])
    gaps, may_stand = score_gaps(lowered(draft, risk), full), best_score(draft) - risk >= MIN_CORRECTED_SCORE
    limit = min(MAX_RISK, np.quantile(risk, 1 - min(UNSURE / len(risk), 0.25)))
    for faults, share in zip((wrong, gaps > SCORE_GAP, gaps < -SCORE_GAP), ALLOWED, strict=True):
        first_too_many = np.sort(risk[faults & may_stand])[int(share * len(risk)) :][:1]
        limit = min([limit, *(0.99 * first_too_many)])
    return ExitRule(weights=fitted(sure).weights, max_risk=round(float(limit), 5))


def _logistic(features: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Newton's method, with a ridge penalty in each feature's own units and steps short enough not to overshoot."""
    spread = features.var(0) if len(features) else np.zeros(len(PRIOR))
    weights, penalty = PRIOR.astype(float), np.diag(spread + 0.05)
    for _ in range(200):
        risk = np.exp(-np.logaddexp(0, -features @ weights))
        slope = features.T @ (risk - outcomes) + penalty @ (weights - PRIOR)
        step = np.linalg.solve((features.T * risk * (1 - risk)) @ features + penalty, slope)
        weights -= step / max(1, np.abs(features @ step).max(initial=0))
    return weights
