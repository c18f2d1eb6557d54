"""A classifier as transformers serves it, behind its own processor. Run as a module, it serves over HTTP."""

import argparse
from pathlib import Path

import torch

from ...common.host import core_count
from ...models.weights.from_transformers import OneOutput, load_processor
from ...models.weights.repository import Repository
from ...runtime.results import Classification
from ...runtime.tasks.task import Stopwatch
from . import pixels
from .classifier import classification
from .service import serve_plain


class TransformersModel:
    def __init__(self, repository: Repository) -> None:
        torch.set_num_threads(core_count())
        self._network, self._processor = OneOutput(repository, "classify"), load_processor(repository)

    @torch.inference_mode()
    def classify(self, data: bytes, /) -> Classification:
        watch, picture = Stopwatch(), pixels.opened(data)
        watch.lap("probe")
        picture = pixels.decoded(picture)
        watch.lap("read")
        values = self._processor(picture, return_tensors="pt")["pixel_values"]
        watch.lap("resample")
        (logits,) = self._network.of_processed(values).numpy()
        watch.lap("infer")
        return classification(logits, picture.size, watch)

    def close(self) -> None:
        del self._network


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    model = TransformersModel(Repository(arguments.folder, arguments.folder.name))
    serve_plain("classify", model.classify, arguments.port)
