"""The small file that ships with a preset, because a first start has no images to calibrate on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ...common.errors import ExportFailed
from ...models.weights.sources import Pretrained
from ...runtime.bundle.early_exit import ExitRule

FORMAT_VERSION = "2"


@dataclass(frozen=True)
class Tuning:
    ranges: dict[str, Mapping[str, np.ndarray]]  # by graph, and by layer
    refit: dict[str, np.ndarray]  # what to add to the draft's parameters, by name
    exit_rule: ExitRule | None = None  # the draft's

    def save(self, path: Path, source: Pretrained) -> None:
        tensors = {f"refit/{name}": change for name, change in self.refit.items()}
        for graph, ranges in self.ranges.items():
            tensors |= {f"ranges/{graph}/{layer}": limits for layer, limits in ranges.items()}
        halves = {name: array.astype(np.float16) for name, array in tensors.items()}
        assert source.sha256, "a tuning belongs to weights with a checksum"
        metadata = {"format_version": FORMAT_VERSION, "weights": source.sha256}
        if self.exit_rule:
            metadata["exit_rule"] = self.exit_rule.model_dump_json()
        path.write_bytes(safetensors.numpy.save(halves, metadata))

    @classmethod
    def load(cls, path: Path, source: Pretrained) -> "Tuning":
        ranges: dict[str, dict[str, np.ndarray]] = {}
        refit = {}
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := metadata.get("format_version")) != FORMAT_VERSION:
                raise ExportFailed(f"expected format {FORMAT_VERSION} in {path}, got {version}; tune the weights again")
            if metadata.get("weights") != source.sha256:
                raise ExportFailed(f"{path} was not made for the weights {source.repository}; tune them again")
            for key in sorted(file.keys()):
                kind, name, *layer = key.split("/")
                array = file.get_tensor(key).astype(np.float32)
                if kind == "refit":
                    refit[name] = array
                else:
                    ranges.setdefault(name, {})["/".join(layer)] = array
        rule = metadata.get("exit_rule")
        return cls(dict(ranges), refit, ExitRule.model_validate_json(rule) if rule else None)
