"""A row's answers, beside the truth and beside the reference's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...runtime.results import Detections
from ...training.detection.scores import average_precision, coco_results
from ..evaluation.detection import same_objects
from ..evaluation.quality import Accuracy, Agreement, TopClasses
from .report import Difference, Row
from .workloads import Workload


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
    row: Row, own: Mapping[Path, Detections], reference: Mapping[Path, Detections], workload: Workload
) -> None:
    if workload.split and (scored := [each for each in workload.split.pictures if each.path in own]):
        split = replace(workload.split, pictures=scored)
        results = [result for each in split.pictures for result in coco_results(split, each, own[each.path].detections)]
        row.box_ap = average_precision(split, results)["box"].get("AP")
    if len(reference) == len(own):
        row.same_objects = same_objects([*own.values()], [*reference.values()])
