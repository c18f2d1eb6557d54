"""A confusion matrix as a chart."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..training.mistakes import Confusion
from .style import plain

MOST_CLASSES = 40
LONGEST_NAME = 30


def confusion_chart(confusion: Confusion) -> Figure:
    """Each cell has its count, and is shaded by its share of the row."""
    names, rows = confusion.matrix(MOST_CLASSES)
    names, counts = [plain(name[:LONGEST_NAME]) for name in names], np.reshape(rows, (len(rows), len(rows)))
    side = 4 + 0.35 * len(names)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    if names:  # a detector's images may hold no object and get no detection
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="answer", ylabel="truth")
    return figure


def draw_confusion(confusion: Confusion, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"):  # letters that the font lacks
        confusion_chart(confusion).savefig(path, format="png", dpi=120, facecolor="white")
