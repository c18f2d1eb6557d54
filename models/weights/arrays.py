"""The conversion of an RGB Swin or ViT to a DCFormer, and of one DCFormer to a cheaper one, in NumPy.

Serving writes these arrays straight into a bundle. Export and training load them into torch, in `convert.py`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from ...frontend.spec import InputSpec, Scale, low_square
from ..affine import affine_front, to_pixels
from ..architecture import PATCH, Architecture, BadArchitecture, Front, SwinShape, Transformer, VitShape

NamedArrays = dict[str, np.ndarray]
_TABLE, _POSITIONS = "relative_position_bias_table", "pos_embed"
_DERIVED = ("relative_position_index", "attn_mask")  # buffers that some files hold, and that the shape implies


def arrays_of(tensors: Mapping[str, Any]) -> NamedArrays:
    """A state dict of torch's on the CPU, sharing its memory."""
    return {name: np.asarray(tensor) for name, tensor in tensors.items()}


@dataclass(frozen=True, eq=False)
class Weights:
    """A classifier without torch. The arrays are named as in its `state_dict`."""

    architecture: Architecture
    arrays: NamedArrays

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls(model.architecture, arrays_of(model.state_dict()))

    @property
    def classes(self) -> int:
        return len(self.arrays.get("head.bias", ()))


def fold_stem(weight: np.ndarray, bias: np.ndarray, spec: InputSpec) -> tuple[np.ndarray, np.ndarray]:
    """Fold the inverse DCT, the colour transform and the normalisation into a patch embedding [width, 3, side, side].

    All of them are linear, so the result is exact wherever the selection holds every frequency of a patch.
    """
    matrix, offset = to_pixels(spec, weight.shape[-1])
    flat = weight.reshape(len(weight), -1)
    return (flat @ matrix.T).astype(weight.dtype), (bias + flat @ offset).astype(weight.dtype)


def _stem(weight: np.ndarray, bias: np.ndarray, architecture: Architecture) -> NamedArrays:
    """The same behind a front. There is none if that is not linear, or if a token is not made of whole blocks."""
    front, side = affine_front(architecture), architecture.side
    blocks, rest = divmod(architecture.patch, side)
    if front is None or rest or weight.shape[-1] % blocks:
        return {}
    pixels = weight.shape[-1] // blocks
    by_block = weight.astype(np.float64).reshape(-1, 3, blocks, pixels, blocks, pixels).transpose(0, 2, 4, 1, 3, 5)
    raw, shares = fold_stem(by_block.reshape(-1, 3, pixels, pixels), np.zeros(1), architecture.spec)
    behind = raw @ np.linalg.pinv(front[0]).T
    bias = bias + (shares - behind @ front[1]).reshape(len(bias), -1).sum(1)
    behind = behind.reshape(len(bias), blocks, blocks, -1, side, side).transpose(0, 3, 1, 4, 2, 5)
    return {"stem.weight": behind.reshape(len(bias), -1).astype(np.float32), "stem.bias": bias.astype(np.float32)}


def resized(name: str, array: np.ndarray, wanted: tuple[int, ...]) -> np.ndarray:
    """A square table of positions, for another number of tokens. Anything else stays as it is."""
    if array.shape == wanted:
        return array
    if name.endswith(_TABLE) and array.ndim == 2 and (has := math.isqrt(len(array))) ** 2 == len(array):
        needs = math.isqrt(wanted[0])  # each offset keeps its bias, and new ones take the nearest
        nearest = np.clip(np.arange(needs) - (needs - has) // 2, 0, has - 1)
        return array[(nearest[:, None] * has + nearest).ravel()]
    if name.endswith(_POSITIONS) and array.ndim == 3:
        has, needs = (math.isqrt(tokens - 1) for tokens in (array.shape[1], wanted[1]))
        if (prefix := wanted[1] - needs**2) != array.shape[1] - has**2:
            return array
        identity = Image.fromarray(np.eye(has, dtype=np.float32))
        resize = np.asarray(identity.resize((has, needs), Image.Resampling.BICUBIC))  # timm's filter, as a matrix
        return np.concatenate([array[:, :prefix], np.kron(resize, resize) @ array[:, prefix:]], 1)
    return array


def _fitted(arrays: NamedArrays, architecture: Architecture) -> NamedArrays:
    """With the tables of positions at the size that `architecture` has them."""
    shape = architecture.shape

    def wanted(name: str, array: np.ndarray) -> tuple[int, ...]:
        if isinstance(shape, SwinShape) and name.endswith(_TABLE):
            return (2 * shape.window - 1) ** 2, array.shape[-1]
        if isinstance(shape, VitShape) and name.endswith(_POSITIONS):
            return 1, shape.prefix + math.prod(architecture.tokens), array.shape[-1]
        return array.shape

    return {name: resized(name, array, wanted(name, array)) for name, array in arrays.items()}


def from_rgb(rgb: Mapping[str, np.ndarray], architecture: Architecture) -> NamedArrays:
    """From a Swin's or a ViT's arrays under timm's names. The stem is left out where it does not fit the front."""
    arrays = {}
    for name, array in rgb.items():
        if name.startswith("head."):
            arrays[name.replace("head.fc.", "head.")] = array
        elif name.startswith("patch_embed.norm."):
            arrays[name.replace("patch_embed.norm.", "stem_norm.")] = array
        elif not name.startswith("patch_embed.") and not name.endswith(_DERIVED):
            arrays[f"backbone.{name}"] = array
    weight = rgb.get("patch_embed.proj.weight")
    if weight is not None and weight.shape[1:] == (3, weight.shape[-1], weight.shape[-1]):
        arrays |= _stem(weight, rgb.get("patch_embed.proj.bias", np.zeros(len(weight))), architecture)
    return _fitted(arrays, architecture)


def half_band(spec: InputSpec, shape: SwinShape | VitShape) -> InputSpec | None:
    """The same crop as the low square of blocks twice as large. None if it is not made of whole tokens."""
    patch = shape.patch if isinstance(shape, VitShape) else PATCH
    side = math.gcd(patch, PATCH)  # a patch is whole blocks
    blocks, rest = divmod(spec.crop, side)
    if rest or blocks % (1 << len(shape.depths) - 1):  # an odd grid is padded before a merge
        return None
    return replace(spec, scales=(Scale(2 * side, side, (blocks, blocks), low_square(side)),))


def converted(rgb: Mapping[str, np.ndarray], spec: InputSpec, shape: Transformer) -> Weights:
    """A Swin or a ViT with its head, if it has one, ready to serve. `spec` holds the low square of each block."""
    architecture = Architecture(spec, shape, Front(tau=spec.scales[0].block // spec.scales[0].samples))
    arrays = from_rgb(rgb, architecture)
    if "stem.weight" not in arrays or ("head.weight" in arrays) != ("head.bias" in arrays):
        raise BadArchitecture("expected a network that embeds square RGB patches, and ends in one linear layer")
    return with_front_folded(Weights(architecture, arrays))


def with_front_folded(weights: Weights) -> Weights:
    """Where each block is one token, a linear front moves into the stem. The answers stay the same."""
    architecture = weights.architecture
    front = affine_front(architecture)
    if not front or architecture.shape.kind in ("vit", "timm") or architecture.side != architecture.patch:
        return weights
    weight, bias = weights.arrays["stem.weight"], weights.arrays["stem.bias"]
    stem = {"stem.weight": weight @ front[0].T, "stem.bias": bias + weight @ front[1]}
    arrays = weights.arrays | {name: array.astype(np.float32) for name, array in stem.items()}
    return Weights(replace(architecture, front=None), arrays)


def in_windows_of(weights: Weights, window: int) -> Weights:
    """A Swin's weights on as many windows of a smaller size, and so on fewer tokens."""
    architecture, shape = weights.architecture, weights.architecture.shape
    assert isinstance(shape, SwinShape)
    spec = architecture.spec.with_grid(*(blocks // shape.window * window for blocks in architecture.spec.shape[:2]))
    smaller = replace(architecture, spec=spec, shape=replace(shape, window=window))
    return Weights(smaller, _fitted(weights.arrays, smaller))


def changed(parameters: Mapping[str, Any], change: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays or tensors that a refit touches. It adds `name` as it is, or `name:up` times `name:down`."""
    touched = {}
    for key, value in change.items():
        name, _, factor = key.partition(":")
        if factor != "down":
            touched[name] = parameters[name] + (value @ change[f"{name}:down"] if factor else value)
    return touched
