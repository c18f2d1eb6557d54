"""The small file that ships with a preset, because a first start has no images to calibrate on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ..models.sources import Pretrained
from .parity import ExportFailed

FORMAT_VERSION = "1"


@dataclass(frozen=True)
class Tuning:
    ranges: dict[str, Sequence[np.ndarray]]  # by graph
    refit: dict[str, np.ndarray]  # what to add to the draft's parameters, by name

    def save(self, path: Path, source: Pretrained) -> None:
        tensors = {f"refit/{name}": change for name, change in self.refit.items()}
        for graph, ranges in self.ranges.items():
            tensors |= {f"ranges/{graph}/{layer:03}": limits for layer, limits in enumerate(ranges)}
        halves = {name: array.astype(np.float16) for name, array in tensors.items()}
        assert source.sha256, "a tuning belongs to weights with a checksum"
        path.write_bytes(safetensors.numpy.save(halves, {"format_version": FORMAT_VERSION, "weights": source.sha256}))

    @classmethod
    def load(cls, path: Path, source: Pretrained) -> "Tuning":
        ranges: dict[str, list[np.ndarray]] = {}
        refit = {}
        with safetensors.safe_open(path, "numpy") as file:
            if file.metadata() != {"format_version": FORMAT_VERSION, "weights": source.sha256}:
                raise ExportFailed(f"{path} was not made for the weights {source.repository}; tune them again")
            for key in sorted(file.keys()):
                kind, name, *_ = key.split("/")
                array = file.get_tensor(key).astype(np.float32)
                if kind == "refit":
                    refit[name] = array
                else:
                    ranges.setdefault(name, []).append(array)
        return cls(dict(ranges), refit)
