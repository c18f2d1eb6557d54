"""What the user asked of a run. Its folder keeps this, so that a resumed run is the same run."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from .errors import BadRun
from .selection import Selection

Precision = Literal["auto", "bfloat16", "float16", "float32"]

# How a run is carried out, not what it learns. The data may move, since its fingerprint is checked.
_FREE = frozenset({"data", "micro_batch", "precision", "workers", "eval_every", "save_every"})

ARCHITECTURE = {"size", "block", "tau", "compression", "embedding", "domain", "backbone", "width", "depths"}


class RunSettings(BaseModel):
    """One field for each option of `dcformer train`. None leaves the choice to the recipe or the preset."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: str
    data: Path
    recipe: str | None = None
    from_scratch: bool = False
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    seed: int = 0
    val_share: float = 0.1
    flip: bool | None = None

    size: int | None = None
    block: int | None = None
    tau: int | None = None
    compression: str | None = None
    selection: tuple[Selection, ...] = ()
    embedding: bool | None = None
    domain: str | None = None
    backbone: str | None = None
    width: int | None = None
    depths: tuple[int, ...] | None = None

    micro_batch: int | None = None
    precision: Precision = "auto"
    workers: int | None = None
    eval_every: int | None = None  # epochs
    save_every: float = 120  # seconds

    # Not options, but how the run began.
    processes: int = 1
    format1: bool = False  # its record has that format, so it keeps the data and the schedule that went with it

    def name_of(self, image: Path) -> Path:
        """From the data's folder or the CSV's, so that the data may move."""
        root = self.data.parent if self.data.is_file() else self.data
        return image.relative_to(root) if image.is_relative_to(root) else image

    def refuse(self, *names: str, by: str = "") -> None:
        """For the options that the preset, or whatever `by` names, has no use for."""
        for name in names:
            if getattr(self, name) != RunSettings.model_fields[name].default:
                raise BadRun(f"{by or self.preset} does not take {_option(name)}; leave it out")

    def resumed_with(self, given: "RunSettings") -> "RunSettings":
        """Options that were left out stay as they were."""
        for name in sorted(given.model_fields_set - _FREE):
            before, now = getattr(self, name), getattr(given, name)
            if before != now:
                was = "another selection" if name == "selection" else "the default" if before is None else before
                raise BadRun(
                    f"cannot change {_option(name)} on resuming: the run has {was}; "
                    "leave it as it was, or start a new run in another folder"
                )
        return self.model_copy(update={name: getattr(given, name) for name in given.model_fields_set & _FREE})


def _option(name: str) -> str:
    return "the preset" if name == "preset" else "--" + name.replace("_", "-")
