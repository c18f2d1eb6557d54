"""Compares each R-CNN with the same heads on an RGB backbone: FLOPs, and latency on one picture of the largest size."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial

from pydantic import BaseModel

from ...export.samples import dead_leaves
from ...hub.store import resolve
from ...models.presets import PRESETS
from ...models.rcnn.presets import RcnnPreset
from ...runtime.backends.table import check_backend
from ..progress import Show
from ..tables import Table
from .options import BenchOptions
from .report import runs_on
from .turns import Speed, Turn, alternating, call, stage_means


class RcnnRow(BaseModel):
    name: str
    runs_on: str
    parameters: int
    trunk_gflops: float
    heads_gflops: float
    speed: Speed
    stages_ms: dict[str, float]


class Pair(BaseModel):
    width: int
    height: int
    rgb: RcnnRow
    ours: RcnnRow


class RcnnReport(BaseModel):
    format_version: int = 1
    pairs: list[Pair]


def is_asked_for(options: BenchOptions) -> bool:
    """On folders of photos, or against a service, a trained R-CNN races as any detector does."""

    def is_rcnn(model: str) -> bool:
        return isinstance(PRESETS[model], RcnnPreset) if model in PRESETS else bool(resolve(model).manifest.trunks)

    others = options.folders or options.against or options.baseline or options.calibration
    return not others and all(map(is_rcnn, options.models))


def run(options: BenchOptions, show: Show) -> RcnnReport:
    check_backend(options.device)
    return RcnnReport(pairs=[race(model, options.device, options.plan.rounds, show) for model in options.models])


def race(name: str, backend: str, rounds: int, show: Show) -> Pair:
    from .rcnn_sides import Side

    ours = Side.of(name)
    width, height = max(ours.design.longest, ours.design.size * 5 // 3), ours.design.size
    dead_leaves(width, height, 0).save(file := io.BytesIO(), "JPEG", quality=90)
    with contextlib.ExitStack() as stack:
        entrants = []
        for side in ours.on_rgb(), ours:
            show(f"preparing {side.name}, which takes a minute or two the first time", 0)
            entrants.append((side, stack.enter_context(side.load(backend)), list[Turn]()))
        for number in range(rounds):
            show(f"{ours.name}: round {number + 1} of {rounds}", number / rounds)
            for _, model, turns in alternating(entrants, number):
                turns.append(call(partial(model.detect, threshold=0, masks=model.info.masks), [file.getvalue()], 1, 0))
    rgb, own = (
        RcnnRow(
            name=side.name,
            runs_on=runs_on(model.info),
            speed=Speed.of(turns, 1),
            stages_ms=stage_means(turns),
            **side.cost()._asdict(),
        )
        for side, model, turns in entrants
    )
    return Pair(width=width, height=height, rgb=rgb, ours=own)


def tables(report: RcnnReport) -> Iterator[Table | str]:
    for pair in report.pairs:
        yield Table(
            f"A picture of {pair.height}×{pair.width}, with every proposal and mask; the trunk on {pair.ours.runs_on}",
            ["", "M parameters", "trunk GFLOPs", "heads GFLOPs", "all GFLOPs", "median ms", "as fast"],
            [
                (
                    row.name,
                    *(f"{n:.1f}" for n in (row.parameters / 1e6, row.trunk_gflops, row.heads_gflops)),
                    f"{row.trunk_gflops + row.heads_gflops:.1f}",
                    f"{row.speed.p50_ms:.0f}",
                    f"{pair.rgb.speed.p50_ms / row.speed.p50_ms:.2f}×",
                )
                for row in (pair.rgb, pair.ours)
            ],
        )
    yield "Presets and the RGB rows were timed with seeded weights, so these rows say nothing of accuracy."
