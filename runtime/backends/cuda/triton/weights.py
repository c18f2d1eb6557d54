"""A Swin's arrays, folded into the form that the kernels read, on one device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .....common.errors import BackendUnavailable
from ....network.blocks import Attention, Layer, Merge, Mlp, Transformer, Windows

EPSILON = 1e-5  # of every norm
WINDOW_ROWS = 64  # attention's tile; smaller windows share one


@dataclass(frozen=True)
class FusedLinear:
    weight: Tensor  # float16 [outputs, inputs]
    bias: Tensor  # float32


@dataclass(frozen=True)
class FusedBlock:
    qkv: FusedLinear
    position_bias: Tensor  # [heads, WINDOW_ROWS, WINDOW_ROWS]
    regions: Tensor  # [tokens]
    span: int  # how many tokens of a tile are in use
    proj: FusedLinear
    fc1: FusedLinear
    fc2: FusedLinear
    places: Tensor  # where the next layer wants each token


@dataclass(frozen=True)
class FusedMerge:
    reduction: FusedLinear
    places: Tensor


@dataclass(frozen=True)
class FusedSwin:
    stem: FusedLinear
    gain: Tensor
    shift: Tensor
    places: Tensor
    layers: tuple[FusedBlock | FusedMerge, ...]
    head: FusedLinear


def _windows(block: Attention) -> Windows:
    assert block.windows, "expected a Swin"
    return block.windows


class Folder:
    """Folds networks for one device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def fold(self, swin: Transformer) -> FusedSwin:
        embed, layers = swin.embed, swin.blocks
        orders = [layer.order if isinstance(layer, Merge) else _windows(layer.attention).order for layer in layers]
        first, *places = (self._put(np.argsort(order), torch.int32) for order in (*orders, np.sort(orders[-1])))
        weight, bias = self._put(embed.stem.weight), self._put(embed.stem.bias)
        assert embed.norm and embed.norm.epsilon == EPSILON
        width = len(swin.pool.norm.bias)
        unchanged = Layer(np.eye(width, dtype=np.float32), np.zeros(width, np.float32))  # to fold the last norm into
        return FusedSwin(
            stem=FusedLinear((weight - weight.mean(0)).half(), bias - bias.mean()),
            gain=self._put(embed.norm.weight),
            shift=self._put(embed.norm.bias),
            places=first,
            layers=tuple(
                FusedMerge(self._dense(layer.reduction, layer.norm), to)
                if isinstance(layer, Merge)
                else self._block(layer.attention, layer.mlp, to)
                for layer, to in zip(layers, places, strict=True)
            ),
            head=self._dense(swin.pool.head or unchanged, swin.pool.norm),
        )

    def _block(self, block: Attention, mlp: Mlp, places: Tensor) -> FusedBlock:
        windows, width = _windows(block), len(block.norm.weight)
        heads, area, _ = windows.position_bias.shape
        if area > WINDOW_ROWS or width not in (16 * heads, 32 * heads, 64 * heads):
            raise BackendUnavailable(
                f"expected windows of up to {WINDOW_ROWS} tokens and heads 16, 32 or 64 wide, "
                f"got {area} and {width / heads:g}"
            )
        span = WINDOW_ROWS // area * area
        bias = np.full((heads, WINDOW_ROWS, WINDOW_ROWS), -np.inf, np.float32)
        bias[:, span:] = 0  # rows that are not stored
        for start in range(0, span, area):
            bias[:, start : start + area, start : start + area] = windows.position_bias
        return FusedBlock(
            qkv=self._dense(block.qkv, block.norm, np.repeat([(width // heads) ** -0.5, 1, 1], width)),
            position_bias=self._put(bias, torch.float16),
            regions=self._put(windows.regions.ravel(), torch.int32),
            span=span,
            proj=self._dense(block.out),
            fc1=self._dense(mlp.fc1, mlp.norm),
            fc2=self._dense(mlp.fc2),
            places=places,
        )

    def _dense(self, layer: Layer, norm: Layer | None = None, scale: np.ndarray | None = None) -> FusedLinear:
        weight, bias = self._put(layer.weight), self._put(layer.bias)
        if norm:
            bias = bias + (weight * self._put(norm.bias)).sum(1)
            weight = weight * self._put(norm.weight)
            weight = weight - weight.mean(1, keepdim=True)  # a row's mean then adds nothing to the product
        if scale is not None:
            weight, bias = weight * self._put(scale)[:, None], bias * self._put(scale)
        return FusedLinear(weight.half(), bias)

    def _put(self, array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(array, dtype=dtype, device=self._device)
