"""Logits to labels, after as few passes as an image needs."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np
from pydantic import InstanceOf

from ..frontend.image import Encoded, Header
from ..frontend.packet import may_pack, pack, warm_up
from ..frontend.spec import InputSpec
from .backend import JPEG
from .bundle import Bundle
from .device import Device
from .errors import BadOption
from .manifest import Activation
from .model import Model, Stopwatch
from .results import Answer, Classification, Prediction
from .sources import Source
from .workers import Workers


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
        self._reads_on_device = device.reads_jpeg and not self.spec.exact
        if self._reads_on_device:
            warm_up(self.spec)

    def start_classify(self, image: Source, top_k: int = 5) -> Future[Classification]:
        if top_k < 1:
            raise BadOption(f"expected a top_k of at least 1, got {top_k}")

        def answer(header: Header, scores: np.ndarray, passes: int, watch: Stopwatch) -> Classification:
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

        return self._start_with_scores(image, answer)

    def start_scores(self, image: Source) -> Future[Scores]:
        def answer(header: Header, scores: np.ndarray, _: int, watch: Stopwatch) -> Scores:
            return Scores(
                model=self.name, width=header.width, height=header.height, scores=scores, timings=watch.timings
            )

        return self._start_with_scores(image, answer)

    def _start_with_scores[T](
        self, image: Source, answer: Callable[[Header, np.ndarray, int, Stopwatch], T]
    ) -> Future[T]:
        def on_host(header: Header, _: InputSpec, spectrum: object, watch: Stopwatch) -> T:
            return answer(header, *self._scores(spectrum, watch), watch)

        def on_device(data: Encoded, header: Header, watch: Stopwatch) -> T | None:
            found = self._scores_on_device(data, header, watch)
            return found and answer(header, *found, watch)

        return self._start(image, on_host, on_device if self._reads_on_device else None)

    def _scores_on_device(self, data: Encoded, header: Header, watch: Stopwatch) -> tuple[np.ndarray, int] | None:
        """As `_scores`, from the file. None if it is unusual or damaged: the host's reader then has the last word."""
        if not may_pack(header):
            return None
        with self._workers.reserve(header.memory) as shrink:
            watch.lap("queue")
            if (packet := pack(data, header, self.spec)) is None:
                return None
            shrink(packet.layout.nbytes + len(data))
            watch.lap("read")
            outputs = self.device.submit(JPEG, packet._asdict(), self._workers.share())
            watch.lap("infer")
        return (self._activation(outputs["logits"]), passes) if (passes := outputs["passes"].item()) else None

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
