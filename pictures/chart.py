"""A benchmark's report as a chart. `python -m dcformer.pictures.chart REPORT.json CHART.png` draws a saved one."""

import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..bench.race.report import Race, Report, Role, Row
from .style import BLUE, GREY, ORANGE, PALE_BLUE, PALE_GREY, plain

COLOURS = {Role.REFERENCE: PALE_GREY, Role.RIVAL: GREY, Role.SAME_BACKEND: ORANGE, Role.OURS: PALE_BLUE}


def _bars(axes: Axes, race: Race, values: list[float], labels: list[str]) -> None:
    colours = [BLUE if row is race.ours else COLOURS[row.role] for row in race.rows]
    bars = axes.barh(range(len(values)), values, 0.72, color=colours)
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set(xlim=(0, max(values) * 1.55), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(length=0)


def _name(row: Row) -> str:
    """Our own runtime is named at the foot of the chart."""
    runtimes = row.runs_on.split("; ") if row.runs_on and row.role in (Role.REFERENCE, Role.RIVAL) else []
    return "\n".join(map(plain, [row.name + " (in process)" * (not row.http), *runtimes]))


def chart(report: Report) -> Figure:
    """A column for each workload: latency above, throughput below."""
    races, rows = report.races, report.races[0].rows
    figure = Figure(figsize=(3.0 + max(5.4, 2.9 * len(races)), 1.9 + 0.8 * len(rows)), layout="constrained")
    halves = figure.add_gridspec(2)
    upper, lower = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    above, below = (part.subplots(1, len(races), sharey=True, squeeze=False)[0] for part in (upper, lower))
    for race, latency, throughput in zip(races, above, below, strict=True):
        alone = [row.speeds[0] for row in race.rows]
        rates = [row.speeds[-1].images_per_second for row in race.rows]
        _bars(latency, race, [s.mean_ms for s in alone], [f"{s.mean_ms:.1f} ({s.p99_ms:.1f})" for s in alone])
        _bars(throughput, race, rates, [f"{rate:,.{int(rate < 10)}f}" for rate in rates])
        for axes in (latency, throughput):
            axes.set_title(plain(race.workload) + ", made up" * race.made_up, loc="left", fontsize=10)
    names = [_name(row) for row in rows]
    for axes in (above[0], below[0]):
        axes.set_yticks(range(len(rows)), names, fontsize=8)
        axes.invert_yaxis()
    heading = {"x": 0.005, "ha": "left", "fontsize": 11, "fontweight": "bold"}
    upper.suptitle("Mean (p99) milliseconds over HTTP, one client: less is better", **heading)
    lower.suptitle(f"Images a second over HTTP, {report.plan.clients[-1]} clients: more is better", **heading)
    figure.supxlabel(plain(races[0].ours.runs_on or report.machine), x=0.995, ha="right", fontsize=8, color="#57606a")
    return figure


def draw(report: Report, path: Path) -> None:
    chart(report).savefig(path, dpi=150, facecolor="white")


if __name__ == "__main__":
    draw(Report.model_validate_json(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2]))
