"""A Swin's or a ViT's arrays as transformers names them, under timm's names. DeiT, DINOv2 and CLIP's tower are ViTs."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .arrays import NamedArrays

_RENAMED = {  # transformers 5 has renamed its layers, and loads and saves either form
    r"^(vit|deit|dinov2|swin|vision_model)\.": "",
    r"^embeddings\.(patch_embeddings\.projection|patch_embedding)\.": "patch_embed.proj.",
    r"^embeddings\.norm\.": "patch_embed.norm.",
    r"^embeddings\.(position_embeddings|position_embedding\.weight)$": "pos_embed",
    r"^embeddings\.(cls_token|class_embedding)$": "cls_token",
    r"^embeddings\.distillation_token$": "dist_token",
    r"^pre_layrnorm\.": "norm_pre.",
    r"^(post_)?layernorm\.": "norm.",
    r"^classifier\.|^cls_classifier\.": "head.",
    r"^distillation_classifier\.": "head_dist.",
    r"^encoder\.(?=layers\.\d+\.(blocks|downsample))": "",
    r"^(encoder\.)?layers?\.(?=\d+\.(?!blocks|downsample))": "blocks.",
    r"\.(layernorm_before|layer_norm1)\.": ".norm1.",
    r"\.(layernorm_after|layer_norm2)\.": ".norm2.",
    r"\.(attention(\.attention|\.self|\.relative_position_bias)?|self_attn)\.": ".attn.",
    r"\.attn\.(output\.dense|o_proj|out_proj)\.": ".attn.proj.",
    r"\.attn\.([qkv])(uery|ey|alue|_proj)\.": r".attn.\1.",
    r"\.intermediate\.dense\.": ".mlp.fc1.",
    r"\.output\.dense\.": ".mlp.fc2.",
    r"\.layer_scale(\d)\.lambda1$": r".ls\1.gamma",
    r"^layers\.(\d+)\.downsample": lambda found: f"layers.{int(found[1]) + 1}.downsample",  # timm's starts a stage
}
_UNUSED = re.compile(r"(mask_token|position_ids|^logit_(scale|bias))$|^(text_model|text_projection)\.")


def renamed(name: str, rules: Mapping[str, Any]) -> str:
    """After each substitution in turn."""
    for theirs, ours in rules.items():
        name = re.sub(theirs, ours, name)
    return name


def with_timm_names(arrays: NamedArrays) -> NamedArrays:
    """Arrays that have timm's names already stay as they are."""
    if not any("embeddings.patch_embedding" in name for name in arrays):
        return arrays
    ours = {renamed(name, _RENAMED): array for name, array in arrays.items() if not _UNUSED.search(name)}
    for attention in [name.removesuffix(".q.weight") for name in ours if name.endswith(".attn.q.weight")]:
        weights = [ours.pop(f"{attention}.{part}.weight") for part in "qkv"]
        biases = [ours.pop(f"{attention}.{part}.bias", np.zeros(len(weights[0]), np.float32)) for part in "qkv"]
        ours |= {f"{attention}.qkv.weight": np.concatenate(weights), f"{attention}.qkv.bias": np.concatenate(biases)}
    for name in ours.keys() & {"cls_token", "pos_embed"}:  # CLIP's have no batch axis
        ours[name] = ours[name].reshape(1, -1, ours[name].shape[-1])
    return ours


def with_dinov2_positions(rgb: NamedArrays, side: int) -> NamedArrays:
    """With the table of positions for `side` tokens a side, resized as DINOv2 does it for each input."""
    table = rgb["pos_embed"]
    resize = _cubic(round((table.shape[1] - 1) ** 0.5), side)
    return rgb | {"pos_embed": np.concatenate([table[:, :1], np.kron(resize, resize) @ table[:, 1:]], 1)}


def _cubic(has: int, needs: int) -> np.ndarray:
    """torch's bicubic interpolation as a matrix. Unlike Pillow's, its kernel has a = -0.75 and is never widened."""
    centres = (np.arange(needs) + 0.5) * has / needs - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    shares = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    return np.einsum("nt,nth->nh", shares, np.eye(has)[taps.astype(int).clip(0, has - 1)]).astype(np.float32)
