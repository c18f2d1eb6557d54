"""The published DETR's tensors to ours, with no training."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ...frontend.spec import InputSpec
from ..weights.convert import fold_stem
from .model import Detr
from .preset import DetrShape

_RESNET = "model.backbone.conv_encoder.model"
_BATCH_NORM_EPSILON = 1e-5


def _folded(rgb: Mapping[str, Tensor], convolution: str, norm: str) -> tuple[Tensor, Tensor]:
    gain, bias, mean, variance = (rgb[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var"))
    gain = gain * (variance + _BATCH_NORM_EPSILON).rsqrt()
    return rgb[f"{convolution}.weight"] * gain[:, None, None, None], bias - mean * gain


def pixel_stem(rgb: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The weights and biases of the 7×7 convolution over normalised RGB."""
    return _folded(rgb, f"{_RESNET}.conv1", f"{_RESNET}.bn1")


def _over_blocks(weight: Tensor, spec: InputSpec) -> Tensor:
    """With a row and a column of zeros, 7×7 pixels are 4×4 blocks, and each of those folds like a patch embedding."""
    patches = functional.pad(weight, (1, 0, 1, 0)).reshape(-1, 3, 4, 2, 4, 2).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    folded, _ = fold_stem(patches, torch.zeros(len(patches)), spec)
    return folded.unflatten(0, (-1, 4, 4)).permute(0, 3, 1, 2)


def from_transformers(rgb: Mapping[str, Tensor], spec: InputSpec, shape: DetrShape, kept: Sequence[int]) -> Detr:
    """`kept` names the classes that were trained. The others, unused COCO ids, take under 1e-6 of any score."""

    def layer(name: str) -> tuple[Tensor, Tensor]:
        return rgb[f"{name}.weight"], rgb[f"{name}.bias"]

    weight, bias = pixel_stem(rgb)
    layers = {"stem": (_over_blocks(weight, spec), bias), "projection": layer("model.input_projection")}
    blocks = (f"{_RESNET}.layer{stage}.{n}" for stage, depth in enumerate(shape.depths, 1) for n in range(depth))
    for number, theirs in enumerate(blocks):
        ours = f"backbone.blocks.{number}"
        layers |= {f"{ours}.conv{n}": _folded(rgb, f"{theirs}.conv{n}", f"{theirs}.bn{n}") for n in (1, 2, 3)}
        if f"{theirs}.downsample.0.weight" in rgb:
            layers[f"{ours}.shortcut"] = _folded(rgb, f"{theirs}.downsample.0", f"{theirs}.downsample.1")
    for ours in (f"{half}.{n}" for half in ("encoder", "decoder") for n in range(shape.layers)):
        theirs = "model." + ours.replace(".", ".layers.")
        names = {"mlp.fc1": "fc1", "mlp.fc2": "fc2", "mlp.norm": "final_layer_norm"}
        for part, their_part in [("attention", "self_attn"), ("cross", "encoder_attn")][: 1 + ("decoder" in ours)]:
            names |= {f"{part}.{name}": f"{their_part}.{name[0]}_proj" for name in ("query", "key", "value")}
            names |= {f"{part}.out": f"{their_part}.out_proj", f"{part}.norm": f"{their_part}_layer_norm"}
        layers |= {f"{ours}.{name}": layer(f"{theirs}.{their_name}") for name, their_name in names.items()}
    weight, bias = layer("class_labels_classifier")
    layers |= {"norm": layer("model.decoder.layernorm"), "classes": (weight[[*kept, -1]], bias[[*kept, -1]])}
    layers |= {f"box.{n}": layer(f"bbox_predictor.layers.{n}") for n in range(3)}

    model = Detr(spec, shape, len(kept))
    state = dict(model.named_buffers()) | {"queries": rgb["model.query_position_embeddings.weight"]}
    for name, (weight, bias) in layers.items():
        state |= {f"{name}.weight": weight, f"{name}.bias": bias}
    model.load_state_dict(state)
    return model.eval().requires_grad_(False)
