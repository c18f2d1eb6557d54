"""Attention rollout (Abnar and Zuidema, 2020): how much of what the head reads comes from each token.

Each block is taken as the identity plus its attention, averaged over heads. A field of one number a token is sent
forward through these, and its gradient is the product of their matrices, which is never formed.

The plain form, on the last stage as in the DCFormer paper, mostly shows tokens at the border, where Swin-T's last
stage parks attention that it does not need. So by default each weight counts by how much it raises the best class
(Chefer et al., 2021), and the two stages before the last are followed.
"""

import contextlib
import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .architecture import BadArchitecture
from .backbones.pyramid import Pyramid
from .backbones.swin import PatchMerging, Swin, SwinBlock
from .backbones.vit import Vit
from .classifier import Classifier
from .dcformer import DCFormer


def check_attends(model: Classifier) -> DCFormer:
    if not isinstance(model, DCFormer):
        raise BadArchitecture("rollout needs a DCFormer's attention, and this model is one of timm's, kept whole")
    return model


@torch.enable_grad()
def rollout(model: Classifier, coefficients: Tensor, plain: bool = False) -> tuple[Tensor, Tensor]:
    """For one image [rows, columns, channels]: its logits, and a map [rows, columns] of tokens that sums to 1."""
    model = check_attends(model)
    last = len(model.widths) - 1
    levels = range(last, last + 1) if plain else range(max(last - 2, 0), max(last, 1))
    logits, weights = _attention(model, coefficients, plain)
    field = torch.zeros([side >> levels[0] for side in model.architecture.tokens], requires_grad=True)
    (shares,) = torch.autograd.grad(_sent(model.backbone, field, weights, levels), field)
    return logits, shares / shares.sum()


def _attention(model: DCFormer, coefficients: Tensor, plain: bool) -> tuple[Tensor, dict[nn.Module, Tensor]]:
    """The logits, and each attention module's weights [tiles, query, key], averaged over its heads."""
    is_vit, found = isinstance(model.backbone, Vit), []
    attentions: list[Any] = [module for name, module in model.backbone.named_modules() if name.endswith(".attn")]
    with contextlib.ExitStack() as hooks:
        for attention in attentions:
            attention.fused_attn = False  # timm's would never form them
            after = attention.attn_drop if is_vit else attention.softmax
            hooks.enter_context(after.register_forward_hook(lambda _module, _inputs, weights: found.append(weights)))
        logits = model(coefficients[None].clone().requires_grad_())[0]
    if not plain:
        gradients = torch.autograd.grad(logits.max() - logits.mean(), found)
        found = [(weights * gradient).relu() for weights, gradient in zip(found, gradients, strict=True)]
    averaged = {}
    for attention, weights in zip(attentions, found, strict=True):
        heads = attention.num_heads if is_vit else attention.heads
        averaged[attention] = weights.detach().reshape(-1, heads, *weights.shape[-2:]).mean(1)
    return logits.detach(), averaged


@functools.singledispatch
def _sent(backbone: nn.Module, field: Tensor, weights: dict[Any, Tensor], levels: range) -> Tensor:
    raise NotImplementedError


@_sent.register
def _(backbone: Swin, field: Tensor, weights: dict[Any, Tensor], levels: range) -> Tensor:
    first, *_ = stages = [backbone.stages[level] for level in levels]
    x = field.flatten()[first.grid.layout(0)] if levels[0] else field.flatten()
    for stage in stages:
        if stage is not first and isinstance(stage.downsample, PatchMerging):
            x = x[stage.downsample.order].reshape(-1, 4).mean(1)
        for block in stage.blocks:
            assert isinstance(block, SwinBlock)
            x, mixing = x[block.order], weights[block.attn]
            x = x + (mixing @ x.reshape(len(mixing), -1, 1)).flatten()
    return x.mean()


@_sent.register
def _(backbone: Pyramid, field: Tensor, weights: dict[Any, Tensor], levels: range) -> Tensor:
    def pooled(x: Tensor, side: int) -> Tensor:
        return F.avg_pool2d(x[..., 0], side, ceil_mode=True)[..., None]

    x = field[None, :, :, None]
    for level in levels:
        x = pooled(x, 2) if level > levels[0] else x
        queries, reaches = backbone.tiling(level, x.shape[1], x.shape[2], x.device)
        for block in backbone.stages[level]:
            seen = [keys.gather(pooled(x, backbone.shape.window) if n else x, 1) for n, keys in enumerate(reaches)]
            x = x + queries.scatter(weights[block.attn] @ torch.cat(seen, 2), 1)
    return x.mean()


@_sent.register
def _(backbone: Vit, field: Tensor, weights: dict[Any, Tensor], levels: range) -> Tensor:
    x = F.pad(field.flatten(), (1, 0))
    for block in backbone.blocks:
        x = x + weights[block.attn][0] @ x
    return x[0]
