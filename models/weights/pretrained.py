"""Published weights as torch's networks."""

from typing import Any

import timm
from timm.data.imagenet_info import ImageNetInfo

from ..architecture import BadArchitecture, TimmShape
from ..backbones.timm import TimmClassifier, timm_config
from ..classifier import Classifier
from ..dcformer import DCFormer
from ..options import TIMM
from ..presets import Preset, weights_of
from .arrays import converted
from .convert import as_model, load_rgb, tensors_of
from .names import with_timm_names
from .published import download_failure, published_arrays, rgb_arrays
from .sources import Pretrained


def timm_pretrained(name: str) -> Any:
    """One of timm's models, with its published weights."""
    config = timm_config(name)
    if not (config.get("hf_hub_id") or config.get("url") or config.get("file") or config.get("state_dict")):
        raise BadArchitecture(f"timm publishes no weights for {name}; timm.list_pretrained() gives those that it does")
    try:
        return timm.create_model(name, pretrained=True).eval()
    except Exception as error:
        raise download_failure(f"{TIMM}{name}", error) from error


def rgb_network(source: Pretrained) -> Any:
    """The network that a preset is converted from."""
    name, state = source.repository.partition("/")[2].replace("-", "_"), with_timm_names(published_arrays(source))
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"state_dict": tensors_of(state)}).eval()


def pretrained(preset: Preset) -> DCFormer:
    assert not isinstance(preset.shape, TimmShape)
    return as_model(converted(rgb_arrays(weights_of(preset), preset.architecture), preset.spec, preset.shape))


def load_pretrained(model: Classifier, source: Pretrained) -> None:
    """Everything but the head."""
    if isinstance(model, DCFormer):
        return load_rgb(model, rgb_arrays(source, model.architecture))
    assert isinstance(model, TimmClassifier)
    if model.name.partition(".")[0] != source.repository.removeprefix(TIMM).partition(".")[0]:
        raise BadArchitecture(f"{source.repository} holds no weights for {model.name}; train it with --from-scratch")
    try:
        model.load_published(source.repository.removeprefix(TIMM))
    except Exception as error:
        raise download_failure(source.repository, error) from error


def imagenet_labels(subset: str = "imagenet-1k") -> list[str]:
    """The first name of each class."""
    return [names.split(",")[0] for names in ImageNetInfo(subset).label_descriptions()]
