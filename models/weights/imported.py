"""A Swin, ViT, DeiT, DINOv2 or CLIP image tower of transformers' as a DCFormer, in NumPy."""

from typing import Any

import numpy as np

from ...frontend.spec import InputSpec
from ..architecture import PATCH, BadArchitecture, SwinShape, VitShape
from .arrays import NamedArrays, Weights, converted, half_band
from .errors import BadCheckpoint, in_short
from .names import with_dinov2_positions, with_timm_names
from .processors import Processor
from .repository import Repository

_VIT = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072}
_VIT |= {"image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-12}
_CLIP = _VIT | {"patch_size": 32, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}
DEFAULTS: dict[str, dict[str, Any]] = {  # for each model_type, what its config.json may leave out
    "vit": _VIT,
    "deit": _VIT,
    "dinov2": _VIT | {"patch_size": 14, "layer_norm_eps": 1e-6},
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
    "swin": {"embed_dim": 96, "depths": (2, 2, 6, 2), "num_heads": (3, 6, 12, 24), "window_size": 7},
}
_USUAL = {"num_channels": 3, "mlp_ratio": 4, "use_swiglu_ffn": False, "use_absolute_embeddings": False}
_USUAL_SWIN = {"patch_size": PATCH, "layer_norm_eps": 1e-5, "hidden_act": "gelu"}


class NotConvertible(BadArchitecture):
    """It says why. The network can still be kept whole, behind an inverse DCT."""


def conversion_of(repository: Repository, task: str, spec: InputSpec) -> tuple[InputSpec, SwinShape | VitShape]:
    """The DCFormer that it becomes, from its config alone."""
    kind = str(repository.config.get("model_type"))
    if kind not in DEFAULTS or (kind.startswith("clip") and task == "classify"):
        raise NotConvertible(f"a {repository.class_name} is no Swin, ViT, DeiT or DINOv2")
    try:
        own = repository.config
        config = DEFAULTS[kind] | (own.get("vision_config", {}) if kind == "clip" else own)
        _expect(config, _USUAL)
        shape = _swin(config, spec) if kind == "swin" else _vit(config, spec, kind, task, repository.class_name)
    except (TypeError, ZeroDivisionError) as error:
        raise BadCheckpoint(f"cannot read the config.json of {repository.origin}: {in_short(error)}") from error
    if (band := half_band(spec, shape)) is None:
        raise NotConvertible(f"its input of {spec.crop} px is not made of whole patches")
    return band, shape


def converts_alone(repository: Repository) -> bool:
    """Whether `imported` takes it for its own task. Raises what would be refused in any case."""
    if repository.is_timm or repository.task == "detect":
        return False
    try:
        conversion_of(repository, repository.task, Processor(repository).square())
    except NotConvertible:
        return False
    return True


def imported(repository: Repository, task: str, spec: InputSpec | None = None) -> Weights:
    """For the task `embed` it has no head, or its projection as one. `spec` stands in for its processor's."""
    spec, shape = conversion_of(repository, task, spec or Processor(repository).square())
    rgb = with_timm_names(repository.arrays())
    try:
        if sum(name.endswith(".attn.qkv.weight") for name in rgb) != sum(shape.depths):
            raise ValueError(f"expected {sum(shape.depths)} layers")
        if repository.config["model_type"] == "dinov2" and isinstance(shape, VitShape):
            rgb = with_dinov2_positions(rgb, spec.crop // shape.patch)
        if "dist_token" in rgb:
            rgb["cls_token"] = np.concatenate([rgb["cls_token"], rgb.pop("dist_token")], 1)
        backbone = {name: array for name, array in rgb.items() if not name.startswith(("head", "pooler.", "visual_"))}
        weights = converted(backbone | _head(rgb, task), spec, shape)
        if task == "classify" and weights.classes != len(repository.labels):
            raise ValueError(f"its head has {weights.classes} classes, and id2label {len(repository.labels)}")
    except (KeyError, ValueError) as error:
        raise BadCheckpoint(f"the weights of {repository.origin} do not fit its config ({in_short(error)})") from error
    return weights


def _head(rgb: NamedArrays, task: str) -> NamedArrays:
    if task == "embed":
        weight = rgb.get("visual_projection.weight")
        return {} if weight is None else {"head.weight": weight, "head.bias": np.zeros(len(weight), np.float32)}
    weight, bias = rgb["head.weight"], rgb["head.bias"]
    if "head_dist.weight" in rgb:  # the mean of two heads, each on its own token
        weight, bias = np.hstack([weight, rgb["head_dist.weight"]]) / 2, (bias + rgb["head_dist.bias"]) / 2
    return {"head.weight": weight, "head.bias": bias}


def _expect(config: dict[str, Any], usual: dict[str, Any]) -> None:
    for key, value in usual.items():
        if config.get(key, value) != value:
            raise NotConvertible(f"its {key} is {config[key]!r:.40}, and not {value!r}")


def _swin(config: dict[str, Any], spec: InputSpec) -> SwinShape:
    _expect(config, _USUAL_SWIN)
    shape = SwinShape(config["embed_dim"], tuple(config["depths"]), tuple(config["num_heads"]), config["window_size"])
    if spec.crop % (PATCH * shape.window << len(shape.depths) - 1):
        raise NotConvertible(f"its input of {spec.crop} px is padded to whole windows of {shape.window}")
    return shape


def _vit(config: dict[str, Any], spec: InputSpec, kind: str, task: str, class_name: str) -> VitShape:
    width, heads, patch = config["hidden_size"], config["num_attention_heads"], config["patch_size"]
    nonlinearity = "quick_gelu" if config.get("hidden_act") == "quick_gelu" else "gelu"
    _expect(config, {"head_dim": width // heads, "hidden_act": nonlinearity})
    if kind != "dinov2":
        _expect(config, {"intermediate_size": 4 * width, "image_size": spec.crop})
    if not isinstance(patch, int):
        raise NotConvertible(f"its patch_size is {patch!r:.40}, and not one number")
    pooling = "class_and_mean" if kind == "dinov2" else "both" if class_name.endswith("WithTeacher") else "class"
    return VitShape(
        width,
        (config["num_hidden_layers"],),
        (heads,),
        patch,
        epsilon=config["layer_norm_eps"],
        nonlinearity=nonlinearity,
        layer_scale=1.0 if kind == "dinov2" else None,
        pre_norm=kind.startswith("clip"),
        prefix=1 + (kind == "deit"),
        pooling=pooling if task == "classify" else "class",
    )
