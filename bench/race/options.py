"""What the user asks of `dcformer bench`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...models.presets import DEFAULT
from .client import Endpoint
from .report import RacePlan


@dataclass(frozen=True)
class BenchOptions:
    folders: Sequence[Path] = ()  # none: made-up pictures
    models: Sequence[str] = (DEFAULT, "dcformer-swin-t")  # ratios are given for the first
    device: str = "auto"  # or "cpu" or "gpu"
    against: Endpoint | None = None
    baseline: str | None = None
    architecture: str | None = None
    calibration: Path | None = None
    limit: int = 200
    plan: RacePlan = field(default_factory=RacePlan)
    gpu_backends: Sequence[str] = ()  # none: those that suit the GPU
    rgb_weights: Path | None = None  # for the GPU's timm rows, in place of a download
