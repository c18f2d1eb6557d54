"""Small data sets and models, for tests of training."""

import numpy as np
import torch
from PIL import Image

from dcformer.training.settings import RunSettings

COLOURS = {"blue": (40, 60, 200), "green": (40, 200, 60), "red": (200, 50, 40)}
SMALL = {"size": 32, "width": 16, "depths": (1, 1)}


def picture(colour, seed, size=(40, 32)):
    cells = np.random.default_rng(seed).normal(colour, 25, (6, 6, 3)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def write_classes(folder, count=10, colours=COLOURS, seed=0):
    for label, colour in colours.items():
        (folder / label).mkdir(parents=True)
        for number in range(count):
            picture(colour, [seed, number, *colour]).save(folder / label / f"{number:02}.jpg", quality=90)
    return folder


def small(data, **changes):
    usual = {"preset": "dcformer-swin-t", "recipe": "quick", "epochs": 2, "batch_size": 8, "precision": "float32"}
    return RunSettings(data=data, **usual | SMALL | changes)


def arguments(settings, out):
    """The same for `dcformer train`."""
    words = ["train", settings.preset, "--out", str(out)]
    for name, value in settings.model_dump(exclude_defaults=True, exclude={"preset"}).items():
        words += ["--" + name.replace("_", "-"), ",".join(map(str, value)) if name == "depths" else str(value)]
    return words


def checkpoint(run):
    return torch.load(run / "checkpoint.pt", weights_only=True)
