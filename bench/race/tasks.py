"""What differs between a race of classifiers and one of detectors: the images, the RGB rows, and the scoring."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...export.detection.agreement import same_objects
from ...models.detr.coco import CATEGORIES
from ...models.weights.repository import Repository
from ...runtime.bundle.folder import Bundle
from ...runtime.results import Detections
from ...runtime.tasks.classify import CLASSIFY
from ...runtime.tasks.detect import DETECT
from ...training.detection.scores import average_precision, coco_results
from ..baselines.baseline import Baseline
from ..baselines.classifier_weights import RgbWeights, TransformersWeights
from ..errors import BenchFailed
from ..evaluation.quality import Accuracy, Agreement, TopClasses
from . import contenders
from .contenders import Contender
from .options import BenchOptions
from .report import Difference, Row
from .workloads import Workload, from_folder, from_objects


@dataclass(frozen=True)
class CpuRows:
    baseline: Baseline  # for the usual and the tuned RGB row
    ours: list[Contender]  # those that run on our backends
    comparable: bool = True  # whether the baseline has our models' classes
    notes: Sequence[str] = ()
    reference: Contender | None = None  # the model as its publisher serves it, where that is not the usual RGB row


@dataclass(frozen=True)
class RacedTask[A]:
    workload: Callable[[Path, int, int, Sequence[Bundle]], Workload]
    cpu_rows: Callable[[BenchOptions, Sequence[Bundle]], CpuRows]
    answer: Callable[[Callable[..., Any], bytes], A]  # from a model's method and an image, what `judge` compares
    judge: Callable[[Row, Mapping[Path, A], Mapping[Path, A], Workload, Sequence[str]], None]
    races_on_gpu: bool = False
    scored_by_name: bool = False  # so that a row has an accuracy even where its classes are not the reference's


def _classifier_rows(options: BenchOptions, bundles: Sequence[Bundle]) -> CpuRows:
    repository, reference = Repository.find(options.baseline or options.models[0]), None
    if repository and not repository.is_timm:
        weights, reference = TransformersWeights(repository), contenders.in_transformers(repository)
    else:
        weights = RgbWeights(options.baseline, options.architecture, bundles[0].manifest.weights)
    own = [contenders.same_backend(weights.original, options.models[0], "cpu")]
    own += [contenders.ours(model, "cpu") for model in options.models]
    theirs = weights.recipe.classes
    if {len(bundle.manifest.labels) for bundle in bundles} == {theirs}:
        return CpuRows(weights, own, reference=reference)
    note = f"No answers are compared: the RGB weights have {theirs} classes, and one of our models has not."
    return CpuRows(weights, [replace(row, comparable=False) for row in own], False, [note], reference)


def _detector_rows(options: BenchOptions, bundles: Sequence[Bundle]) -> CpuRows:
    """The RGB rows run on the CPU, so ours do too."""
    from ..baselines.detr_weights import DetrWeights

    if options.device == "gpu" or options.baseline:
        raise BenchFailed("detectors race against RGB DETR on the CPU; leave out --device and --baseline")
    own = [
        replace(contenders.ours(model, "cpu"), comparable=bundle.manifest.indices == tuple(CATEGORIES))
        for model, bundle in zip(options.models, bundles, strict=True)
    ]
    return CpuRows(DetrWeights(), own)


def judge_classes(
    row: Row,
    own: Mapping[Path, TopClasses],
    reference: Mapping[Path, TopClasses],
    workload: Workload,
    labels: Sequence[str],
) -> None:
    def named(answer: TopClasses) -> str:
        index = answer.classes[0]
        return f"{labels[index] if 0 <= index < len(labels) else 'unknown'} ({index})"

    if scored := [file for file in own if file in workload.truths]:
        row.accuracy = Accuracy.of([own[file] for file in scored], [workload.truths[file] for file in scored])
    if len(reference) == len(own):
        row.agreement = Agreement.of([*own.values()], [*reference.values()])
        best = ((file, named(reference[file]), named(own[file])) for file in own)
        row.differences = [Difference(path=str(file), reference=a, answer=b) for file, a, b in best if a != b]


def judge_objects(
    row: Row, own: Mapping[Path, Detections], reference: Mapping[Path, Detections], workload: Workload, _: Sequence[str]
) -> None:
    if workload.split and (scored := [each for each in workload.split.pictures if each.path in own]):
        split = replace(workload.split, pictures=scored)
        results = [result for each in split.pictures for result in coco_results(split, each, own[each.path].detections)]
        row.box_ap = average_precision(split, results)["box"].get("AP")
    if len(reference) == len(own):
        row.same_objects = same_objects(*([each.detections for each in side.values()] for side in (own, reference)))


RACED: dict[str, RacedTask[Any]] = {
    CLASSIFY.name: RacedTask(
        from_folder,
        _classifier_rows,
        lambda classify, data: TopClasses.of(classify(data)),
        judge_classes,
        races_on_gpu=True,
    ),
    DETECT.name: RacedTask(
        from_objects, _detector_rows, lambda detect, data: detect(data, threshold=0), judge_objects, scored_by_name=True
    ),
}
