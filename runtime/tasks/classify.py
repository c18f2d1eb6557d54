"""The task `classify`: logits to labels, after as few passes as an image needs."""

from collections.abc import Callable

import numpy as np
from pydantic import Field, InstanceOf

from ..bundle.early_exit import early_exit
from ..bundle.manifest import Activation
from ..results import Answer, Classification, Prediction
from .region import RegionOptions
from .task import ReadImage, Task, TensorOutputs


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


class ClassifyOptions(RegionOptions):
    top_k: int = Field(default=5, ge=1, description="How many classes to name")


class Scores(Answer):
    scores: InstanceOf[np.ndarray]  # of every class


def _classify(image: ReadImage, options: ClassifyOptions) -> Classification:
    scores, passes = _scores(image)
    labels = image.manifest.labels
    best = [Prediction(index=i, label=labels[i], score=float(scores[i])) for i in best_classes(scores, options.top_k)]
    return image.answer(Classification, predictions=best, passes=passes)


def _scores(image: ReadImage) -> tuple[np.ndarray, int]:
    """The scores of the draft if its answer stands, or else of the full model, and how many passes that took."""
    manifest = image.manifest
    for count, step in enumerate(manifest.passes, 1):
        graph = manifest.graphs[step.graph]
        outputs = image.infer(step.graph, {graph.inputs[0].name: image.resample(graph.spec)})
        stands, logits = True, outputs[graph.outputs[0].name]
        if count < len(manifest.passes):
            stands, logits = early_exit(logits, step.confidence, step.exit_rule)
        image.watch.lap("decode")
        if stands:
            return ACTIVATIONS[manifest.activation](logits), count
    raise AssertionError("a classifier has at least one pass")


CLASSIFY = Task(
    name="classify",
    noun="a classifier",
    summary="Name the likeliest classes",
    default_model="dcformer-swin-t-fast",
    options=ClassifyOptions,
    result=Classification,
    run=_classify,
    tensors=TensorOutputs(
        declare=lambda model: {"scores": ("FP32", [-1, model.classes])},
        run=lambda image, _: image.answer(Scores, scores=_scores(image)[0]),
        stack=lambda answers: {"scores": np.array([answer.scores for answer in answers], np.float32)},
        class_scores="scores",
    ),
)
