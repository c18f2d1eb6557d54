"""Logits to the reply of an RGB model on a GPU. It is cheaper than ours, since it looks up no label and no size."""

import numpy as np

from ...common.errors import CorruptImage
from ...runtime.results import Classification, Prediction
from ...runtime.tasks.classify import best_classes, softmax
from ...runtime.tasks.task import Stopwatch


def answer(logits: np.ndarray, watch: Stopwatch) -> Classification:
    """`logits` are NaN for a file that was not decoded."""
    if np.isnan(logits[0]):
        raise CorruptImage("nvJPEG cannot decode this file")
    scores = softmax(logits)
    predictions = [Prediction(index=i, label=str(i), score=float(scores[i])) for i in best_classes(scores, 5)]
    watch.lap("decode")
    return Classification(model="rgb", width=0, height=0, predictions=predictions, timings=watch.timings)
