"""Fetches a preset's RGB weights and converts them."""

import logging
import re
import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
import torch
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm
from safetensors.torch import load_file
from timm.data.imagenet_info import ImageNetInfo
from torch import Tensor

from ...common.errors import DCFormerError
from ...common.files import checksum
from ..architecture import BadArchitecture, TimmShape
from ..backbones.timm import TimmClassifier, timm_config
from ..classifier import Classifier
from ..dcformer import DCFormer
from ..options import TIMM
from ..presets import Preset, weights_of
from .convert import from_timm, load_rgb
from .sources import Pretrained

log = logging.getLogger(__name__)
WEIGHTS = "model.safetensors"


class DownloadFailed(DCFormerError):
    code = "download_failed"


class _Lines(tqdm):
    """A download's progress as lines of the log, for where a bar would not show."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"disable": False, "mininterval": 3, "leave": False})

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None and self.total:
            log.info("downloading the weights: %d of %d MB", self.n / 1e6, self.total / 1e6)


def _failed(repository: str, error: Exception) -> DownloadFailed:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else "the hub cannot be reached"
    for each in error, error.__cause__:
        if isinstance(each, HfHubHTTPError):
            cause = f"the hub answers with status {each.response.status_code}"
    return DownloadFailed(
        f"cannot download {repository} from huggingface.co: {cause}; "
        "fix that and try again, or serve a bundle exported on another machine with --model DIR"
    )


def download(source: Pretrained) -> Path:
    """The weights' file in the Hugging Face cache."""
    cached = huggingface_hub.try_to_load_from_cache(source.repository, WEIGHTS)
    if isinstance(cached, str) and checksum(Path(cached)) == source.sha256:
        return Path(cached)
    try:
        bar = None if sys.stderr.isatty() else _Lines
        path = Path(
            huggingface_hub.hf_hub_download(source.repository, WEIGHTS, force_download=bool(cached), tqdm_class=bar)
        )
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise _failed(source.repository, error) from error
    if checksum(path) != source.sha256:
        raise DownloadFailed(f"{source.repository} no longer holds the weights that this version expects; upgrade")
    return path


def timm_pretrained(name: str) -> Any:
    """One of timm's models, with its published weights."""
    timm_config(name)
    try:
        return timm.create_model(name, pretrained=True).eval()
    except Exception as error:
        raise _failed(f"{TIMM}{name}", error) from error


def rgb_state(source: Pretrained) -> dict[str, Tensor]:
    """The weights, under timm's names."""
    if source.sha256 is None:
        return timm_pretrained(source.repository.removeprefix(TIMM)).state_dict()
    state = load_file(download(source))
    return _from_transformers(state) if "vit.layernorm.bias" in state else state


def rgb_network(source: Pretrained) -> Any:
    if source.sha256 is None:
        return timm_pretrained(source.repository.removeprefix(TIMM))
    name = source.repository.partition("/")[2].replace("-", "_")
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": rgb_state(source)}).eval()


def _from_transformers(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    """A ViT as Google publishes it."""
    names = {
        "vit.embeddings.patch_embeddings.projection": "patch_embed.proj",
        "vit.embeddings.position_embeddings": "pos_embed",
        "vit.embeddings.": "",
        "vit.encoder.layer": "blocks",
        "vit.layernorm": "norm",
        "classifier": "head",
        "layernorm_before": "norm1",
        "layernorm_after": "norm2",
        "attention.output.dense": "attn.proj",
        "attention.attention": "attn",
        "intermediate.dense": "mlp.fc1",
        "output.dense": "mlp.fc2",
    }
    state = {re.sub("|".join(map(re.escape, names)), lambda m: names[m[0]], key): theirs[key] for key in theirs}
    for key in [key for key in state if ".query." in key]:
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    return state


def pretrained(preset: Preset) -> DCFormer:
    assert not isinstance(preset.shape, TimmShape)
    return from_timm(rgb_state(weights_of(preset)), preset.spec, preset.shape)


def load_pretrained(model: Classifier, source: Pretrained) -> None:
    """Everything but the head."""
    if isinstance(model, DCFormer):
        return load_rgb(model, rgb_state(source))
    assert isinstance(model, TimmClassifier)
    if model.name.partition(".")[0] != source.repository.removeprefix(TIMM).partition(".")[0]:
        raise BadArchitecture(f"{source.repository} holds no weights for {model.name}; train it with --from-scratch")
    try:
        model.load_published(source.repository.removeprefix(TIMM))
    except Exception as error:
        raise _failed(source.repository, error) from error


def imagenet_labels(subset: str = "imagenet-1k") -> list[str]:
    """The first name of each class."""
    return [names.split(",")[0] for names in ImageNetInfo(subset).label_descriptions()]
