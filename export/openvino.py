"""OpenVINO's own format, for people who take a graph to its model server or its C++ runtime."""

from pathlib import Path

import openvino as ov

from ..common.errors import ExportFailed
from ..runtime.bundle.parity import KnownAnswer


def write_ir(source: Path, example: KnownAnswer, precision: str) -> tuple[str, float]:
    """Write an `.xml` and a `.bin` beside an ONNX file. Gives the name of the first, and its error."""
    core, path = ov.Core(), source.with_suffix(".xml")
    ov.save_model(core.read_model(source), path, compress_to_fp16=False)
    found = core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(dict(example.inputs))
    return path.name, example.check(path.name, {name: found[name] for name in example.outputs}, precision, ExportFailed)
