"""Any classifier to a bundle, with whatever makes it quicker and passes the gate."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.errors import ExportFailed
from ...models.weights.load import Opened, conversion_error
from ...runtime.bundle.folder import Bundle
from ...runtime.bundle.manifest import BFLOAT16, NUMBA, NUMBA_AVX2, Outcome, outcomes
from ..gate import (
    ENOUGH,
    FLOAT32,
    INT8,
    MADE_UP,
    ORIGINAL,
    Logits,
    Verdict,
    answers,
    lower_precisions,
    needs_full_model,
    run_all,
    torch_runner,
)
from ..samples import made_up_files
from .calibration import MIN_FITTED, calibrated, split_images
from .network import described
from .passes import Step, write_bundle

log = logging.getLogger(__name__)
MAX_BYTES = 2e9  # protobuf's limit, less room for the graph
WAYS = {
    NUMBA: "the numba backend's INT8",
    NUMBA_AVX2: "the numba backend's INT8 with AVX2 alone",
    BFLOAT16: "OpenVINO's bfloat16",
    INT8: "calibrated INT8",
}


def export_classifier(opened: Opened, folder: Path, targets: Sequence[str] = (), files: Sequence[Path] = ()) -> None:
    """`files` are images to calibrate on."""
    if not all(tensor.isfinite().all() for tensor in opened.model.state_dict().values()):
        raise ExportFailed("some of the weights are NaN or infinite; train again, with a lower learning rate")
    if (size := sum(tensor.nbytes for tensor in opened.model.state_dict().values())) > MAX_BYTES:
        raise ExportFailed(f"the weights take {size / 1e9:.1f} GB, and an ONNX file holds {MAX_BYTES / 1e9:.0f} GB")
    opened.model.requires_grad_(False)
    images = split_images(files, opened.validation)
    if files and not images.fitted:
        needed = ENOUGH + MIN_FITTED
        log.warning("not calibrating: it takes %d different images, and there are %d", needed, len(images.held))
    log.info("tracing the model")
    steps = [Step("coefficients", opened.model).with_graph()]
    if images.fitted:
        steps = calibrated(steps[0], images.fitted, opened.activation)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        held = images.held if len(images.held) > MADE_UP else made_up_files(Path(scratch))
        kind = (
            "images"
            if held is images.held
            else "made-up pictures; to compare top classes too, give real ones with --calibrate DIR"
        )
        log.info("checking each precision on %d %s", len(held), kind)
        logits, held = _trial(opened, steps, held, Path(scratch))
        found = _from_files(opened, logits, _truths(opened, held))
        if found and not found.passes and not opened.model.spec.exact:
            log.info("from coefficients it is under the gate (%s), so it will decode and resize as the original", found)
            steps = [replace(step, model=step.model.exactly_fed()) for step in steps]
            logits, held = _trial(opened, steps, held, Path(scratch))
    steps, gate = judge(opened, steps, logits, _truths(opened, held))
    provenance = opened.provenance + ", with a refitted draft" * (len(steps) > 1)
    log.info("writing the graphs, and checking each against torch")
    write_bundle(folder, steps, opened.labels, provenance, targets, gate, activation=opened.activation)
    if not images.fitted:
        where = "on GPUs" if "passed" in (gate[NUMBA], gate[NUMBA_AVX2]) else "on any backend"
        log.info(
            "speed left unused: INT8 %s%s; add --calibrate DIR with %d or more of your own images",
            where,
            ", and a draft at half the cost" * (opened.activation == "softmax"),
            ENOUGH + MIN_FITTED,
        )


def _trial(
    opened: Opened, steps: Sequence[Step], files: Sequence[Path], scratch: Path
) -> tuple[dict[str, Logits], list[Path]]:
    """Serve the images from a bundle that holds everything."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        write_bundle(folder, steps, opened.labels, opened.provenance, pixels=False, activation=opened.activation)
    except ExportFailed as error:
        if not any(step.ranges for step in steps):
            raise
        log.info("%s: dropped; %s", WAYS[INT8], error)
        return _trial(opened, [replace(step, ranges=None) for step in steps], files, scratch)
    with lower_precisions(Bundle.open(folder)) as runners:
        return run_all(files, steps, {FLOAT32: torch_runner(steps)} | runners, opened.original)


def _truths(opened: Opened, files: Sequence[Path]) -> np.ndarray:
    index = {label: number for number, label in enumerate(opened.labels)}
    return np.array([index.get(file.parent.name, -1) for file in files])


def _from_files(opened: Opened, logits: Mapping[str, Logits], truths: np.ndarray) -> Verdict | None:
    """The full model in float32 behind the service's front end, against the original behind its own."""
    if ORIGINAL not in logits:
        return None
    ((graph, expected),) = logits[ORIGINAL].items()
    return Verdict.of(logits[FLOAT32][graph], expected, truths, opened.activation)


def judge(
    opened: Opened, steps: Sequence[Step], logits: Mapping[str, Logits], truths: np.ndarray
) -> tuple[list[Step], dict[str, Outcome]]:
    """The passes to keep, and each lower precision's outcome."""
    *drafts, full = steps
    reference = logits[FLOAT32][full.graph]
    if opened.original and (converted := _from_files(opened, logits, truths)):
        exact = conversion_error(opened.model, opened.original)
        log.info(
            "agreement with the original: logits within %.0e on the same pixels; from the files, %s", exact, converted
        )
        if not converted.passes:
            raise ExportFailed(f"even from decoded pixels, it does not give the original's answers: {converted}")
        if converted.images >= ENOUGH:
            reference = logits[ORIGINAL][full.graph]

    def verdict(way: str, passes: Sequence[Step]) -> Verdict:
        return Verdict.of(answers(logits[way], passes), reference, truths, opened.activation)

    verdicts = {way: verdict(way, [full]) for way in WAYS if way in logits}
    passed = [way for way, found in verdicts.items() if found.passes]
    gate = outcomes({way: "passed" if way in passed else "failed" for way in verdicts})
    for way, name in WAYS.items():
        if way in verdicts:
            log.info("%s: %s; %s", name, "kept" if way in passed else "dropped", verdicts[way])
        elif gate.get(way) == "unchecked" and (way == BFLOAT16 or described(full.model.architecture)):
            log.info("%s: unchecked; it does not run here, so a machine where it does will check it at load", name)
    for draft in drafts:
        # Where our kernels serve the model, no machine needs the INT8 files by default, so the draft counts more.
        needed = [way for way in passed if way != INT8 or not {NUMBA, NUMBA_AVX2} & set(passed)]
        worst = min((verdict(way, steps) for way in (FLOAT32, *needed)), key=lambda v: (v.passes, v.agreement))
        share = needs_full_model(draft, logits[FLOAT32][draft.graph]).mean()
        outcome = "kept" if worst.passes else "dropped"
        log.info("the draft: %s; %.0f%% of images need the full model; at worst, %s", outcome, 100 * share, worst)
        steps = steps if worst.passes else [full]
        if INT8 in passed and not (found := verdict(INT8, steps)).passes:
            log.info("%s: dropped; with the draft, %s", WAYS[INT8], found)
            passed.remove(INT8)
    return [step if INT8 in passed else replace(step, ranges=None) for step in steps], gate
