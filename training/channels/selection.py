"""A selection of frequency channels, as a file that any preset takes, and the heat that it is cut from."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ...frontend.spec import Channel, Scale
from ..errors import BadRun
from ..files import read_record

FORMAT_VERSION = 1
HEAT = "heat.json"


class Selection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    block: int = Field(ge=1)
    channels: tuple[Channel, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        Scale(self.block, self.block, (1, 1), self.channels)
        if len(set(self.channels)) < len(self.channels):
            raise ValueError("a channel is listed twice")
        return self


class Heat(Selection):
    """Every channel of a block, with the mean of its heatmap."""

    values: tuple[float, ...]

    @property
    def scores(self) -> list[float]:
        """From 0 for the coldest channel to 1 for the hottest."""
        low, high = min(self.values), max(self.values)
        if low == high:
            raise BadRun("every channel has the same heat, so the network has learnt nothing; train it for longer")
        return [(value - low) / (high - low) for value in self.values]

    def threshold_for(self, count: int) -> float:
        return sorted(self.scores, reverse=True)[:count][-1]

    def above(self, threshold: float) -> Selection:
        kept = (channel for channel, score in zip(self.channels, self.scores, strict=True) if score >= threshold)
        return Selection(block=self.block, channels=tuple(kept))


def read_heat(run: Path) -> Heat:
    return read_record(run / HEAT, Heat, FORMAT_VERSION, "the heat of each channel")


def read_selection(path: Path) -> Selection:
    return read_record(path, Selection, FORMAT_VERSION, "a selection, as `dcformer select` writes it")
