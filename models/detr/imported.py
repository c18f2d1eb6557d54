"""A DetrForObjectDetection of transformers', trained on any classes, as our DETR. It needs no torch."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

from ...frontend.spec import InputSpec
from ..architecture import HEAD_WIDTH
from ..weights.arrays import NamedArrays
from ..weights.errors import BadCheckpoint, in_short
from ..weights.names import renamed
from ..weights.processors import Processor
from ..weights.repository import Repository
from .convert import RESNET, from_transformers
from .preset import DETR_R50, DetrShape

BUCKET_STEP = 16  # blocks, which is one of the transformer's tokens
_DEFAULTS: dict[str, Any] = {"d_model": 256} | {
    f"{half}_{key}": value
    for half in ("encoder", "decoder")
    for key, value in {"layers": 6, "ffn_dim": 2048, "attention_heads": 8}.items()
}
_USUAL = {"activation_function": "relu", "position_embedding_type": "sine", "dilation": False, "num_channels": 3}
_USUAL_RESNET = {
    "backbone": "resnet50",
    "output_stride": 32,
    "layer_type": "bottleneck",
    "hidden_act": "relu",
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
_RENAMED = {  # to the published weights' names, from newer ones and from those of transformers' own ResNet
    r"^model\.backbone\.(conv_encoder\.)?model\.": f"{RESNET}.",
    r"\.embedder\.embedder\.convolution\.": ".conv1.",
    r"\.embedder\.embedder\.normalization\.": ".bn1.",
    r"\.encoder\.stages\.(\d)\.layers\.": lambda found: f".layer{int(found[1]) + 1}.",
    r"\.layer\.(\d)\.convolution\.": lambda found: f".conv{int(found[1]) + 1}.",
    r"\.layer\.(\d)\.normalization\.": lambda found: f".bn{int(found[1]) + 1}.",
    r"\.shortcut\.convolution\.": ".downsample.0.",
    r"\.shortcut\.normalization\.": ".downsample.1.",
    r"\.o_proj\.": ".out_proj.",
    r"\.mlp\.fc": ".fc",
}


@dataclass(frozen=True)
class ImportedDetr:
    spec: InputSpec
    buckets: tuple[tuple[int, int], ...]
    shape: DetrShape
    arrays: NamedArrays
    categories: dict[int, str]

    @classmethod
    def of(cls, repository: Repository) -> Self:
        _check_config(repository)
        spec, categories = Processor(repository).whole(DETR_R50.spec), dict(enumerate(repository.labels))
        rgb = {renamed(name, _RENAMED): array for name, array in repository.arrays().items()}
        try:
            if (classes := len(rgb["class_labels_classifier.bias"]) - 1) != len(categories):
                raise ValueError(f"its head has {classes} classes, and id2label {len(categories)}")
            shape = _shape(rgb)
            arrays = from_transformers(rgb, spec, shape, list(categories))
        except (KeyError, ValueError) as error:
            raise BadCheckpoint(f"the weights of {repository.origin} are no DETR's ({in_short(error)})") from error
        square, wide, widest = (
            BUCKET_STEP * math.ceil(min(side, spec.longest) / spec.scales[0].samples / BUCKET_STEP)
            for side in (spec.resize, spec.resize * 4 / 3, spec.longest)
        )
        buckets = (square, square), (square, wide), (wide, square), (square, widest), (widest, square)
        traced = spec.with_grid(square, square + BUCKET_STEP)  # a square would tie its height to its width
        return cls(traced, tuple(dict.fromkeys(buckets)), shape, arrays, categories)


def _check_config(repository: Repository) -> None:
    config = _DEFAULTS | {key: value for key, value in repository.config.items() if value is not None}
    usual = _USUAL | {f"{half}_attention_heads": config["d_model"] // HEAD_WIDTH for half in ("encoder", "decoder")}
    usual |= {f"decoder_{key}": config[f"encoder_{key}"] for key in ("layers", "ffn_dim")}
    backbone = config.get("backbone_config") or config | config.get("backbone_kwargs", {})
    if "backbone_config" in config and backbone.get("model_type") != "timm_backbone":
        usual_backbone = _USUAL_RESNET | {"model_type": "resnet"}
    else:
        usual_backbone = _USUAL_RESNET
    for given, expected in (config, usual), (backbone, usual_backbone):
        if key := next((key for key, value in expected.items() if given.get(key) not in (None, value)), None):
            raise BadCheckpoint(
                f"cannot reproduce {key}={given[key]!r:.80} of {repository.origin}; expected {expected[key]!r}"
            )


def _shape(rgb: NamedArrays) -> DetrShape:
    def count(pattern: str) -> int:
        return sum(bool(re.search(pattern, name)) for name in rgb)

    depths = tuple(filter(None, (count(rf"\.layer{stage}\.\d+\.conv1\.weight") for stage in range(1, 5))))
    feed_forward, hidden = rgb["model.encoder.layers.0.fc1.weight"].shape
    layers, queries = count(r"^model\.encoder\..*fc1\.bias"), len(rgb["model.query_position_embeddings.weight"])
    return DetrShape(len(rgb[f"{RESNET}.conv1.weight"]), depths, hidden, feed_forward, layers, queries)
