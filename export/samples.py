"""Made-up pictures, for checks and timings on a machine that has no photos."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def dead_leaves(width: int, height: int, seed: int) -> Image.Image:
    """Overlapping discs of every size. They have the edges and the falling spectrum of a photograph."""
    random = np.random.default_rng(seed)
    picture = Image.new("RGB", (width, height), (128, 128, 128))
    draw = ImageDraw.Draw(picture)
    tint = random.normal(0, 20, 3)
    for radius in np.sort(max(width, height) * 0.008 / np.sqrt(random.uniform(2e-4, 1, 1500)))[::-1]:
        colour = np.clip(random.normal(120, 50) + tint + random.normal(0, 15, 3), 0, 255).astype(int)
        draw.circle(tuple(random.uniform(0, (width, height))), radius, fill=tuple(colour.tolist()))
    return picture


def made_up_files(folder: Path, count: int = 16) -> list[Path]:
    files = [folder / f"{seed}.jpg" for seed in range(count)]
    for seed, file in enumerate(files):
        dead_leaves(500, 375, 100 + seed).save(file, quality=90)
    return files
