"""Logits to labels, after as few passes as an image needs."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
from pydantic import InstanceOf

from ...common.errors import BadOption
from ...frontend.image import Header
from ...frontend.sources import Source
from ...frontend.spec import InputSpec
from ..backend import Device
from ..bundle.folder import Bundle
from ..bundle.manifest import Activation
from ..model import Model, Stopwatch
from ..results import Answer, Classification, Prediction
from ..scheduling.workers import Workers


def softmax(logits: np.ndarray) -> np.ndarray:
    scores = np.exp(logits - logits.max(-1, keepdims=True), dtype=np.float32)
    return scores / scores.sum(-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits, dtype=np.float32))


ACTIVATIONS: dict[Activation, Callable[[np.ndarray], np.ndarray]] = {"softmax": softmax, "sigmoid": sigmoid}


def best_classes(scores: np.ndarray, count: int) -> list[int]:
    count = min(count, len(scores))
    best = scores.argpartition(-count)[-count:]
    return best[np.lexsort((best, -scores[best]))].tolist()


class Scores(Answer):
    scores: InstanceOf[np.ndarray]  # of every class


class Classifier(Model):
    def __init__(self, bundle: Bundle, device: Device, workers: Workers | None = None) -> None:
        super().__init__(bundle, device, workers)
        self._activation = ACTIVATIONS[bundle.manifest.activation]

    def start_classify(self, image: Source, top_k: int = 5) -> Future[Classification]:
        if top_k < 1:
            raise BadOption(f"expected a top_k of at least 1, got {top_k}")

        def answer(header: Header, _: InputSpec, spectrum: object, watch: Stopwatch) -> Classification:
            scores, passes = self._scores(spectrum, watch)
            best = best_classes(scores, top_k)
            predictions = [Prediction(index=i, label=self.labels[i], score=float(scores[i])) for i in best]
            watch.lap("decode")
            return Classification(
                model=self.name,
                width=header.width,
                height=header.height,
                predictions=predictions,
                timings=watch.timings,
                passes=passes,
            )

        return self._start(image, answer)

    def start_scores(self, image: Source) -> Future[Scores]:
        def answer(header: Header, _: InputSpec, spectrum: object, watch: Stopwatch) -> Scores:
            scores, _passes = self._scores(spectrum, watch)
            return Scores(
                model=self.name, width=header.width, height=header.height, scores=scores, timings=watch.timings
            )

        return self._start(image, answer)

    def _scores(self, spectrum: object, watch: Stopwatch) -> tuple[np.ndarray, int]:
        """The scores of the first pass that is sure enough, and how many passes that took."""
        manifest = self.bundle.manifest
        for count, step in enumerate(manifest.passes, 1):
            graph = manifest.graphs[step.graph]
            inputs = {graph.inputs[0].name: self.front_end.resample(spectrum, graph.spec)}
            watch.lap("resample")
            outputs = self.device.submit(step.graph, inputs, self._workers.share())
            watch.lap("infer")
            scores = self._activation(outputs[graph.outputs[0].name])
            watch.lap("decode")
            if count == len(manifest.passes) or scores.max() >= step.confidence:
                return scores, count
        raise AssertionError("a classifier has at least one pass")
