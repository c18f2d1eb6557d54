"""A classifier's passes to a bundle."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from ...models.classifier import Classifier
from ...models.transform import BlockTransform
from ...models.weights.arrays import Weights
from ...runtime.bundle.early_exit import ExitRule
from ...runtime.bundle.manifest import GATED, Activation, Graph, Outcome, Pass
from ...runtime.bundle.parity import KnownAnswer
from ..answers import Sample
from ..int8 import Ranges, quantize
from ..onnx import coefficients_graph, pixels_graph, port
from ..writer import BundleFolder
from .network import write_network

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """One pass of a classifier. The last is the full model, and its graph is named `coefficients`."""

    graph: str
    model: Classifier
    confidence: float = 0
    ranges: Ranges | None = None  # without them, no INT8 file is written
    traced: onnx.ModelProto | None = None
    exit_rule: ExitRule | None = None

    def with_graph(self) -> "Step":
        """Tracing takes most of an export's time, so it is done once."""
        return replace(self, traced=self.traced or coefficients_graph(self.model))


def write_bundle(
    folder: Path,
    steps: Sequence[Step],
    labels: Sequence[str],
    weights: str,
    targets: Sequence[str] = (),
    gate: Mapping[str, Outcome] | None = None,
    pixels: bool = True,
    activation: Activation = "softmax",
) -> None:
    """Leave `gate` out for a trial, or where the tests hold these weights to it."""
    out = BundleFolder(folder, targets)

    def keep(
        name: str, step: Step, versions: dict[str, onnx.ModelProto], inputs: np.ndarray, logits: np.ndarray
    ) -> None:
        ports = versions["float32"].graph
        out.answers[name] = KnownAnswer({ports.input[0].name: inputs}, {"logits": logits})
        out.graphs[name] = Graph(
            inputs=tuple(map(port, ports.input)),
            outputs=tuple(map(port, ports.output)),
            spec=step.model.spec,
            files=out.keep(name, versions, out.answers[name]),
        )

    for step in steps:
        if step.traced is None:
            log.info("exporting the graph %s, and checking it against torch", step.graph)
        sample = Sample.of(step.model)
        source = step.traced or coefficients_graph(step.model)
        versions = {"float32": source}
        if step.ranges is not None:
            versions["int8"] = quantize(source, step.ranges)
        keep(step.graph, step, versions, sample.coefficients, sample.logits)
        if pixels and step is steps[-1]:
            entry = pixels_graph(BlockTransform(step.model.spec), source)
            keep("pixels", step, {"float32": entry}, sample.pixels, sample.logits)

    out.finish(
        task="classify",
        weights=weights,
        passes=tuple(Pass(graph=step.graph, confidence=step.confidence, exit_rule=step.exit_rule) for step in steps),
        activation=activation,
        network=write_network({step.graph: Weights.of(step.model) for step in steps}, folder),
        labels=tuple(labels),
        gate=gate or dict.fromkeys(GATED, "passed"),
    )
