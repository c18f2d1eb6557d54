"""Runs one race: it compares the contenders' answers, then times them one at a time, in rounds."""

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...common.errors import ImageError
from ...common.host import core_count
from ...frontend.sources import encoded
from ...runtime.bundle.manifest import Manifest
from ...runtime.model import Model
from ...runtime.results import Detections
from ..errors import BadBenchData
from ..evaluation.quality import SkippedImage, TopClasses, full_model_share
from ..progress import Show
from .client import Clients, ask
from .contenders import Contender, InProcessModel
from .front_end import race_front_ends
from .processes import Service, started
from .report import Race, RacePlan, Row, runs_on
from .tasks import RACED
from .turns import Speed, Turn, alternating, call, stage_means
from .workloads import Workload, timed_sample

Answers = Mapping[Path, TopClasses | Detections | None]  # None: a reply in another form than ours
PAUSE = 0.05  # seconds between turns, for the last contender's threads to stop spinning
LEAST_SLICE = 8


@dataclass(eq=False)
class Entrant:
    """A contender whose model is loaded, or whose service has started."""

    contender: Contender
    model: InProcessModel | None
    service: Service | None

    @property
    def work(self) -> Callable[..., Any]:
        return getattr(self.model, self.contender.task)

    def answer(self, file: Path) -> TopClasses | Detections | ImageError | None:
        try:
            data = bytes(encoded(file))
            if self.model:
                return RACED[self.contender.task].answer(self.work, data)
            return _parsed(ask(self.service.endpoint, data)) if self.service else None
        except ImageError as error:
            return error.with_traceback(None)


@dataclass
class Measurements:
    """One entrant's turns on one workload, by the number of clients."""

    http: dict[int, list[Turn]] = field(default_factory=lambda: defaultdict(list))
    in_process: dict[int, list[Turn]] = field(default_factory=lambda: defaultdict(list))
    memory: float | None = None


@contextlib.contextmanager
def entered(contenders: Sequence[Contender], show: Show) -> Iterator[list[Entrant]]:
    with contextlib.ExitStack() as stack:
        models = []
        for number, contender in enumerate(contenders):
            show(f"loading {contender.name}", number / len(contenders))
            models.append(stack.enter_context(contextlib.closing(contender.load())) if contender.load else None)

        def start(contender: Contender) -> Service | None:
            return stack.enter_context(started(contender.service, contender.task)) if contender.service else None

        show("starting the services", 0)
        with ThreadPoolExecutor(core_count()) as pool:  # their kernels and engines are now in the cache
            services = list(pool.map(start, contenders))
        yield list(map(Entrant, contenders, models, services))


def race(entrants: Sequence[Entrant], workload: Workload, manifest: Manifest, plan: RacePlan, show: Show) -> Race:
    """`manifest` is our first model's."""
    rows: dict[str, list[Entrant]] = defaultdict(list)
    for entrant in entrants:
        rows[entrant.contender.name].append(entrant)
    answers, files, skipped = _answers([modes[0] for modes in rows.values()], workload, show)
    sample = timed_sample(files, workload.most_timed)
    records = _timings(entrants, sample, plan, lambda what, done: show(f"{workload.name}: {what}", done))
    show(f"{workload.name}: the front end alone", 1)
    judge = partial(_judged, reference=answers[entrants[0].contender.name], workload=workload, labels=manifest.labels)
    return Race(
        workload=workload.name,
        made_up=workload.made_up,
        images=len(files),
        timed_images=len(sample),
        rows=[
            judge(_row(modes[0], [records[mode] for mode in modes]), modes[0], answers[name])
            for name, modes in rows.items()
        ],
        front_end=race_front_ends([file.read_bytes() for file in sample], manifest.spec, plan),
        skipped=skipped,
        note=workload.note,
    )


def _parsed(reply: bytes) -> TopClasses | None:
    try:
        best = json.loads(reply)["predictions"]
        return TopClasses(tuple(int(prediction["index"]) for prediction in best[:5]), float(best[0]["score"]))
    except (ValueError, LookupError, TypeError):
        return None


def _answers(
    entrants: Sequence[Entrant], workload: Workload, show: Show
) -> tuple[dict[str, Answers], list[Path], list[SkippedImage]]:
    """A file that one row cannot answer is left out for all."""
    answers, files, skipped = {}, list(workload.files), []
    for entrant in entrants:
        name, own = entrant.contender.name, {}
        with ThreadPoolExecutor(core_count()) as pool:
            for done, (outcome, file) in enumerate(zip(pool.map(entrant.answer, files), files, strict=True)):
                show(f"{workload.name}: answers of {name}", done / len(files))
                if isinstance(outcome, ImageError):
                    skipped.append(SkippedImage(path=str(file), error=f"{name}: {outcome}"))
                else:
                    own[file] = outcome
        answers[name], files = own, list(own)
        if not files:
            raise BadBenchData(f"no image of {workload.name} was answered; {skipped[-1].path}: {skipped[-1].error}")
    return {name: {file: own[file] for file in files} for name, own in answers.items()}, files, skipped


def _timings(
    entrants: Sequence[Entrant], files: Sequence[Path], plan: RacePlan, show: Show
) -> dict[Entrant, Measurements]:
    """In a round all meet the same images: a slice of the files, or all of them where they are few."""
    records = {entrant: Measurements() for entrant in entrants}
    images = {file: file.read_bytes() for file in files}

    def in_process(entrant: Entrant, files: Sequence[Path], clients: int, seconds: float) -> Turn:
        return call(entrant.work, [images[file] for file in files], clients, seconds)

    with Clients(plan.processes) as http:
        for done, (entrant, record) in enumerate(records.items()):
            show(f"memory of {entrant.contender.name}", done / len(records))
            if service := entrant.service:  # this is its warm-up too
                record.memory = service.peak_memory(partial(http.drive, service.endpoint, files, plan.clients[-1], 0))
        heats = [
            (clients, partial(in_process, entrant), record.in_process)
            for clients in sorted({1, plan.clients[-1]})
            for entrant, record in records.items()
            if entrant.model
        ] + [
            (clients, partial(http.drive, entrant.service.endpoint), record.http)
            for clients in plan.clients
            for entrant, record in records.items()
            if entrant.service
        ]
        slices = plan.rounds if len(files) >= LEAST_SLICE * plan.rounds else 1
        for number in range(plan.rounds):
            part = files[number % slices :: slices]
            for done, (clients, run, turns) in enumerate(alternating(heats, number)):
                show(f"round {number + 1} of {plan.rounds}", (number + done / len(heats)) / plan.rounds)
                time.sleep(PAUSE)
                run(part[-1:], 1, 0)  # the others have pushed its weights out of the caches
                turns[clients].append(run(part, clients, plan.seconds))
    return records


def _best(modes: Sequence[Mapping[int, list[Turn]]]) -> list[Speed]:
    best = []
    for clients in sorted(modes[0]):
        speeds = [Speed.of(turns[clients], clients) for turns in modes]
        lowest = {name: min(getattr(s, name) for s in speeds) for name in Speed.model_fields if name.endswith("_ms")}
        best.append(max(speeds, key=lambda speed: speed.images_per_second).model_copy(update=lowest))
    return best


def _row(entrant: Entrant, modes: Sequence[Measurements]) -> Row:
    info = entrant.model.info if isinstance(entrant.model, Model) else None
    stages = [stage_means(mode.in_process.get(1, [])) for mode in modes]
    return Row(
        name=entrant.contender.name,
        role=entrant.contender.role,
        runs_on=runs_on(info) if info else entrant.contender.runs_on,
        http=_best([mode.http for mode in modes]),
        in_process=_best([mode.in_process for mode in modes]),
        stages_ms=min(stages, key=lambda means: sum(means.values())),
        memory_mib=min((mode.memory for mode in modes if mode.memory), default=None),
    )


def _judged(
    row: Row, entrant: Entrant, answers: Answers, reference: Answers, workload: Workload, labels: Sequence[str]
) -> Row:
    own: dict[Path, Any] = {file: answer for file, answer in answers.items() if answer}
    theirs: dict[Path, Any] = {
        file: answer for file, answer in reference.items() if answer and answers is not reference
    }
    if len(own) < len(answers):
        return row
    if isinstance(entrant.model, Model) and len(entrant.model.bundle.manifest.passes) > 1:
        row.full_model_share = full_model_share([*own.values()])
    task, comparable = RACED[entrant.contender.task], entrant.contender.comparable
    if comparable or task.scored_by_name:
        task.judge(row, own, theirs if comparable else {}, workload, labels)
    return row
