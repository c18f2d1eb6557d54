"""A whole run of `bench`: from the user's options to the report."""

import contextlib
import gc
import importlib.metadata
import importlib.util
import io
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from ..export.samples import dead_leaves
from ..frontend.checksum import checksum
from ..hub.store import resolve
from ..models.detr.coco import CATEGORIES
from ..models.presets import DEFAULT
from ..runtime.bundle import Bundle
from ..runtime.cuda.devices import find_gpus
from ..runtime.errors import BackendUnavailable
from ..runtime.host import cpu_name
from . import contenders
from .classes import images_in
from .contender import Contender
from .errors import BadData, BenchFailed
from .harness import Show, entered, race
from .load import Endpoint, ask
from .report import Plan, Report
from .rgb import Recipe
from .workloads import Workload, from_folder, from_objects, made_up, spread

LEAST_CALIBRATION, MOST_CALIBRATION = 32, 100  # images
BUSY = 15  # per cent of the processors' time
LIBRARIES = ("dcformer", "numba", "pillow", "onnxruntime", "onnxruntime-gpu", "openvino", "nncf", "torch", "uvicorn")


@dataclass(frozen=True)
class Options:
    folders: Sequence[Path] = ()  # none: made-up pictures
    models: Sequence[str] = (DEFAULT, "dcformer-swin-t")  # ratios are given for the first
    device: str = "auto"  # or "cpu" or "gpu"
    against: Endpoint | None = None
    baseline: str | None = None
    architecture: str | None = None
    calibration: Path | None = None
    limit: int = 200
    plan: Plan = field(default_factory=Plan)
    gpu_backends: Sequence[str] = ()  # none: those that suit the GPU
    rgb_weights: Path | None = None  # for the GPU's timm rows, in place of a download


def run(options: Options, show: Show) -> Report:
    on_gpu = _on_gpu(options)
    if options.against:  # a wrong address should not be found out minutes from now
        dead_leaves(500, 375, 0).save(file := io.BytesIO(), "JPEG")
        ask(options.against, file.getvalue())
    bundles = [resolve(model) for model in options.models]
    if len({bundle.name for bundle in bundles}) < len(bundles):
        raise BenchFailed("two of the models have one name; a bundle's name is its folder's, so rename one")
    if len({bundle.manifest.task for bundle in bundles}) > 1:
        raise BenchFailed("expected classifiers or detectors, got both; race them one kind at a time")
    manifest, notes = bundles[0].manifest, []
    detecting = manifest.task == "detect"
    with tempfile.TemporaryDirectory(prefix="dcformer-bench-") as scratch:
        show("gathering images", 0)
        set_aside = 0 if on_gpu or options.calibration else LEAST_CALIBRATION
        workloads = [
            from_objects(folder, options.limit)
            if detecting
            else from_folder(folder, manifest.labels, options.limit, set_aside)
            for folder in options.folders
        ] or made_up(Path(scratch))
        if detecting:
            show("preparing the RGB model, which takes a minute the first time", 0)
            rows = _detector_rows(options, bundles)
        elif on_gpu:
            from .gpu import nvjpeg
            from .gpu import rows as gpu

            rows = gpu.contenders(options.models, options.gpu_backends, options.rgb_weights)
            notes.append(f"The RGB rows get the best of nvJPEG's methods: {', '.join(nvjpeg.working_methods())}.")
        else:
            show("preparing the RGB models, which takes a minute the first time", 0)
            rows = _cpu_rows(options, workloads, [len(bundle.manifest.labels) for bundle in bundles], notes)
        rows += [contenders.running(options.against)] if options.against else []
        with entered([replace(row, task=manifest.task) for row in rows], show) as entrants:
            gc.collect()
            gc.freeze()  # or whoever's turn it is pays for walking every library that the others loaded
            if (busy := psutil.cpu_percent(1)) > BUSY:
                notes.append(f"Other work took {busy:.0f}% of the processors just before the race, so trust no timing.")
            races = [race(entrants, workload, manifest, options.plan, show) for workload in workloads]
    return Report(machine=cpu_name(), versions=_versions(), plan=options.plan, notes=notes, races=races)


def _on_gpu(options: Options) -> bool:
    for_cpu = options.baseline or options.calibration
    if for_cpu and options.device == "gpu":
        raise BenchFailed("--baseline and --calibrate apply to the CPU's rows alone; leave out --device gpu")
    if for_cpu or options.device == "cpu":
        return False
    try:
        find_gpus()
    except BackendUnavailable:
        if options.device == "gpu":
            raise
        return False
    return True


def _detector_rows(options: Options, bundles: Sequence[Bundle]) -> list[Contender]:
    """The RGB rows run on the CPU, so ours do too."""
    from .detr_weights import rgb_graph

    if options.device == "gpu" or options.baseline or options.calibration:
        raise BenchFailed("detectors race against RGB DETR on the CPU; leave out --device, --baseline and --calibrate")
    own = (
        replace(contenders.ours(model, "cpu"), comparable=bundle.manifest.indices == tuple(CATEGORIES))
        for model, bundle in zip(options.models, bundles, strict=True)
    )
    return [*contenders.detr(rgb_graph()), *own]


def _cpu_rows(
    options: Options, workloads: Sequence[Workload], classes: Sequence[int], notes: list[str]
) -> list[Contender]:
    from .weights import RgbWeights

    calibration = calibration_files(options.calibration, workloads)
    weights = RgbWeights(options.baseline, options.architecture)
    rgb = [contenders.usual(weights.name, weights.float32())]
    if importlib.util.find_spec("nncf"):
        rgb += contenders.tuned(weights.name, weights.int8(calibration))
        notes.append(
            f"The tuned row was calibrated on {len(calibration)} images that were not raced."
            if calibration
            else "The tuned row was calibrated on made-up pictures, so its speed is fair but its answers are worse "
            "than they need be. Race a larger folder, or give it other photos with --calibrate DIR."
        )
    else:
        notes.append("The tuned RGB row, which is the one to beat, is missing: pip install 'dcformer[bench]'.")
    own = [contenders.twin(options.models[0], "cpu"), *(contenders.ours(model, "cpu") for model in options.models)]
    theirs = Recipe.read(weights.float32()).classes
    if set(classes) == {theirs}:
        return rgb + own
    notes.append(f"No answers are compared: the RGB weights have {theirs} classes, and one of our models has not.")
    return [replace(contender, comparable=False) for contender in rgb + own]


def calibration_files(folder: Path | None, workloads: Sequence[Workload]) -> list[Path]:
    """The files of `folder`, or else the workloads' spare ones. None of them is raced, under any name."""
    raced = {checksum(file) for workload in workloads for file in workload.files if file.is_file()}
    offered = images_in(folder) if folder else [file for workload in workloads for file in workload.spare]
    files = [file for file in spread(offered, 10 * MOST_CALIBRATION) if file.is_file() and checksum(file) not in raced]
    if folder and not files:
        raise BadData(f"every image in {folder} is also raced; calibrate on others")
    return spread(files, MOST_CALIBRATION) if folder or len(files) >= LEAST_CALIBRATION // 2 else []


def _versions() -> dict[str, str]:
    versions = {}
    for library in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return versions
