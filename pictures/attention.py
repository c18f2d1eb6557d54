"""Draws where a model looks over the image, beside where RGB Swin-T looks."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from ..frontend.decoding import decode, served
from ..frontend.geometry import find_crop
from ..frontend.spec import InputSpec
from ..models.rollout import check_attends, rollout
from ..models.transform import to_coefficients
from ..models.weights.checkpoints import Hints
from ..models.weights.load import Opened, open_classifier, rgb_crop

RGB_SWIN = "dcformer-swin-t"  # on the DCT of the very pixels that timm crops, it is timm's Swin-T to rounding
RGB_TITLE = "RGB Swin-T"
SHOWN = 448  # pixels, of the short side
PANEL = 4.0  # inches
LONGEST_TITLE = 44


@dataclass(frozen=True)
class Look:
    title: str
    label: str
    score: float
    shares: np.ndarray  # [rows, columns] of tokens, over the crop
    spec: InputSpec


@dataclass(frozen=True)
class Explained:
    name: str
    picture: Image.Image
    looks: tuple[Look, Look]


class Explainer:
    def __init__(self, name: str, hints: Hints, plain: bool) -> None:
        self._plain = plain
        self._title, self._ours = Path(name).name or name, open_classifier(name, hints)
        check_attends(self._ours.model)
        self._rgb = self._ours if name == RGB_SWIN else open_classifier(RGB_SWIN, Hints())

    def explain(self, file: Path) -> Explained:
        spec = self._rgb.model.spec
        ours = self._look(self._title, self._ours, torch.from_numpy(served(file, self._ours.model.spec)))
        picture = decode(file, 4 * spec.resize)[0]
        rgb = self._look(RGB_TITLE, self._rgb, to_coefficients(rgb_crop(picture, spec), spec)[0])
        return Explained(file.name, decode(file, SHOWN)[0], (ours, rgb))

    def _look(self, title: str, opened: Opened, coefficients: Tensor) -> Look:
        logits, shares = rollout(opened.model.requires_grad_(False), coefficients, self._plain)
        score, best = (logits.sigmoid() if opened.activation == "sigmoid" else logits.softmax(0)).max(0)
        return Look(title, opened.labels[int(best)], float(score), shares.numpy(), opened.model.spec)


def draw_attention(rows: Sequence[Explained], path: Path) -> None:
    heights = [PANEL * min(max(row.picture.height / row.picture.width, 0.3), 1.4) + 0.6 for row in rows]
    figure = Figure(figsize=(3 * PANEL, sum(heights)), layout="constrained")
    for row, (plain, *others) in zip(
        rows, figure.subplots(len(rows), 3, squeeze=False, height_ratios=heights), strict=True
    ):
        _panel(plain, row.picture, row.name)
        for axes, look in zip(others, row.looks, strict=True):
            _panel(axes, row.picture.convert("L").convert("RGB"), look.title, f"{look.score:.0%} {look.label}")
            _lay_over(axes, row.picture, look)
    with warnings.catch_warnings(action="ignore"):  # letters that the font lacks
        figure.savefig(path, dpi=100, facecolor="white")


def _panel(axes: Axes, picture: Image.Image, *lines: str) -> None:
    axes.imshow(picture, extent=(0, picture.width, picture.height, 0))
    shown = ("".join(filter(str.isprintable, line))[:LONGEST_TITLE] for line in lines)
    axes.set_title("\n".join(shown), fontsize=11, parse_math=False)
    axes.set_axis_off()
    axes.autoscale(False)


def _lay_over(axes: Axes, picture: Image.Image, look: Look) -> None:
    """What lies outside the crop stays grey, since the model never sees it."""
    rows, columns, *_ = find_crop(picture.height, picture.width, 1, look.spec)
    extent = columns.start, columns.stop, rows.stop, rows.start
    low, high = np.quantile(look.shares, (0, 0.995))  # or a few tokens could dim all the rest
    axes.imshow(look.shares, "inferno", alpha=0.6, interpolation="bicubic", extent=extent, vmin=low, vmax=high)
