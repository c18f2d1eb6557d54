"""Writes a bare bundle: a network's tensors and no ONNX graph, for the backends that bring their own kernels.

It needs no torch and traces nothing, so it takes seconds.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..frontend.dct import LEVEL_SHIFT, block_matrix
from ..frontend.spec import InputSpec
from ..models.weights.arrays import NamedArrays, Weights
from ..runtime.bundle.folder import Bundle, checksums_in
from ..runtime.bundle.manifest import (
    EMBEDDING,
    Activation,
    Graph,
    Manifest,
    Outcome,
    Pass,
    Tensor,
    bucket_name,
    outcomes,
)
from ..runtime.bundle.parity import KNOWN_ANSWERS, KnownAnswer, write_answers
from ..runtime.network.classifiers import load_classifiers
from ..runtime.network.reference import output
from .classifier.network import write_network
from .detection.network import write_detr_network
from .parity import SAMPLES
from .samples import dead_leaves


def _port(name: str, *shape: int, dtype: str = "float32") -> Tensor:
    return Tensor(name=name, dtype=dtype, shape=(None, *shape))


def _made_up(spec: InputSpec) -> np.ndarray:
    """The coefficients of `SAMPLES` pictures."""
    (scale,), (rows, columns, channels) = spec.scales, spec.shape
    side = scale.samples
    pixels = np.stack([np.asarray(dead_leaves(columns * side, rows * side, n), np.float32) for n in range(SAMPLES)])
    blocks = (pixels - LEVEL_SHIFT).reshape(SAMPLES, rows, side, columns, -1).swapaxes(2, 3)
    matrix = block_matrix(scale, side).reshape(channels, -1).T.astype(np.float32)
    return blocks.reshape(SAMPLES, rows, columns, -1) @ matrix


def write_bare_classifier(
    folder: Path,
    passes: Sequence[tuple[Pass, Weights]],
    labels: Sequence[str],
    provenance: str,
    gate: Mapping[str, Outcome],
    activation: Activation = "softmax",
) -> None:
    fields = {"task": "classify", "weights": provenance, "activation": activation, "labels": tuple(labels)}
    _write_transformer(folder, passes, _port("logits", len(labels)), gate, fields)


def write_bare_embedder(
    folder: Path, weights: Weights, provenance: str, gate: Mapping[str, Outcome] | None = None
) -> None:
    """`weights` have no head, or a projection as their head."""
    gives = _port(EMBEDDING, len(weights.arrays.get("head.bias", weights.arrays["backbone.norm.bias"])))
    fields = {"task": "embed", "weights": provenance}
    _write_transformer(folder, [(Pass(graph="coefficients"), weights)], gives, outcomes(dict(gate or {})), fields)


def _write_transformer(
    folder: Path,
    passes: Sequence[tuple[Pass, Weights]],
    gives: Tensor,
    gate: Mapping[str, Outcome],
    fields: dict[str, Any],
) -> None:
    """Its known answers come from NumPy in float32. They settle at load whatever `gate` leaves unchecked."""
    specs = {step.graph: weights.architecture.spec for step, weights in passes}
    manifest = Manifest(
        graphs={
            name: Graph(inputs=(_port("coefficients", *spec.shape),), outputs=(gives,), spec=spec)
            for name, spec in specs.items()
        },
        passes=tuple(step for step, _ in passes),
        network=write_network({step.graph: weights for step, weights in passes}, folder),
        gate=dict(gate),
        checksums=checksums_in(folder),
        **fields,
    )
    answers = {}
    for name, network in load_classifiers(Bundle(folder, manifest)).items():
        images = _made_up(specs[name])
        expected = np.stack([output(network, image) for image in images])
        answers[name] = KnownAnswer({"coefficients": images}, {gives.name: expected})
    write_answers(folder, answers)
    checksums = manifest.checksums | checksums_in(folder, KNOWN_ANSWERS)
    Bundle(folder, manifest.model_copy(update={"checksums": checksums})).write_manifest()


def write_bare_detr(
    folder: Path,
    arrays: NamedArrays,
    ranges: Mapping[str, np.ndarray],
    spec: InputSpec,
    buckets: Sequence[tuple[int, int]],
    categories: Mapping[int, str],
    provenance: str,
) -> None:
    queries, graphs = len(arrays["queries"]), {}
    outputs = _port("scores", queries, len(categories)), _port("boxes", queries, 4)
    for grid in buckets:
        padded = spec.with_grid(*grid)
        inputs = _port("coefficients", *padded.shape), _port("size", 2, dtype="int32")
        graphs[bucket_name(*grid)] = Graph(inputs=inputs, outputs=outputs, spec=padded)
    manifest = Manifest(
        task="detect",
        weights=provenance,
        graphs=graphs,
        buckets=tuple(graphs),
        network=write_detr_network(arrays, ranges, folder),
        checksums=checksums_in(folder),
        labels=tuple(categories.values()),
        indices=tuple(categories),
    )
    Bundle(folder, manifest).write_manifest()
