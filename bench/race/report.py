"""What a run of `bench` found. The JSON, the tables and the chart are all made from it."""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, computed_field

from ...runtime.results import BackendInfo
from ..evaluation.quality import STORED_AS_SENT_ON, Accuracy, Agreement, Check, SkippedImage
from .turns import Speed


def runs_on(info: BackendInfo) -> str:
    """How a report names one of our backends."""
    return ", ".join(filter(None, (info.backend, info.precision, info.isa, info.device)))


class RacePlan(BaseModel):
    rounds: int = 3
    seconds: float = 0.4  # the least that a turn lasts
    clients: tuple[int, ...] = (1, 2, 8)  # rising, from 1
    processes: int = 1  # that the HTTP clients are spread over


class Difference(BaseModel):
    path: str
    reference: str  # a class, as "label (index)"
    answer: str


class Role(StrEnum):
    """What a row is there for. The values are those that reports store."""

    REFERENCE = "reference"  # RGB as its publisher runs it; the other rows' answers are compared with its own
    RIVAL = "rival"  # a tuned RGB model, or the user's service
    SAME_BACKEND = "twin"  # RGB with our backend, draft and server, so that only the front end differs
    OURS = "ours"


class Row(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    name: str
    role: Role
    runs_on: str | None = None
    http: list[Speed] = []  # by the number of clients
    in_process: list[Speed] = []
    stages_ms: dict[str, float] = {}
    memory_mib: float | None = None
    accuracy: Accuracy | None = None
    agreement: Agreement | None = None
    box_ap: float | None = None
    same_objects: float | None = None
    full_model_share: Annotated[float | None, STORED_AS_SENT_ON] = None
    differences: list[Difference] = []

    @property
    def speeds(self) -> list[Speed]:
        return self.http or self.in_process


class Ratio(BaseModel):
    """The first of our rows beside another. Above 1, ours is faster."""

    against: str
    mean_latency: float
    p95_latency: float
    throughput: float  # at the most clients
    throughput_range: tuple[float, float]  # over the rounds


class FrontEnd(BaseModel):
    """Milliseconds from a JPEG's bytes to the full model's input."""

    coding: str
    images: int
    libjpeg_turbo_ms: float
    one_core_ms: float
    all_cores_ms: float


class Race(BaseModel):
    workload: str
    made_up: bool
    images: int
    timed_images: int
    rows: list[Row]
    front_end: list[FrontEnd]
    skipped: list[SkippedImage]
    note: str | None = None

    @property
    def ours(self) -> Row:
        return next(row for row in self.rows if row.role is Role.OURS)

    @computed_field
    @property
    def ratios(self) -> list[Ratio]:
        ratios = []
        for row in self.rows:
            ours, theirs = (self.ours.http, row.http) if row.http else (self.ours.in_process, row.in_process)
            if row.role is not Role.OURS and ours and theirs:
                rounds = [a / b for a, b in zip(ours[-1].rates_by_round, theirs[-1].rates_by_round, strict=True)]
                ratios.append(
                    Ratio(
                        against=row.name,
                        mean_latency=theirs[0].mean_ms / ours[0].mean_ms,
                        p95_latency=theirs[0].p95_ms / ours[0].p95_ms,
                        throughput=ours[-1].images_per_second / theirs[-1].images_per_second,
                        throughput_range=(min(rounds), max(rounds)),
                    )
                )
        return ratios


class TuningTrial(BaseModel):
    """A runtime and precision that the tuned RGB row could have had. Its speeds are of the network alone."""

    runtime: str
    latency_ms: float | None = None  # with every core on one image
    images_per_second: float | None = None  # with an image on each core
    check: Check | None = None  # None: its speed settled the matter
    chosen_for: list[str] = []  # "latency" and "throughput"
    obstacle: str | None = None  # why it was not tried

    @computed_field
    @property
    def outcome(self) -> str:
        if self.chosen_for:
            return f"chosen for {' and '.join(self.chosen_for)}"
        if self.obstacle:
            return f"not tried: {self.obstacle}"
        return "failed the gate" if self.check and not self.check.passes else "slower"


class Report(BaseModel):
    format_version: int = Field(default=1, le=1)
    machine: str
    versions: dict[str, str]
    plan: RacePlan
    notes: list[str]
    races: list[Race]
    candidates: list[TuningTrial] = []  # for the tuned RGB row on a CPU
