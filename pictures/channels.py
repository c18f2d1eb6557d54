"""The chart of a channel selection."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ..training.channels.heat import Heat
from .style import BLUE, GREY, ORANGE

PLANES = ("Y", "Cb", "Cr")


def draw_heat(heat: Heat, threshold: float, path: Path) -> None:
    """Above, the channels in order against the threshold; below, each plane's block, with the kept ones framed."""
    scores, kept = np.array(heat.scores), heat.above(threshold).channels
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["bars"] * 3, list(PLANES)], height_ratios=(2, 3))

    bars, ranked = axes["bars"], np.sort(scores)[::-1]
    bars.bar(np.arange(len(ranked)) + 1, ranked, 1, color=[BLUE if s >= threshold else GREY for s in ranked])
    bars.axhline(threshold, color=ORANGE, label=f"threshold {threshold:.3g}")
    bars.set(xlabel="channels, hottest first", ylabel="mean GradCAM heat, scaled", xlim=(0.5, len(ranked) + 0.5))
    bars.set_title(f"{len(kept)} of the {len(ranked)} channels of {heat.block}×{heat.block} blocks", loc="left")
    bars.legend(frameon=False)

    blocks = np.zeros((3, heat.block, heat.block))
    blocks[tuple(np.array(heat.channels).T)] = scores
    for name, block in zip(PLANES, blocks, strict=True):
        axes[name].imshow(block, vmin=0, vmax=1, cmap="Blues")
        axes[name].set(title=name, xlabel="horizontal frequency")
    axes["Y"].set_ylabel("vertical frequency")
    for plane, v, u in kept:
        axes[PLANES[plane]].add_patch(Rectangle((u - 0.5, v - 0.5), 1, 1, fill=False, color=ORANGE, lw=2))
    figure.savefig(path, dpi=120, facecolor="white")
