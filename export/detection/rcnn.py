"""Mask R-CNN to a bundle: its trunk and its heads as the two graphs that are served, and both entries whole."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.compose
import torch
from onnxscript import opset20
from pydantic import BaseModel, Field
from torch import Tensor, nn

from ...frontend.dct import LEVEL_SHIFT
from ...models.rcnn.design import STAGES, Design
from ...models.rcnn.finder import Finder
from ...models.rcnn.model import Rcnn
from ...models.rcnn.proposals import LEVELS, VOTES
from ...models.weights.trained import Trained
from ...runtime.bundle.manifest import Graph
from ...runtime.bundle.manifest import Tensor as Port
from ...runtime.bundle.parity import KnownAnswer
from ...runtime.tasks.detect import MASK_THRESHOLD, NO_MASKS
from ..onnx import port, trace
from ..writer import BundleFolder
from .graphs import INPUTS, Grid, examples, with_pixel_entry
from .rcnn_parity import check_objects

log = logging.getLogger(__name__)
MAPS = {f"{kind}{level}": level for kind, count in (("features", STAGES), ("votes", LEVELS)) for level in range(count)}
TRACED, CHECKED = (48, 80), (45, 30)  # tokens; the second is upright, and the stages cannot halve it
DESIGN = "design.json"
Files = dict[str, str]  # by precision


class StoredDesign(BaseModel):
    """Serving does not read it. `bench` builds the same heads on RGB from it."""

    format_version: int = Field(default=1, le=1)
    design: Design


class HeadsGraph(nn.Module):
    """The finder, with an argument for each of the graph's inputs."""

    def __init__(self, finder: Finder) -> None:
        super().__init__()
        self.finder = finder

    def forward(
        self,
        f0: Tensor,
        f1: Tensor,
        f2: Tensor,
        f3: Tensor,
        v0: Tensor,
        v1: Tensor,
        v2: Tensor,
        v3: Tensor,
        v4: Tensor,
        size: Tensor,
        mask_threshold: Tensor,
    ) -> tuple[Tensor, ...]:
        return self.finder((f0, f1, f2, f3, v0, v1, v2, v3, v4), size, mask_threshold)


def export_rcnn(trained: Trained, folder: Path, targets: Sequence[str] = ()) -> None:
    write_rcnn(BundleFolder(folder, targets), Rcnn.of(trained), trained.labels, trained.indices, trained.provenance)


def write_rcnn(folder: BundleFolder, model: Rcnn, labels: Sequence[str], indices: Sequence[int], weights: str) -> None:
    log.info("exporting the trunk and the heads, which takes a minute or two")
    trunk, heads = trunk_graph(model), heads_graph(model)
    log.info("checking them against torch")
    for_trunk, for_heads, for_entries = _examples(model)
    trunk_files = folder.keep("trunk", {"float32": trunk}, for_trunk)
    heads_files = _keep(folder, "heads", heads, for_heads)
    folder.graphs, names = served_graphs(model.design, trunk, trunk_files, heads, heads_files)
    if folder.targets:
        whole, outputs = _joined(trunk, heads), tuple(map(port, heads.graph.output))
        entries = (whole, 1), (with_pixel_entry(whole, model.spec), model.design.block)
        for (entry, side), example in zip(entries, for_entries, strict=True):
            inputs = tuple(port(each, [n * side for n in model.spec.shape[:2]]) for each in entry.graph.input)
            files = _keep(folder, inputs[0].name, entry, example)
            folder.graphs[inputs[0].name] = Graph(inputs=inputs, outputs=outputs, spec=model.spec, files=files)
    (folder.path / DESIGN).write_text(StoredDesign(design=model.design).model_dump_json(), encoding="utf-8")
    folder.finish(task="detect", weights=weights, labels=labels, indices=indices, **names)


def served_graphs(
    design: Design, trunk: onnx.ModelProto, trunk_files: Files, heads: onnx.ModelProto, heads_files: Files
) -> tuple[dict[str, Graph], dict[str, Any]]:
    """Two graphs for each bucket, and the manifest's fields that name them."""
    graphs, outputs = {}, tuple(map(port, heads.graph.output))
    controls = tuple(map(port, heads.graph.input[len(MAPS) :]))
    buckets = {f"{grid[0]}x{grid[1]}": design.architecture.spec.with_grid(*grid) for grid in design.buckets}
    for name, spec in buckets.items():
        inputs = (Port(name=INPUTS[0], dtype="float32", shape=(None, *spec.shape)),)
        tokens = [side * design.block // design.stride for side in spec.shape[:2]]
        maps = tuple(port(each, [-(-side >> MAPS[each.name]) for side in tokens]) for each in trunk.graph.output)
        graphs[f"trunk-{name}"] = Graph(inputs=inputs, outputs=maps, spec=spec, files=trunk_files)
        graphs[name] = Graph(inputs=inputs + controls, outputs=outputs, spec=spec, files=heads_files)
    return graphs, {"buckets": tuple(buckets), "trunks": tuple(f"trunk-{name}" for name in buckets)}


def trunk_graph(model: Rcnn) -> onnx.ModelProto:
    coefficients = torch.zeros(2, *_blocks(model.design, TRACED), model.spec.shape[2])
    graph = trace(model.trunk, [coefficients], INPUTS[:1], list(MAPS), any_size=True)
    _name_sides(graph.graph.output)
    return graph


def heads_graph(model: Rcnn) -> onnx.ModelProto:
    channels = [model.design.heads.width] * STAGES + [VOTES] * LEVELS
    maps = [torch.zeros(2, *(side >> n for side in TRACED), c) for n, c in zip(MAPS.values(), channels, strict=True)]
    example = *maps, torch.tensor([_blocks(model.design, TRACED)] * 2, dtype=torch.int32), torch.zeros(2, 1)
    operators: Any = {torch.ops.dcformer.suppress.default: _suppress}
    graph = trace(HeadsGraph(model.finder), example, [*MAPS, INPUTS[1], MASK_THRESHOLD], model.outputs, True, operators)
    _name_sides(graph.graph.input[: len(MAPS)])
    return graph


def _name_sides(maps: Iterable[onnx.ValueInfoProto]) -> None:
    for each in maps:
        _, rows, columns, _ = each.type.tensor_type.shape.dim
        rows.dim_param, columns.dim_param = f"rows{MAPS[each.name]}", f"columns{MAPS[each.name]}"


def _suppress(boxes: Any, scores: Any, overlap: float, most: int) -> Any:
    """`models.rcnn.boxes.suppress`. Its groups are ONNX's batches, of one class each."""
    op: Any = opset20
    limits = op.Constant(value_ints=[most]), op.Constant(value_floats=[overlap]), op.Constant(value_floats=[0.0])
    kept = op.NonMaxSuppression(boxes, op.Unsqueeze(scores, op.Constant(value_ints=[1])), *limits)
    places = op.Gather(kept, op.Constant(value_ints=[0, 2]), axis=1)
    return op.ScatterND(op.Sub(scores, scores), places, op.GatherND(scores, places))


def _joined(trunk: onnx.ModelProto, heads: onnx.ModelProto) -> onnx.ModelProto:
    """One graph, which gives every detection its mask."""
    front = onnx.compose.add_prefix(trunk, "trunk/", rename_inputs=False, rename_outputs=False)
    whole = onnx.compose.merge_models(front, heads, [(name, name) for name in MAPS], producer_name="dcformer")
    whole.graph.input.pop()
    whole.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, 1), np.float32), MASK_THRESHOLD))
    return whole


def _keep(folder: BundleFolder, name: str, graph: onnx.ModelProto, example: KnownAnswer) -> Files:
    """In float32 alone: in float16 a box's edge would move by up to a pixel."""
    onnx.save(graph, path := folder.path / f"{name}.onnx")
    folder.parity[path.name] = check_objects(path, example)
    return {"float32": path.name}


def _blocks(design: Design, tokens: Grid) -> Grid:
    rows, columns = (side * design.stride // design.block for side in tokens)
    return rows, columns


@torch.inference_mode()
def _examples(model: Rcnn) -> tuple[KnownAnswer, KnownAnswer, tuple[KnownAnswer, KnownAnswer]]:
    """For the trunk, the heads and the two entries. The heads get no objects, and all, some and none of the masks."""
    grid = _blocks(model.design, CHECKED)
    for_trunk, with_pixels = examples(lambda coefficients, _: model.trunk(coefficients), model.spec, list(MAPS), grid)
    coefficients, size = for_trunk.inputs["coefficients"], for_trunk.inputs["size"].copy()
    maps = [torch.from_numpy(each) for each in for_trunk.outputs.values()]

    def answers(images: slice, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        found = model.finder([each[images] for each in maps], torch.tensor(size[images]), torch.tensor(thresholds))
        return {name: tensor.numpy() for name, tensor in zip(model.outputs, found, strict=True)}

    one = slice(1, 2)
    whole = answers(one, np.zeros((1, 1), np.float32))
    pixels, filled = with_pixels.inputs["pixels"][one].copy(), with_pixels.inputs["size"][one]
    pixels[:, filled[0, 0] :] = pixels[:, :, filled[0, 1] :] = LEVEL_SHIFT
    entries = (
        KnownAnswer({"coefficients": coefficients[one], "size": size[one]}, whole),
        KnownAnswer({"pixels": pixels, "size": filled}, whole),
    )
    size[0] = 0
    thresholds = np.array([[0], [np.median(whole["scores"].max(2))], [0], [NO_MASKS]], np.float32)
    inputs = {**for_trunk.outputs, "size": size, MASK_THRESHOLD: thresholds}
    for_heads = KnownAnswer(inputs, answers(slice(None), thresholds))
    return KnownAnswer({"coefficients": coefficients}, for_trunk.outputs), for_heads, entries
