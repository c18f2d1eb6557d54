"""The published DETR's arrays to ours, in NumPy and with no training."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...frontend.dct import LEVEL_SHIFT, block_matrix
from ...frontend.spec import InputSpec
from ..weights.arrays import NamedArrays, fold_stem
from .preset import DetrShape

RESNET = "model.backbone.conv_encoder.model"
_BATCH_NORM_EPSILON = 1e-5
_TEMPERATURE = 10_000


def mean_block(spec: InputSpec) -> np.ndarray:
    """The coefficients of the mean colour, which is what the weights know the image's edge as."""
    (scale,) = spec.scales
    level = 255 * np.array(spec.mean) - LEVEL_SHIFT
    return (block_matrix(scale, scale.samples) * level).sum((1, 2, 3)).astype(np.float32)


def position_waves(width: int) -> NamedArrays:
    """The rates and phases of the sines that tell a token's place."""
    channel = np.arange(width // 2)
    waves = {"rates": 2 * np.pi / _TEMPERATURE ** (4 * (channel // 2) / width), "phases": channel % 2 * np.pi / 2}
    return {name: array.astype(np.float32) for name, array in waves.items()}


def _folded(rgb: Mapping[str, np.ndarray], convolution: str, norm: str) -> tuple[np.ndarray, np.ndarray]:
    gain, bias, mean, variance = (rgb[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var"))
    gain = gain * (variance + _BATCH_NORM_EPSILON) ** -0.5
    return rgb[f"{convolution}.weight"] * gain[:, None, None, None], bias - mean * gain


def pixel_stem(rgb: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases of the 7×7 convolution over normalised RGB."""
    return _folded(rgb, f"{RESNET}.conv1", f"{RESNET}.bn1")


def _over_blocks(weight: np.ndarray, spec: InputSpec) -> np.ndarray:
    """With a row and a column of zeros, 7×7 pixels are 4×4 blocks, and each of those folds like a patch embedding."""
    padded = np.pad(weight, ((0, 0), (0, 0), (1, 0), (1, 0)))
    patches = padded.reshape(-1, 3, 4, 2, 4, 2).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 3, 2, 2)
    folded, _ = fold_stem(patches, np.zeros(1), spec)
    return folded.reshape(len(weight), 4, 4, -1).transpose(0, 3, 1, 2)


def from_transformers(
    rgb: Mapping[str, np.ndarray], spec: InputSpec, shape: DetrShape, kept: Sequence[int]
) -> NamedArrays:
    """`kept` names the classes that were trained. The others, unused COCO ids, take under 1e-6 of any score."""

    def layer(name: str) -> tuple[np.ndarray, np.ndarray]:
        return rgb[f"{name}.weight"], rgb[f"{name}.bias"]

    weight, bias = pixel_stem(rgb)
    layers = {"stem": (_over_blocks(weight, spec), bias), "projection": layer("model.input_projection")}
    blocks = (f"{RESNET}.layer{stage}.{n}" for stage, depth in enumerate(shape.depths, 1) for n in range(depth))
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

    arrays = {"mean": mean_block(spec), "queries": rgb["model.query_position_embeddings.weight"]}
    arrays |= {f"positions.{name}": array for name, array in position_waves(shape.hidden).items()}
    for name, (weight, bias) in layers.items():
        arrays |= {f"{name}.weight": weight, f"{name}.bias": bias}
    return arrays
