"""A report or an evaluation as tables and sentences."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...common.text import printable
from ...training.detection.scores import FIGURES
from ...training.mistakes import LISTED
from ..evaluation.classification import Evaluation
from ..evaluation.detection import DetectionEvaluation
from ..evaluation.quality import SkippedImage
from .report import Race, Report, Row, TuningTrial
from .turns import Speed

MATRIX_CLASSES = 12  # so that it fits a terminal


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1  # how many columns, from the left, hold words and not figures


def _figure(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def _ms(value: float | None) -> str:
    return _figure(value, ".2f" if value is not None and value < 10 else ".1f")


def _skipped(files: Sequence[SkippedImage]) -> Iterator[Table]:
    if files:
        rows = [(file.path, file.error) for file in files]
        yield Table(f"Left out of every figure: {len(files)}", ["file", "why"], rows, 2)


def _review(result: Evaluation | DetectionEvaluation) -> Iterator[Table | str]:
    names, counts = result.confusion.matrix(MATRIX_CLASSES)
    if names:
        yield Table(
            "Confusion matrix: a row for each true class, and a column for each answer",
            ["", *(f"({number})" for number in range(1, len(names) + 1))],
            [[f"({n}) {name}", *map(str, row)] for n, (name, row) in enumerate(zip(names, counts, strict=True), 1)],
        )
    if mistakes := result.mistakes:
        yield Table(
            f"Mistakes, the surest first: {len(mistakes)}" + ("; --json has them all" if mistakes[LISTED:] else ""),
            ["file", "truth", "answer", "score"],
            [(each.path, each.truth, each.answer, _figure(each.score, ".2f")) for each in mistakes[:LISTED]],
            3,
        )
    if result.trained_on:
        yield f"Left out, since the model was trained on them: {result.trained_on} images. --all scores them too."


def of_evaluation(result: Evaluation) -> Iterator[Table | str]:
    """The totals come last, where a terminal still shows them after a thousand classes."""
    rows = [(str(c.index), c.label, str(c.images), f"{c.top1:.1%}", f"{c.top5:.1%}") for c in result.classes]
    yield Table("By class", ["index", "label", "images", "top-1", "top-5"], rows, 2)
    yield from _review(result)
    yield from _skipped(result.skipped)
    shares = (f"{share:.1%}" for share in (result.top1, result.top5, result.calibration_error, result.sent_on))
    yield Table(
        f"All classes, on {result.model.backend} in {result.model.precision}",
        ["model", "images", "left out", "top-1", "top-5", "calibration error", "sent on"],
        [(result.model.name, str(result.images), str(len(result.skipped)), *shares)],
    )


def of_detection(result: DetectionEvaluation) -> Iterator[Table | str]:
    yield from _review(result)
    if result.skipped:
        yield Table(f"Left out of every figure: {len(result.skipped)}", ["file"], [[why] for why in result.skipped])
    if result.unknown:
        yield f"The model has no label for these, so each has an AP of 0: {', '.join(result.unknown)}"
    yield Table(
        f"{result.model.name} on the {result.images} images of {result.annotations}, "
        f"on {result.model.backend} in {result.model.precision}",
        ["", *FIGURES],
        [(kind, *(_figure(own.get(name), ".1%") for name in FIGURES)) for kind, own in result.precision.items()],
    )


def of_report(report: Report) -> Iterator[Table | str]:
    for race in report.races:
        yield f"## {race.workload}: {race.images} {'made-up ' * race.made_up}images, {race.timed_images} timed"
        yield from [race.note] if race.note else []
        yield from (table for table in _tables(race) if table.rows)
    if report.candidates:
        yield "## The tuned RGB row"
        yield _candidates(report.candidates)
    yield "## Summary"
    ours = report.races[0].ours
    yield f"Rounds: {report.plan.rounds}. {ours.name} ran on {ours.runs_on or report.machine}."
    if others := [(row.name, row.runs_on) for row in report.races[0].rows if row.runs_on and row is not ours]:
        yield Table("What the other rows ran on", ["", "runtime and precision"], others, 2)
    yield Table(
        f"How many times as fast {ours.name} is",
        ["images", "against", "mean latency", "p95 latency", f"images/s, {report.plan.clients[-1]} clients (by round)"],
        [
            (
                race.workload,
                ratio.against,
                f"{ratio.mean_latency:.2f}×",
                f"{ratio.p95_latency:.2f}×",
                "{:.2f}× ({:.2f} to {:.2f})".format(ratio.throughput, *ratio.throughput_range),
            )
            for race in report.races
            for ratio in race.ratios
        ],
        2,
    )
    for row in report.races[0].rows:
        if row.role == "twin":
            yield (
                f'"{row.name}" has every trick of ours that also works on pixels. The ratio against it is all that '
                "reading coefficients buys. The rest of the gain is from things that an RGB model can have too."
            )
    yield from report.notes
    if any(race.made_up for race in report.races):
        unsure = "A first pass is unsure of them and sends most on to the full one, which real photos seldom need. "
        yield (
            "These pictures are made up and show nothing, so agreement on them means little. "
            f"{unsure * (ours.sent_on is not None)}For figures that hold for you, race real photos: "
            "dcformer bench FOLDER"
        )


def _candidates(candidates: Sequence[TuningTrial]) -> Table:
    images = max(each.check.images for each in candidates if each.check)
    return Table(
        f"It is the fastest that passes the gate here. The network alone, and its answers on {images} raced images",
        ["", "outcome", "ms, one image", "images/s", "same as float32", "error in the logits"],
        [
            (
                each.runtime,
                each.outcome,
                _ms(each.latency_ms),
                _figure(each.images_per_second, ".1f"),
                _figure(each.check and each.check.agreement, ".1%"),
                _figure(each.check and each.check.logit_error, ".1%"),
            )
            for each in candidates
        ],
        2,
    )


def _tables(race: Race) -> Iterator[Table]:
    yield _speeds("Over HTTP", [(row, row.http) for row in race.rows], memory=True)
    yield _speeds("In process", [(row, row.in_process) for row in race.rows], memory=False)
    stages = list(dict.fromkeys(stage for row in (race.ours, *race.rows) for stage in row.stages_ms))
    yield Table(
        "Mean ms by stage, in process, one client",
        ["", *stages],
        [(row.name, *(_ms(row.stages_ms.get(stage)) for stage in stages)) for row in race.rows if row.stages_ms],
    )
    yield Table(
        "Front end alone, mean ms from bytes to the full pass's input",
        ["JPEG", "files", "libjpeg-turbo", "ours, one core", "ours, all cores"],
        [
            (
                side.coding,
                str(side.images),
                _ms(side.libjpeg_turbo_ms),
                *(f"{_ms(ms)} ({side.libjpeg_turbo_ms / ms:.1f}×)" for ms in (side.one_core_ms, side.all_cores_ms)),
            )
            for side in race.front_end
        ],
    )
    yield _answers(race)
    differences = race.ours.differences
    yield Table(
        f"Answers that differ: {len(differences)}" + (", all in the JSON" if differences[LISTED:] else ""),
        ["file", race.rows[0].name, race.ours.name],
        [(d.path, d.reference, d.answer) for d in differences[:LISTED] if not race.made_up],
        3,
    )
    yield from _skipped(race.skipped)


def _speeds(title: str, rows: Sequence[tuple[Row, list[Speed]]], memory: bool) -> Table:
    counts = max(([speed.clients for speed in speeds] for _, speeds in rows), key=len)
    return Table(
        f"{title}: ms for one client, and images a second by clients",
        ["", "mean", "p50", "p95", "p99", *(f"{count} at once" for count in counts), *["peak MiB"] * memory],
        [
            (
                row.name,
                *map(_ms, (speeds[0].mean_ms, speeds[0].p50_ms, speeds[0].p95_ms, speeds[0].p99_ms)),
                *(f"{speed.images_per_second:.{int(speed.images_per_second < 100)}f}" for speed in speeds),
                *[_figure(row.memory_mib, ".0f")] * memory,
            )
            for row, speeds in rows
            if speeds
        ],
    )


def _answers(race: Race) -> Table:
    columns = {
        "same top class": [row.agreement and row.agreement.same_top_class for row in race.rows],
        "top-5 overlap": [row.agreement and row.agreement.top5_overlap for row in race.rows],
        "top-1": [row.accuracy and row.accuracy.top1 for row in race.rows],
        "top-5": [row.accuracy and row.accuracy.top5 for row in race.rows],
        "calibration error": [row.accuracy and row.accuracy.calibration_error for row in race.rows],
        "same objects": [row.same_objects for row in race.rows],
        "box AP": [row.box_ap for row in race.rows],
        "sent on": [row.sent_on for row in race.rows],
    }
    columns = {name: values for name, values in columns.items() if any(value is not None for value in values)}
    rows = [(row.name, *(_figure(values[n], ".1%") for values in columns.values())) for n, row in enumerate(race.rows)]
    return Table(f"Answers, beside those of {race.rows[0].name}", ["", *columns], rows if columns else [])


def markdown(parts: Iterable[Table | str]) -> str:
    """Markdown whose columns line up, so that it reads as well in a terminal as in a page."""
    return "\n\n".join(printable(part) if isinstance(part, str) else _lined_up(part) for part in parts)


def _lined_up(table: Table) -> str:
    cells = [[printable(cell).replace("|", "\\|") for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width if n < table.names else "-" * (width - 1) + ":" for n, width in enumerate(widths)])
    lines = (
        " | ".join(f"{cell:{'<' if n < table.names else '>'}{widths[n]}}" for n, cell in enumerate(row))
        for row in cells
    )
    return f"{printable(table.title)}\n\n" + "\n".join(f"| {line} |" for line in lines)
