"""RGB Swin's network, from a bundle, on each of our GPU backends.

The stem is linear, so with the block DCT multiplied back in it is the patch embedding of RGB Swin.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...common.files import cache_folder, checksum
from ...frontend.dct import block_matrix
from ...frontend.spec import InputSpec
from ...runtime.backends.cuda.backend import Ports
from ...runtime.backends.cuda.devices import find_gpus
from ...runtime.backends.cuda.lane import Lane, Work
from ...runtime.backends.cuda.triton.backend import fold_networks, plan_batches
from ...runtime.backends.table import BACKENDS
from ...runtime.bundle.folder import Bundle
from ...runtime.network.blocks import Layer, Transformer
from ...runtime.network.classifiers import load_classifiers


class Networks(Protocol):
    captures_itself: bool

    def launches(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Sequence[Work]]:
        """For each batch size, what takes patches of level-shifted RGB to logits."""
        ...


def open_networks(bundle: Bundle, backend: str, graphs: Sequence[str]) -> Networks:
    return _OnTorch(bundle, graphs) if backend == "torch" else _FromOnnx(bundle, backend, graphs)


def _transform(spec: InputSpec) -> np.ndarray:
    (scale,) = spec.scales
    return block_matrix(scale, scale.samples).reshape(len(scale.selection), -1)


def patch_shape(spec: InputSpec) -> tuple[int, ...]:
    return *spec.shape[:2], _transform(spec).shape[1]


def unfolded(swin: Transformer, spec: InputSpec) -> Transformer:
    stem = Layer((swin.embed.stem.weight @ _transform(spec)).astype(np.float32), swin.embed.stem.bias)
    return replace(swin, embed=replace(swin.embed, stem=stem))


def rgb_bundle(bundle: Bundle, graphs: Sequence[str]) -> Bundle:
    """These graphs' ONNX files with their stems unfolded, kept in the cache so that their engines are built once."""
    import onnx

    from ...common.files import write_atomically

    bundle = bundle.with_graphs()
    manifest, files = bundle.manifest, dict[str, Path]()
    for name in graphs:
        source = bundle.onnx(name, "float32")
        files[name] = cache_folder() / "baselines" / f"rgb-{manifest.checksums[source.name][:12]}.onnx"
        if not files[name].exists():
            model = onnx.load(source)
            product = next(node for node in model.graph.node if node.op_type == "MatMul")
            (stem,) = (tensor for tensor in model.graph.initializer if tensor.name == product.input[1])
            weight = _transform(manifest.graphs[name].spec).T @ onnx.numpy_helper.to_array(stem)
            stem.CopyFrom(onnx.numpy_helper.from_array(weight.astype(np.float32), stem.name))
            write_atomically(files[name], model.SerializeToString(), sole_writer=False)
    changes = {
        "graphs": {n: manifest.graphs[n].model_copy(update={"files": {"float32": f.name}}) for n, f in files.items()},
        "passes": tuple(step for step in manifest.passes if step.graph in files),
        "checksums": {file.name: checksum(file) for file in files.values()},
    }
    return Bundle(cache_folder() / "baselines", manifest.model_copy(update=changes))


class _OnTorch:
    captures_itself = False

    def __init__(self, bundle: Bundle, graphs: Sequence[str]) -> None:
        swins = load_classifiers(bundle)
        rgb = {name: unfolded(swins[name], bundle.manifest.graphs[name].spec) for name in graphs}
        self._networks = fold_networks(rgb, find_gpus())

    def launches(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Sequence[Work]]:
        return plan_batches(self._networks[lane.gpu, graph], lane, ports)


class _FromOnnx:
    def __init__(self, bundle: Bundle, backend: str, graphs: Sequence[str]) -> None:
        self._backend: Any = BACKENDS[backend].load()(rgb_bundle(bundle, graphs))
        self.captures_itself = self._backend.captures_itself

    def launches(self, lane: Lane, graph: str, ports: Ports) -> Mapping[int, Sequence[Work]]:
        return {size: [work] for size, work in self._backend.prepare(lane, graph, ports).items()}
