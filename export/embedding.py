"""Any network that gives an embedding to a bundle with ONNX graphs, in the precisions that pass the gate."""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ..common.errors import ExportFailed, ImageError
from ..common.progress import tracked
from ..frontend.decoding import decode, served
from ..models.classifier import Classifier
from ..models.transform import BlockTransform
from ..models.weights.arrays import Weights
from ..runtime.backends.table import try_backends
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.manifest import BFLOAT16, EMBEDDING, GATED, Graph, Outcome, Pass, outcomes
from ..runtime.bundle.parity import MIN_COSINE, KnownAnswer, mean_cosine, outputs_of
from .answers import Sample
from .classifier.network import write_network
from .onnx import pixels_graph, port, trace
from .samples import made_up_files
from .writer import BundleFolder

log = logging.getLogger(__name__)
GRAPH = "coefficients"
MAX_CHECKED = 200  # images; a mean cosine is settled long before
OnPicture = Callable[[Image.Image], torch.Tensor]


def export_embedder(
    model: Classifier,
    provenance: str,
    folder: Path,
    targets: Sequence[str] = (),
    files: Sequence[Path] = (),
    original: OnPicture | None = None,
) -> None:
    """`model` has no head, or a projection as its head. It is checked on `files`, or else on made-up pictures.

    `original` is what it was converted from, behind its own preprocessing.
    """
    model.eval().requires_grad_(False)
    with tempfile.TemporaryDirectory() as scratch:
        checked = files[:: -(-len(files) // MAX_CHECKED)] if files else made_up_files(Path(scratch))
        log.info("checking each precision on %d %s", len(checked), "images" if files else "made-up pictures")
        images, found, expected = _in_float32(model, checked, original)
        if (cosine := mean_cosine(found, expected)) < MIN_COSINE and not model.spec.exact:
            log.info("from coefficients its mean cosine is %.4f, so it will decode and resize as the original", cosine)
            images, found, expected = _in_float32(model := model.exactly_fed(), checked, original)
    if not (cosine := mean_cosine(found, expected)) >= MIN_COSINE:
        raise ExportFailed(f"expected a mean cosine of {MIN_COSINE} with the original's embeddings, got {cosine:.4f}")
    if original:
        log.info("agreement with the original: a mean cosine of %.4f", cosine)
    log.info("writing the graphs, and checking each against torch")
    _write(model, provenance, BundleFolder(folder, targets))
    bundle = Bundle.open(folder)
    gate = outcomes(_judge(bundle, images, expected))
    replace(bundle, manifest=bundle.manifest.model_copy(update={"gate": gate})).write_manifest()


def _in_float32(model: Classifier, files: Sequence[Path], original: OnPicture | None) -> list[np.ndarray]:
    """The coefficients of the files that can be read, the model's embeddings of them, and the original's."""
    rows = []
    for file in tracked(files, "checking"):
        try:
            image = served(file, model.spec)
            found = model(torch.from_numpy(image)[None])[0]
            rows.append((image, found, original(decode(file, sys.maxsize)[0]) if original else found))
        except ImageError as error:
            log.warning("skipping %r: %s", str(file), error)
    if not rows:
        raise ExportFailed("none of the images can be read; give others, or none")
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _write(model: Classifier, provenance: str, out: BundleFolder) -> None:
    """With every precision passed, so that each can be tried."""
    sample = Sample.of(model)
    source = trace(model, [torch.zeros(2, *model.spec.shape)], [GRAPH], [EMBEDDING])
    entries = {
        GRAPH: (source, sample.coefficients),
        "pixels": (pixels_graph(BlockTransform(model.spec), source), sample.pixels),
    }
    for name, (graph, inputs) in entries.items():
        out.answers[name] = KnownAnswer({name: inputs}, {EMBEDDING: sample.logits})
        takes, gives = (tuple(map(port, ports)) for ports in (graph.graph.input, graph.graph.output))
        files = out.keep(name, {"float32": graph}, out.answers[name])
        out.graphs[name] = Graph(inputs=takes, outputs=gives, spec=model.spec, files=files)
    out.finish(
        task="embed",
        weights=provenance,
        passes=(Pass(graph=GRAPH),),
        network=write_network({GRAPH: Weights.of(model)}, out.path),
        gate=dict.fromkeys(GATED, "passed"),
    )


def _judge(bundle: Bundle, images: np.ndarray, expected: np.ndarray) -> dict[str, Outcome]:
    """Each lower precision that runs on this machine."""
    gate: dict[str, Outcome] = {}
    for name, precision in ("numba", None), ("openvino", BFLOAT16):
        if backend := try_backends(bundle, name, precision)[0]:
            with contextlib.closing(backend):
                cosine = mean_cosine(outputs_of(backend, GRAPH, images), expected)
            assert backend.gate_key
            gate[backend.gate_key] = "passed" if cosine >= MIN_COSINE else "failed"
            log.info(
                "%s in %s: %s; a mean cosine of %.4f", name, backend.info.precision, gate[backend.gate_key], cosine
            )
    return gate
