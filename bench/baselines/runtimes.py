"""The general runtimes and precisions that an RGB row can run in."""

import importlib.util
from dataclasses import dataclass
from typing import Literal

Mode = Literal["usual", "latency", "throughput"]  # the tuned ones give an image every core, or one
USUAL: Mode = "usual"
TUNED: tuple[Mode, Mode] = ("latency", "throughput")


@dataclass(frozen=True)
class Runtime:
    library: Literal["OpenVINO", "ONNX Runtime"]
    precision: Literal["float32", "bfloat16", "float16", "static INT8", "dynamic INT8"]
    reduce_range: bool = False  # without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights can overflow

    @property
    def name(self) -> str:
        return f"{self.library}, {self.precision}" + " with 7-bit weights" * self.reduce_range

    @property
    def calibrated(self) -> bool:
        return self.precision == "static INT8"

    def obstacle(self) -> str | None:
        """Why it cannot be tried on this machine."""
        if self.calibrated and not importlib.util.find_spec("nncf"):
            return "it needs pip install 'dcformer[bench]'"
        if capability := {"bfloat16": "BF16", "float16": "FP16"}.get(self.precision):
            import openvino as ov

            if capability not in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
                return "this processor lacks it"
        return None


REFERENCE = Runtime("ONNX Runtime", "float32")
RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        REFERENCE,
        Runtime("ONNX Runtime", "dynamic INT8"),
        Runtime("ONNX Runtime", "dynamic INT8", reduce_range=True),
        Runtime("ONNX Runtime", "static INT8"),
        Runtime("ONNX Runtime", "static INT8", reduce_range=True),
        Runtime("OpenVINO", "float32"),
        Runtime("OpenVINO", "bfloat16"),
        Runtime("OpenVINO", "float16"),
        Runtime("OpenVINO", "static INT8"),
        Runtime("OpenVINO", "static INT8", reduce_range=True),
    )
}
