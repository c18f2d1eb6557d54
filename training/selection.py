"""A selection of frequency channels: the JSON file that `dcformer select` writes and `--selection` takes."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..frontend.spec import Channel, Scale
from .files import read_record

FORMAT_VERSION = 1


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


def read_selection(path: Path) -> Selection:
    return read_record(path, Selection, FORMAT_VERSION, "a selection, as `dcformer select` writes it")
