"""Compares what was exported with what it was made from."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..common.errors import ExportFailed
from ..common.host import core_count
from ..runtime.bundle.parity import KnownAnswer

if TYPE_CHECKING:
    import onnxruntime as ort

BATCHES = (1, 3)  # graphs are traced at 2
SAMPLES = sum(BATCHES)


def cpu_session(model: Path | bytes) -> "ort.InferenceSession":
    import onnxruntime as ort  # the GPU check runs where there is none

    options = ort.SessionOptions()
    options.intra_op_num_threads = core_count()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # no saturation on processors without VNNI
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def check_onnx(path: Path, example: KnownAnswer, precision: str) -> float:
    """Run `SAMPLES` inputs through an ONNX file, in batches of several sizes. Gives its error."""
    session, names = cpu_session(path), list(example.outputs)
    batches = [example.pick(rows).inputs for rows in np.split(np.arange(SAMPLES), np.cumsum(BATCHES)[:-1])]
    found = zip(*(map(np.asarray, session.run(names, batch)) for batch in batches), strict=True)
    return example.check(path.name, dict(zip(names, map(np.concatenate, found), strict=True)), precision, ExportFailed)
