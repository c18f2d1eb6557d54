"""The accuracy gate: a quicker way to run a model is kept only if it gives the float32 model's answers."""

import contextlib
import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..common.errors import ImageError
from ..common.host import core_count
from ..common.progress import tracked
from ..frontend.decoding import decode, served
from ..models.weights.original import Original
from ..runtime.backend import Backend
from ..runtime.backends.table import try_backends
from ..runtime.bundle.early_exit import early_exit
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.manifest import BFLOAT16, Activation
from ..runtime.bundle.parity import MAX_LOGIT_ERROR, logit_error
from ..runtime.tasks.classify import softmax
from .classifier.passes import Step
from .parity import cpu_session

log = logging.getLogger(__name__)
AGREEMENT = 0.97
MAX_LOSS = 0.01  # of top-1
SCORE_GAP, MAX_TOO_SURE = 0.2, 0.015  # a best score may be this much too high on this share of the images
ENOUGH = 100  # real images; with fewer, one near tie is over a point, so the logits are compared instead
MADE_UP = 16  # pictures to draw where there are no more real ones than that
ENOUGH_LABELLED = 300

ORIGINAL, FLOAT32, INT8 = "original", "float32", "int8"  # ways of running, beside `manifest.GATED`
Runner = Callable[[str, np.ndarray], np.ndarray]  # a graph's name and one image's coefficients, to logits
Logits = Mapping[str, np.ndarray]  # [images, classes] for each graph


@dataclass(frozen=True)
class Verdict:
    images: int
    agreement: float
    error: float
    loss: float | None  # None: too few images have labels
    answer: str = "top class"  # what agrees
    too_sure: float = 0

    @classmethod
    def of(
        cls, found: np.ndarray, reference: np.ndarray, truths: np.ndarray, activation: Activation = "softmax"
    ) -> "Verdict":
        """`truths` is -1 where the class is unknown."""
        error = logit_error(found, reference, activation)
        if activation == "sigmoid":  # each logit is an answer of its own
            same = ((found > 0) == (reference > 0)).all(1).mean()
            return cls(len(found), float(same), error, None, "labels over 0.5")
        ours, theirs, known = found.argmax(1), reference.argmax(1), int((truths >= 0).sum())
        loss = int((theirs == truths).sum() - (ours == truths).sum()) / known if known >= ENOUGH_LABELLED else None
        too_sure = float((score_gaps(found, reference) > SCORE_GAP).mean())
        return cls(len(found), float((ours == theirs).mean()), error, loss, too_sure=too_sure)

    @property
    def passes(self) -> bool:
        if self.images < ENOUGH or not np.isfinite(self.error):
            return self.error <= MAX_LOGIT_ERROR
        return self.agreement >= AGREEMENT and (self.loss or 0) < MAX_LOSS and self.too_sure <= MAX_TOO_SURE

    def __str__(self) -> str:
        if self.images <= MADE_UP:  # they show no class, so the top one is a near tie
            return f"logits within {self.error:.1%}"
        loss = "" if self.loss is None else f", top-1 {-100 * self.loss + 0:+.1f} points"
        too_sure = f", too sure on {self.too_sure:.1%}" * bool(self.too_sure)
        return f"same {self.answer} on {self.agreement:.1%}{loss}{too_sure}, logits within {self.error:.1%}"


def score_gaps(found: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """How much higher each best score is than the one that the reference gives that class."""
    return np.take_along_axis(softmax(found) - softmax(reference), found.argmax(1, keepdims=True), 1)[:, 0]


def needs_full_model(draft: Step, logits: np.ndarray) -> np.ndarray:
    return ~early_exit(logits, draft.confidence, draft.exit_rule)[0]


def answers(logits: Logits, steps: Sequence[Step]) -> np.ndarray:
    """What the service would give after these passes."""
    *drafts, full = steps
    found = logits[full.graph]
    for step in drafts:
        stands, corrected = early_exit(logits[step.graph], step.confidence, step.exit_rule)
        found = np.where(stands[:, None], corrected, found)
    return found


def torch_runner(steps: Sequence[Step]) -> Runner:
    models = {step.graph: step.model for step in steps}
    return torch.no_grad()(lambda graph, image: models[graph](torch.from_numpy(image)[None])[0].numpy())


def _on_backend(backend: Backend, graph: str, image: np.ndarray) -> np.ndarray:
    return backend.run(graph, {"coefficients": [image]}, core_count())["logits"][0]


@contextlib.contextmanager
def lower_precisions(bundle: Bundle) -> Iterator[dict[str, Runner]]:
    """Each that `auto` might pick on a CPU, and that runs on this one."""
    runners: dict[str, Runner] = {}
    with contextlib.ExitStack() as backends:
        for name, precision in ("numba", None), ("openvino", BFLOAT16), ("openvino", INT8):
            if backend := try_backends(bundle, name, precision)[0]:
                backends.callback(backend.close)
                runners[backend.gate_key or INT8] = partial(_on_backend, backend)
        if bundle.has(INT8) and INT8 not in runners:  # slow here, but a GPU or another processor may serve it
            sessions = {graph: cpu_session(bundle.onnx(graph, INT8)) for graph in bundle.manifest.served_graphs}
            runners[INT8] = lambda graph, x: np.asarray(sessions[graph].run(None, {"coefficients": x[None]})[0])[0]
        yield runners


def run_all(
    files: Sequence[Path], steps: Sequence[Step], runners: Mapping[str, Runner], original: Original | None = None
) -> tuple[dict[str, Logits], list[Path]]:
    """Every way's logits for every graph, one image at a time, and the files that could be read."""
    rows: defaultdict[str, defaultdict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    read = []
    for file in tracked(files, "checking"):
        try:
            images = {step.graph: served(file, step.model.spec) for step in steps}
            if original:
                rows[ORIGINAL][steps[-1].graph].append(original.on_picture(decode(file, sys.maxsize)[0]).numpy())
        except ImageError as error:
            log.warning("skipping %r: %s", str(file), error)
            continue
        read.append(file)
        for way, run in runners.items():
            for graph, image in images.items():
                rows[way][graph].append(run(graph, image))
    return {way: {graph: np.stack(each) for graph, each in graphs.items()} for way, graphs in rows.items()}, read
