"""The base class for an RGB model's weights. It converts them for each runtime once, and caches the graphs."""

import contextlib
import hashlib
import shutil
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import ImageError
from ...common.files import atomic_folder, cache_folder, checksum
from ...frontend.sources import encoded
from ..errors import BadBenchData
from ..evaluation.quality import Check
from ..samples import made_up_jpeg
from . import quantization
from .runtimes import REFERENCE, Runtime

ONNX_GRAPH, OPENVINO_GRAPH = "graph.onnx", "graph.xml"
VERSION = 2  # raise it when a cached graph would now be made in another way
MADE_UP_SEEDS = range(1000, 1032)  # far from the seeds of the samples that are reported on
Outputs = Sequence[Sequence[np.ndarray]]  # for each image


class Baseline(ABC):
    name: str
    identity: object  # of the weights
    row: Any  # the class that answers for an image, from a graph, a runtime and a mode; its module also serves it
    hybrid = False  # whether a convolutional network comes before its transformer
    most_calibrated = 100  # images
    most_checked = 200

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write `ONNX_GRAPH` in float32, and as JSON whatever `row` has to find beside a graph."""

    @abstractmethod
    def network_input(self, data: bytes) -> np.ndarray:
        """A batch of this one image, as the tuned row reads it."""

    @abstractmethod
    def check(self, found: Outputs, expected: Outputs) -> Check:
        """The gate, against the float32 network's outputs."""

    def openvino_model(self) -> Any:
        """In float32, for a batch of one."""
        import openvino as ov

        model = ov.Core().read_model(self.graph())
        model.reshape([1, *list(model.input().partial_shape)[1:]])
        return model

    def inputs(self, files: Sequence[Path]) -> Iterator[np.ndarray]:
        """Those of the files that can be read."""
        for file in files:
            with contextlib.suppress(ImageError):
                yield self.network_input(bytes(encoded(file)))

    def graph(self, runtime: Runtime = REFERENCE, calibration: Sequence[Path] = ()) -> Path:
        """Static INT8 is calibrated on these files, or on made-up pictures if there are none."""
        key: list[object] = [VERSION, self.identity, runtime.library]
        if "INT8" in runtime.precision:
            key.append(runtime.name)
        if runtime.calibrated:
            key += [version("nncf"), *map(checksum, calibration)]
        if runtime.library == "OpenVINO":
            key.append(version("openvino"))
        folder = cache_folder() / "baselines" / hashlib.sha256(repr(key).encode()).hexdigest()[:12]
        name = OPENVINO_GRAPH if runtime.library == "OpenVINO" else ONNX_GRAPH
        if not folder.exists():
            with atomic_folder(folder) as partial, warnings.catch_warnings(action="ignore"):
                if runtime == REFERENCE:
                    self.export(partial)
                else:
                    self._convert(runtime, calibration, partial / name)
        return folder / name

    def _convert(self, runtime: Runtime, calibration: Sequence[Path], target: Path) -> None:
        source = self.graph()
        for file in source.parent.glob("*.json"):
            shutil.copy(file, target.parent)
        inputs = self._calibration_inputs(calibration) if runtime.calibrated else []
        if runtime.library == "OpenVINO":
            import openvino as ov

            model = self.openvino_model()
            if runtime.calibrated:
                model = quantization.static_openvino(model, inputs, runtime.reduce_range, self.hybrid)
            ov.save_model(model, target, compress_to_fp16=False)
        elif runtime.calibrated:
            quantization.static_onnx(source, target, inputs, runtime.reduce_range, self.hybrid)
        else:
            quantization.dynamic_onnx(source, target, runtime.reduce_range)

    def _calibration_inputs(self, files: Sequence[Path]) -> list[np.ndarray]:
        if not files:
            return [self.network_input(made_up_jpeg(seed)) for seed in MADE_UP_SEEDS[: self.most_calibrated]]
        if not (inputs := list(self.inputs(files))):
            raise BadBenchData(f"none of the images to calibrate on can be read, such as {files[0]}")
        return inputs
