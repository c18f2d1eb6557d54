"""Any detector's graphs. Its buckets share one file, whose height and width are dynamic."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ...frontend.spec import InputSpec
from ...models.dcformer import BlockTransform
from ...runtime.bundle.manifest import Graph, bucket_name
from ...runtime.bundle.parity import KnownAnswer
from ..onnx import behind, port, trace
from ..parity import SAMPLES
from ..samples import dead_leaves
from ..writer import BundleFolder

INPUTS = ("coefficients", "size")
Grid = tuple[int, int]  # rows and columns of blocks
Forward = Callable[[Tensor, Tensor], Sequence[Tensor]]


class PixelEntry(nn.Module):
    """Pixels and the height and width that an image fills, to blocks and the rows and columns that it fills."""

    def __init__(self, spec: InputSpec) -> None:
        super().__init__()
        self.transform = BlockTransform(spec)

    def forward(self, pixels: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        return self.transform(pixels), torch.div(size, self.transform.side, rounding_mode="trunc")


def examples(forward: Forward, spec: InputSpec, outputs: Sequence[str], grid: Grid) -> tuple[KnownAnswer, KnownAnswer]:
    """Made-up pictures of several sizes within `grid`, for the `coefficients` entry and for the `pixels` entry."""
    entry = PixelEntry(spec)
    side = entry.transform.side
    pixels = np.stack([np.asarray(dead_leaves(grid[1] * side, grid[0] * side, seed)) for seed in range(SAMPLES)])
    filled = np.array(
        [(grid[0] - grid[0] * (n % 2) // 5, grid[1] - grid[1] * n // 9) for n in range(SAMPLES)], np.int32
    )
    with torch.inference_mode():
        coefficients, size = entry(torch.from_numpy(pixels), torch.from_numpy(filled * side))
        for image, (rows, columns) in zip(coefficients, filled, strict=True):
            image[rows:] = image[:, columns:] = 0
        answers = {name: tensor.numpy() for name, tensor in zip(outputs, forward(coefficients, size), strict=True)}
    return (
        KnownAnswer({"coefficients": coefficients.numpy(), "size": filled}, answers),
        KnownAnswer({"pixels": pixels, "size": filled * side}, answers),
    )


def detector_graph(module: nn.Module, spec: InputSpec, outputs: Sequence[str]) -> onnx.ModelProto:
    """`module` takes `INPUTS`. It is traced at the spec's own grid, which should not be square."""
    example = torch.zeros(2, *spec.shape), torch.tensor([spec.shape[:2]] * 2, dtype=torch.int32)
    return trace(module, example, INPUTS, outputs, any_size=True)


def with_pixel_entry(graph: onnx.ModelProto, spec: InputSpec) -> onnx.ModelProto:
    entry = PixelEntry(spec)
    example = torch.zeros(2, *entry.transform.size, 3, dtype=torch.uint8), torch.ones(2, 2, dtype=torch.int32)
    return behind(trace(entry, example, ("pixels", "size"), ("blocks", "filled"), any_size=True), graph)


def keep_buckets(
    folder: BundleFolder,
    versions: Mapping[str, onnx.ModelProto],
    spec: InputSpec,
    buckets: Sequence[Grid],
    checks: tuple[KnownAnswer, KnownAnswer],
) -> tuple[str, ...]:
    """Write the graph, and its `pixels` entry if the folder has targets. Gives `Manifest.buckets`.

    `checks` come from `examples`, on a grid that every bucket holds.
    """
    source, names = versions["float32"], tuple(bucket_name(*grid) for grid in buckets)

    def described(model: onnx.ModelProto, spec: InputSpec, side: int, files: dict[str, str]) -> Graph:
        size = [blocks * side for blocks in spec.shape[:2]]
        inputs, outputs = (
            tuple(port(each, size) for each in ports) for ports in (model.graph.input, model.graph.output)
        )
        return Graph(inputs=inputs, outputs=outputs, spec=spec, files=files)

    files = folder.keep("coefficients", versions, checks[0])
    folder.graphs |= {
        name: described(source, spec.with_grid(*grid), 1, files) for name, grid in zip(names, buckets, strict=True)
    }
    folder.answers[names[0]] = checks[0]
    if folder.targets:
        entry = with_pixel_entry(source, spec)
        files = folder.keep("pixels", {"float32": entry}, checks[1])
        folder.graphs["pixels"] = described(entry, spec, spec.scales[0].block, files)
    return names
