"""A benchmark's report as tables and sentences."""

from collections.abc import Iterator, Sequence

from ...training.mistakes import LISTED
from ..evaluation.tables import of_skipped
from ..tables import Table, figure
from .report import Race, Report, Role, Row, TuningTrial
from .turns import Speed


def _ms(value: float | None) -> str:
    return figure(value, ".2f" if value is not None and value < 10 else ".1f")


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
        if row.role is Role.SAME_BACKEND:
            yield (
                f'"{row.name}" has every trick of ours that also works on pixels. The ratio against it is all that '
                "reading coefficients buys. The rest of the gain is from things that an RGB model can have too."
            )
    yield from report.notes
    if any(race.made_up for race in report.races):
        unsure = "The draft is unsure of them, so most need the full model, which real photos seldom do. "
        yield (
            "These pictures are made up and show nothing, so agreement on them means little. "
            f"{unsure * (ours.full_model_share is not None)}For figures that hold for you, race real photos: "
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
                figure(each.images_per_second, ".1f"),
                figure(each.check and each.check.agreement, ".1%"),
                figure(each.check and each.check.logit_error, ".1%"),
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
        "Front end alone, mean ms from bytes to the full model's input",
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
    yield from of_skipped(race.skipped)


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
                *[figure(row.memory_mib, ".0f")] * memory,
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
        "needed the full model": [row.full_model_share for row in race.rows],
    }
    columns = {name: values for name, values in columns.items() if any(value is not None for value in values)}
    rows = [(row.name, *(figure(values[n], ".1%") for values in columns.values())) for n, row in enumerate(race.rows)]
    return Table(f"Answers, beside those of {race.rows[0].name}", ["", *columns], rows if columns else [])
