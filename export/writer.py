"""Fills a bundle's folder, for any task, and keeps no graph that fails its comparison with torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..runtime.backends.cuda.tensorrt.libraries import LIBRARIES
from ..runtime.bundle.folder import Bundle, checksums_in
from ..runtime.bundle.graphs import to_float16
from ..runtime.bundle.manifest import Graph, Manifest
from ..runtime.bundle.parity import KnownAnswer, write_answers
from .parity import check_onnx
from .tensorrt import add_engines

HALVES = {  # what a file becomes once its float32 parts are float16, and the precision that it is then held to
    "float32": ("float16", "float16"),
    "int8": ("int8-float16", "int8"),
}


class BundleFolder:
    def __init__(self, path: Path, targets: Sequence[str] = ()) -> None:
        """With no `targets`, only the files that serving reads: GPU backends derive their float16 graphs themselves."""
        self.path = path
        self.targets = targets
        self.graphs: dict[str, Graph] = {}
        self.parity: dict[str, float] = {}
        self.answers: dict[str, KnownAnswer] = {}

    def keep(self, name: str, versions: Mapping[str, onnx.ModelProto], example: KnownAnswer) -> dict[str, str]:
        """Write a graph in each of its precisions, and in the targets' forms. Gives `Graph.files`."""
        files = {}
        for precision, model in versions.items():
            path = self.path / (f"{name}.onnx" if precision == "float32" else f"{name}.{precision}.onnx")
            onnx.save(model, path)
            files[precision], self.parity[path.name] = path.name, check_onnx(path, example, precision)
            if "openvino" in self.targets:
                from .openvino import write_ir

                self.parity.update([write_ir(path, example, precision)])
            if set(self.targets) - {"openvino"}:
                half, tolerance = HALVES[precision]
                onnx.save(to_float16(model), path := self.path / f"{name}.{half}.onnx")
                fed = {key: x.astype(np.float16) if x.dtype == np.float32 else x for key, x in example.inputs.items()}
                files[half], self.parity[path.name] = (
                    path.name,
                    check_onnx(path, KnownAnswer(fed, example.outputs), tolerance),
                )
        return files

    def finish(self, **fields: Any) -> None:
        """Write the manifest, with these of its fields, and the engines that the targets ask for."""
        write_answers(self.path, self.answers)
        manifest = Manifest(graphs=self.graphs, parity=self.parity, checksums=checksums_in(self.path), **fields)
        for library in LIBRARIES.values():
            if library.name in self.targets:
                manifest = add_engines(self.path, manifest, library)
        Bundle(self.path, manifest).write_manifest()
