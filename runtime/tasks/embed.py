"""The task `embed`: an image to a vector of length 1, so that the dot product of two says how alike they are."""

import numpy as np

from ..results import Embedding
from .region import RegionOptions
from .task import ReadImage, Task, TensorOutputs

DECIMALS = 8  # about what float32 holds of such numbers, in half the text


def features(image: ReadImage, _: RegionOptions) -> np.ndarray:
    """The network's own output, of any length."""
    ((name, graph),) = image.manifest.served_graphs.items()
    return image.infer(name, {graph.inputs[0].name: image.resample(graph.spec)})[graph.outputs[0].name]


def _embed(image: ReadImage, options: RegionOptions) -> Embedding:
    vector = features(image, options).astype(float)
    return image.answer(Embedding, embedding=(vector / (np.linalg.norm(vector) or 1)).round(DECIMALS).tolist())


EMBED = Task(
    name="embed",
    noun="an embedding model",
    summary="Make a vector of what is",
    default_model="dcformer-dinov2-s",
    options=RegionOptions,
    result=Embedding,
    run=_embed,
    tensors=TensorOutputs(
        declare=lambda model: {"embedding": ("FP32", [-1, model.dimensions])},
        run=_embed,
        stack=lambda answers: {"embedding": np.array([answer.embedding for answer in answers], np.float32)},
    ),
    cost=2,
)
