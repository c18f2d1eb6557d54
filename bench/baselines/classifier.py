"""An RGB classifier, from a file's bytes to its classes. Run as a module, it serves one over HTTP.

The usual mode decodes and resizes as the weights' publisher does. The tuned ones decode at a reduced scale.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from ...runtime.results import Classification, Prediction
from ...runtime.tasks.classify import best_classes, softmax
from ...runtime.tasks.task import Stopwatch
from . import pixels
from .runtimes import TUNED, Mode, Runtime, open_network
from .service import serve_baseline

RECIPE = "recipe.json"


class Preprocessing(BaseModel):
    """The preprocessing that came with the weights."""

    format_version: int = 1
    resize: int
    crop: int
    filter: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    classes: int
    stretch: bool = False  # both sides are resized, whatever the shape

    @classmethod
    def read(cls, folder: Path) -> "Preprocessing":
        return cls.model_validate_json((folder / RECIPE).read_bytes())

    def centre(self, picture: Image.Image) -> Image.Image:
        return pixels.centre(picture, self.resize, self.crop, self.crop, self.filter, self.stretch)

    def normalised(self, crop: Image.Image) -> np.ndarray:
        """[1, 3, rows, columns]"""
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None] * 255
        planes = np.asarray(crop).transpose(2, 0, 1).astype(np.float32, order="C")
        planes -= mean
        planes *= 1 / std
        return planes[None]


def classification(logits: np.ndarray, size: tuple[int, int], watch: Stopwatch) -> Classification:
    width, height = size
    scores = softmax(logits)
    predictions = [Prediction(index=i, label=str(i), score=float(scores[i])) for i in best_classes(scores, 5)]
    watch.lap("decode")
    return Classification(model="rgb", width=width, height=height, predictions=predictions, timings=watch.timings)


class RgbModel:
    def __init__(self, graph: Path, runtime: Runtime, mode: Mode) -> None:
        self._recipe = Preprocessing.read(graph.parent)
        self._tuned = mode in TUNED
        self._network = open_network(graph, runtime, mode)
        self._network(self._recipe.normalised(Image.new("RGB", [self._recipe.crop] * 2)))

    def classify(self, data: bytes, /) -> Classification:
        recipe, watch = self._recipe, Stopwatch()
        picture = pixels.opened(data)
        width, height = pixels.upright_size(picture)
        watch.lap("probe")
        picture = pixels.decoded(picture, recipe.resize if self._tuned else None)
        watch.lap("read")
        if self._tuned:
            crop = recipe.centre(picture)
        else:
            crop = pixels.resize_then_crop(picture, recipe.resize, recipe.crop, recipe.filter, recipe.stretch)
        planes = recipe.normalised(crop)
        watch.lap("resample")
        (logits,) = self._network(planes)
        watch.lap("infer")
        return classification(logits, (width, height), watch)

    def close(self) -> None:
        del self._network


if __name__ == "__main__":
    serve_baseline("classify", RgbModel)
