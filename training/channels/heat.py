"""How much each frequency channel matters, as `dcformer select` stores it, and the selections that are cut from it."""

from pathlib import Path

from ..errors import BadRun
from ..files import read_record
from ..selection import FORMAT_VERSION, Selection

HEAT = "heat.json"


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
