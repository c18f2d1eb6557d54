"""A whole run of `bench`: from the user's options to the report."""

import contextlib
import gc
import importlib.metadata
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from ...common.errors import BackendUnavailable
from ...common.files import checksum
from ...common.host import cpu_name
from ...hub.store import resolve
from ...runtime.backends.cuda.devices import find_gpus
from ...runtime.tasks.table import TASKS
from ..baselines.runtimes import RUNTIMES
from ..errors import BadBenchData, BenchFailed
from ..evaluation.classes import images_in
from ..progress import Show
from ..samples import made_up_jpeg, spread
from . import contenders
from .client import ask
from .harness import entered, race
from .options import BenchOptions
from .report import Report, TuningTrial
from .tasks import RACED
from .tuning import tune
from .workloads import Workload, made_up

LEAST_CALIBRATION, MOST_CALIBRATION = 32, 100  # images
BUSY = 15  # per cent of the processors' time
LIBRARIES = (
    "dcformer",
    "numba",
    "pillow",
    "onnxruntime",
    "onnxruntime-gpu",
    "openvino",
    "nncf",
    "torch",
    "transformers",
    "uvicorn",
)


def run(options: BenchOptions, show: Show) -> Report:
    on_gpu = _on_gpu(options)
    if options.against:  # a wrong address should not be found out minutes from now
        ask(options.against, made_up_jpeg(0))
    bundles = [resolve(model) for model in options.models]
    if len({bundle.name for bundle in bundles}) < len(bundles):
        raise BenchFailed("two of the models have one name; a bundle's name is its folder's, so rename one")
    if len({bundle.manifest.task for bundle in bundles}) > 1:
        raise BenchFailed("expected models of one task, got several; race them one task at a time")
    manifest, notes = bundles[0].manifest, []
    if (task := RACED.get(manifest.task)) is None:
        raise BenchFailed(f"expected {' or '.join(TASKS[name].noun for name in RACED)}, got {bundles[0].name}")
    on_gpu = on_gpu and task.races_on_gpu
    with tempfile.TemporaryDirectory(prefix="dcformer-bench-") as scratch:
        show("gathering images", 0)
        set_aside = 0 if on_gpu or options.calibration else LEAST_CALIBRATION
        workloads = [task.workload(folder, options.limit, set_aside, bundles) for folder in options.folders]
        workloads = workloads or made_up(Path(scratch))
        candidates: list[TuningTrial] = []
        if on_gpu:
            from ..gpu import nvjpeg
            from .gpu import gpu_contenders

            rows = gpu_contenders(options.models, options.gpu_backends, options.rgb_weights)
            notes.append(f"The RGB rows get the best of nvJPEG's methods: {', '.join(nvjpeg.working_methods())}.")
        else:
            calibration = calibration_files(options.calibration, workloads)
            show("preparing the RGB model, which takes a minute the first time", 0)
            cpu = task.cpu_rows(options, bundles)
            calibration = spread(calibration, cpu.baseline.most_calibrated)
            raced = [file for workload in workloads for file in workload.files]
            choices, candidates = tune(cpu.baseline, calibration, raced, options.plan, show)
            notes += [*cpu.notes, *_calibration_note(calibration, candidates)]
            rgb = [cpu.reference or contenders.usual(cpu.baseline), *contenders.tuned(cpu.baseline, choices)]
            rows = [replace(row, comparable=cpu.comparable) for row in rgb] + cpu.ours
        rows += [contenders.running(options.against)] if options.against else []
        with entered([replace(row, task=manifest.task) for row in rows], show) as entrants:
            gc.collect()
            gc.freeze()  # or whoever's turn it is pays for walking every library that the others loaded
            if (busy := psutil.cpu_percent(1)) > BUSY:
                notes.append(f"Other work took {busy:.0f}% of the processors just before the race, so trust no timing.")
            races = [race(entrants, workload, manifest, options.plan, show) for workload in workloads]
    gc.unfreeze()  # or Triton, which torch may have imported, prints its frozen objects at exit as leaks
    return Report(
        machine=cpu_name(), versions=_versions(), plan=options.plan, notes=notes, races=races, candidates=candidates
    )


def _on_gpu(options: BenchOptions) -> bool:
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


def _calibration_note(calibration: Sequence[Path], candidates: Sequence[TuningTrial]) -> list[str]:
    static = [each for each in candidates if RUNTIMES[each.runtime].calibrated]
    if all(each.obstacle for each in static):
        return [f"Static INT8 was not tried, so the tuned row may be slower than it could be: {static[0].obstacle}."]
    if calibration:
        return [f"Static INT8 was calibrated on {len(calibration)} images that were not raced."]
    failed = any(each.check and not each.check.passes for each in static)
    harm = (
        "and failed the gate, so the tuned row may be slower than it could be" if failed else "which costs it accuracy"
    )
    return [
        f"Static INT8 was calibrated on made-up pictures, {harm}. "
        "Race a larger folder, or give it other photos with --calibrate DIR."
    ]


def calibration_files(folder: Path | None, workloads: Sequence[Workload]) -> list[Path]:
    """The files of `folder`, or else the workloads' spare ones. None of them is raced, under any name."""
    raced = {checksum(file) for workload in workloads for file in workload.files if file.is_file()}
    offered = images_in(folder) if folder else [file for workload in workloads for file in workload.spare]
    files = [file for file in spread(offered, 10 * MOST_CALIBRATION) if file.is_file() and checksum(file) not in raced]
    if folder and not files:
        raise BadBenchData(f"every image in {folder} is also raced; calibrate on others")
    return spread(files, MOST_CALIBRATION) if folder or len(files) >= LEAST_CALIBRATION // 2 else []


def _versions() -> dict[str, str]:
    versions = {}
    for library in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return versions
