"""A classifier's bare tensors, as `runtime/network/classifiers.py` reads them. It needs no torch."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...models.affine import affine_front
from ...models.architecture import Architecture, SwinShape, VitShape
from ...models.backbones.layouts import relative_offsets, stage_orders, window_regions
from ...models.weights.arrays import NamedArrays, Weights
from ...runtime.bundle.folder import NETWORK, write_tensors
from ...runtime.bundle.manifest import Network


def described(architecture: Architecture) -> Network | None:
    """If it is a Swin or a ViT, and its tokens are a linear map of whole blocks of coefficients."""
    shape = architecture.shape
    if shape.kind == "swin" and architecture.front is None:
        return Network(architecture="swin", file=NETWORK)
    if isinstance(shape, VitShape) and affine_front(architecture) and architecture.patch % architecture.side == 0:
        (heads,) = shape.heads
        return Network(
            architecture="vit", file=NETWORK, heads=heads, epsilon=shape.epsilon, nonlinearity=shape.nonlinearity
        )
    return None


def _swin_tensors(weights: Weights, shape: SwinShape) -> NamedArrays:
    tensors = dict(weights.arrays)
    for level, stage in enumerate(stage_orders(shape, *weights.architecture.tokens)):
        grid, name = stage.grid, f"backbone.layers.{level}"
        offsets = relative_offsets(grid.window, grid.largest)
        if stage.merge is not None:
            tensors[f"{name}.downsample.order"] = stage.merge.astype(np.int32)
        for number, order in enumerate(stage.blocks):
            block = f"{name}.blocks.{number}"
            table = tensors.pop(f"{block}.attn.relative_position_bias_table")[offsets]
            regions = window_regions(grid.rows, grid.columns, grid.window, grid.shift(number))
            tensors[f"{block}.order"] = order.astype(np.int32)
            tensors[f"{block}.attn.regions"] = regions.astype(np.int32)
            tensors[f"{block}.attn.position_bias"] = table.transpose(2, 0, 1)
    return tensors


def _tensors(weights: Weights) -> NamedArrays:
    architecture, shape = weights.architecture, weights.architecture.shape
    if isinstance(shape, SwinShape):
        return _swin_tensors(weights, shape)
    front, side = affine_front(architecture), architecture.side
    assert front and isinstance(shape, VitShape)
    matrix, offset = (each.reshape(*each.shape[:-1], -1, side, side).astype(np.float32) for each in front)
    tensors = weights.arrays | {"front.matrix": matrix, "front.offset": offset}
    if others := shape.pooled(shape.prefix + math.prod(architecture.tokens))[1:]:
        tensors["backbone.second_run"] = np.array(others[0], np.int32)
    return tensors


def write_network(graphs: Mapping[str, Weights], folder: Path) -> Network | None:
    """Store each tensor once. One that differs from the last graph's is stored as `graph/name`."""
    *others, last = graphs
    if (network := described(graphs[last].architecture)) is None:
        return None
    tensors = _tensors(graphs[last])
    for graph in others:
        own = _tensors(graphs[graph]).items()
        tensors |= {f"{graph}/{name}": array for name, array in own if not np.array_equal(array, tensors[name])}
    write_tensors(folder / network.file, tensors)
    return network
