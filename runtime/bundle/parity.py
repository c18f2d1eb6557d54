"""How far a lower precision or another device may stray from the model that was exported."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from ..backend import Arrays, Backend
from .folder import Bundle, write_tensors
from .manifest import Activation, Graph

TOLERANCE = {"float32": 1e-3, "float16": 0.03, "int8": 0.3}
MAX_LOGIT_ERROR = 0.1  # the gate, where images are too few or too unreal to compare top classes
MIN_COSINE = 0.99  # the gate for embeddings
KNOWN_ANSWERS = "answers.safetensors"  # `GRAPH/TENSOR` for each input and output; buckets share the first one's


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The worst image's error, relative to the length of what was expected, or to 1 if that is less."""
    errors, lengths = (np.linalg.norm(each.reshape(len(each), -1), axis=1) for each in (found - expected, expected))
    return float(np.max(errors / np.maximum(lengths, 1)))


def logit_error(found: np.ndarray, expected: np.ndarray, activation: Activation) -> float:
    """Over all images, relative to the logits' spread. Under a sigmoid, a shift of them all counts too."""
    sides = found - expected, expected
    error, size = (np.linalg.norm(x - x.mean(1, keepdims=True) * (activation == "softmax")) for x in sides)
    return float(error / max(size, 1e-12))


def mean_cosine(found: np.ndarray, expected: np.ndarray) -> float:
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(np.mean(np.vecdot(found, expected) / np.maximum(lengths, 1e-12)))


@dataclass(frozen=True)
class KnownAnswer:
    """A few made-up pictures as a graph takes them, and what the model gives for them in float32."""

    inputs: Arrays
    outputs: Arrays

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def pick(self, rows: np.ndarray) -> "KnownAnswer":
        return KnownAnswer(
            *({name: array[rows] for name, array in side.items()} for side in (self.inputs, self.outputs))
        )

    def check(self, what: str, found: Mapping[str, np.ndarray], precision: str, refusal: type[Exception]) -> float:
        """The worst output's error. Raises if it is too large for `precision`."""
        for name, expected in self.outputs.items():
            if found[name].shape != expected.shape:
                raise refusal(f"{what} gives {name} of shape {found[name].shape}, and its source {expected.shape}")
        error = float(np.max([relative_error(found[name], expected) for name, expected in self.outputs.items()]))
        if not error <= TOLERANCE[precision]:
            raise refusal(f"{what} differs from its source by {error:.2g}, over the {TOLERANCE[precision]} allowed")
        return error


def write_answers(folder: Path, answers: Mapping[str, KnownAnswer]) -> None:
    tensors = {
        f"{graph}/{name}": array
        for graph, example in answers.items()
        for name, array in (*example.inputs.items(), *example.outputs.items())
    }
    write_tensors(folder / KNOWN_ANSWERS, tensors)


def known_answers(bundle: Bundle) -> dict[str, KnownAnswer]:
    """One for each served graph."""
    manifest, tensors = bundle.manifest, safetensors.numpy.load_file(bundle.file(KNOWN_ANSWERS))

    def example(name: str, graph: Graph) -> KnownAnswer:
        inputs = {}
        for port in graph.inputs:
            stored = tensors[f"{name}/{port.name}"]
            missing = np.subtract((len(stored), *graph.shapes[port.name]), stored.shape)
            inputs[port.name] = np.pad(stored, [(0, count) for count in missing])
        return KnownAnswer(inputs, {port.name: tensors[f"{name}/{port.name}"] for port in graph.outputs})

    graphs = manifest.served_graphs.items()
    return {name: example(manifest.buckets[0] if manifest.buckets else name, graph) for name, graph in graphs}


def outputs_of(backend: Backend, graph: str, images: np.ndarray) -> np.ndarray:
    """The logits or the embedding for each image's coefficients."""
    output = backend.bundle.manifest.graphs[graph].outputs[0].name
    return np.concatenate([backend.run(graph, {"coefficients": [image]}, backend.lanes)[output] for image in images])


def on_known_answers(backend: Backend) -> tuple[bool, str]:
    """Whether it passes the gate on the answers that its bundle holds, and its worst pass's figure in words."""
    manifest = backend.bundle.manifest
    pairs = [
        (outputs_of(backend, graph, known.inputs["coefficients"]), *known.outputs.values())
        for graph, known in known_answers(backend.bundle).items()
    ]
    if manifest.task == "embed":
        cosine = mean_cosine(*pairs[0])
        return cosine >= MIN_COSINE, f"its mean cosine is {cosine:.4f}"
    error = float(np.max([logit_error(found, expected, manifest.activation) for found, expected in pairs]))
    return error <= MAX_LOGIT_ERROR, f"its logits are within {error:.1%}"
