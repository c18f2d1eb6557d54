"""Pretrained RGB weights to DCFormer's, and one DCFormer to a cheaper one, with no training."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor

from ...frontend.spec import InputSpec
from ..architecture import Architecture, BadArchitecture, Front, SwinShape, Transformer
from ..build import build
from ..classifier import Classifier
from ..dcformer import DCFormer
from ..fronts import affine_front, to_pixels
from ..options import grid_step

log = logging.getLogger(__name__)
DRAFT_SCALE = 5 / 7  # of the blocks a side, which halves the work


def fold_stem(weight: Tensor, bias: Tensor, spec: InputSpec) -> tuple[Tensor, Tensor]:
    """Fold the inverse DCT, the colour transform and the normalisation into a patch embedding [width, 3, side, side].

    All of them are linear, so the result is exact wherever the selection holds every frequency of a patch.
    """
    matrix, offset = map(torch.from_numpy, to_pixels(spec, weight.shape[-1]))
    flat = weight.double().flatten(1)
    return (flat @ matrix.T).to(weight.dtype), (bias + flat @ offset).to(weight.dtype)


def _stem(weight: Tensor, bias: Tensor, architecture: Architecture) -> tuple[Tensor, Tensor] | None:
    """The same behind a front. There is none if that is not linear, or if a token is not made of whole blocks."""
    front, side = affine_front(architecture), architecture.side
    blocks, rest = divmod(architecture.patch, side)
    if front is None or rest:
        return None
    pixels = weight.shape[-1] // blocks
    by_block = weight.double().reshape(-1, 3, blocks, pixels, blocks, pixels).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    raw, shares = fold_stem(by_block, torch.zeros(len(by_block)), architecture.spec)
    behind = raw @ torch.from_numpy(np.linalg.pinv(front[0])).T
    bias = bias + (shares - behind @ torch.from_numpy(front[1])).reshape(len(bias), -1).sum(1)
    behind = behind.reshape(len(bias), blocks, blocks, -1, side, side).permute(0, 3, 1, 4, 2, 5)
    return behind.flatten(1).float(), bias.float()


def _resized(name: str, tensor: Tensor, wanted: Tensor) -> Tensor:
    """Position tables, for another number of tokens."""
    if tensor.shape == wanted.shape:
        return tensor
    if name.endswith("relative_position_bias_table"):  # each offset keeps its bias, and new ones take the nearest
        has, needs = math.isqrt(len(tensor)), math.isqrt(len(wanted))
        return F.pad(tensor.T.unflatten(1, (has, has)), [(needs - has) // 2] * 4, "replicate").flatten(1).T
    if name.endswith("pos_embed"):
        return resample_abs_pos_embed(tensor, [math.isqrt(wanted.shape[1] - 1)] * 2)
    return tensor


def load_rgb(model: DCFormer, rgb: Mapping[str, Tensor]) -> None:
    """Everything but the head, from the state dict of a timm Swin or ViT."""
    state = model.state_dict()
    names = {f"backbone.{name}": name for name in model.backbone.state_dict()}
    names |= {f"stem_norm.{part}": f"patch_embed.norm.{part}" for part in model.stem_norm.state_dict()}
    for ours, theirs in names.items():
        if theirs not in rgb or (tensor := _resized(ours, rgb[theirs], state[ours])).shape != state[ours].shape:
            raise BadArchitecture("the pretrained weights do not fit this backbone; train it with --from-scratch")
        state[ours] = tensor
    if stem := _stem(rgb["patch_embed.proj.weight"], rgb["patch_embed.proj.bias"], model.architecture):
        state["stem.weight"], state["stem.bias"] = stem
    else:
        log.warning("the pretrained stem does not fit this input, so it starts afresh and needs longer training")
    model.load_state_dict(state)


def from_timm(rgb: Mapping[str, Tensor], spec: InputSpec, shape: Transformer) -> DCFormer:
    """A timm Swin or ViT with its head, ready to export. `spec` holds the low square of each block."""
    head = "head.fc" if "head.fc.bias" in rgb else "head"
    model = DCFormer(spec, shape, len(rgb[f"{head}.bias"]), Front(tau=spec.scales[0].block // spec.scales[0].samples))
    load_rgb(model, rgb)
    model.head.load_state_dict({part: rgb[f"{head}.{part}"] for part in ("weight", "bias")})
    return folded(model)


def folded[AnyClassifier: Classifier](model: AnyClassifier) -> AnyClassifier:
    """Where each block is one token, a linear front moves into the stem. The answers stay the same."""
    architecture = model.architecture
    front = affine_front(architecture)
    if (
        not isinstance(model, DCFormer)
        or model.shape.kind == "vit"
        or not front
        or architecture.side != architecture.patch
    ):
        return model.eval()
    state = model.state_dict()
    matrix, offset = map(torch.from_numpy, front)
    weight = state["stem.weight"].double()
    state["stem.weight"], state["stem.bias"] = weight @ matrix.T, state["stem.bias"] + weight @ offset
    plain = DCFormer(model.spec, model.shape, model.classes)
    plain.load_state_dict(state)
    return plain.eval()  # pyright: ignore[reportReturnType]


def with_window(model: DCFormer, window: int) -> DCFormer:
    """A Swin's weights on as many windows of a smaller size, and so on fewer tokens."""
    assert isinstance(model.shape, SwinShape)
    full = model.shape.window
    rows, columns, _ = model.spec.shape
    spec = model.spec.with_grid(rows // full * window, columns // full * window)
    return _moved(model, DCFormer(spec, replace(model.shape, window=window), model.classes, model.architecture.front))


def coarser(model: Classifier) -> Classifier | None:
    """The same weights on about half as many blocks of the same crop, if the network can take those."""
    architecture, (blocks, _, _) = model.architecture, model.spec.shape
    step = grid_step(architecture)
    fewer = round(blocks * DRAFT_SCALE / step) * step
    if not 0 < fewer < blocks:
        return None
    try:
        draft = _moved(model, build(replace(architecture, spec=model.spec.with_grid(fewer, fewer)), model.classes))
        draft(torch.zeros(1, *draft.spec.shape))
    except (RuntimeError, AssertionError):  # some of timm's networks are tied to one size
        return None
    return draft


def _moved[AnyClassifier: Classifier](model: Classifier, smaller: AnyClassifier) -> AnyClassifier:
    wanted = smaller.state_dict()
    smaller.load_state_dict({name: _resized(name, tensor, wanted[name]) for name, tensor in model.state_dict().items()})
    return smaller.eval().requires_grad_(False)
