"""A timm checkpoint on this machine, as timm's own network."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import timm
from timm.data.model_config import resolve_input_data_config
from timm.models._input import _filter_model_args
from torch import Tensor

from ..backbones.timm import timm_config
from ..options import TIMM
from .errors import BadCheckpoint, in_short
from .original import CROP_MODES, Original
from .pretrained import timm_pretrained
from .recipe import TimmRecipe, read_recipe
from .saved import State, read_saved, weights_in, with_head
from .torchvision_names import torchvision_name

log = logging.getLogger(__name__)
FILES = ("model.safetensors", "pytorch_model.bin", "model_best.pth.tar")  # as timm names them in a folder
_SWINS = {(96, 6): "tiny", (96, 18): "small", (128, 18): "base", (192, 18): "large"}  # by width, and third depth
_RGB = tuple[float, float, float]


@dataclass(frozen=True)
class Hints:
    """What a checkpoint may not say of itself."""

    labels: str | Path | None = None
    architecture: str | None = None
    size: int | None = None
    mean: _RGB | None = None
    std: _RGB | None = None
    fit: str | None = None  # one of `CROP_MODES`
    crop_pct: float | None = None
    interpolation: str | None = None
    multi_label: bool = False
    model_kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TimmModel:
    original: Original
    name: str
    arguments: dict[str, Any]  # for `timm.create_model`
    labels: Any = None  # the list or map of its classes that was saved with it
    multi_label: bool = False


def load_published(name: str, hints: Hints) -> TimmModel:
    network = timm_pretrained(name)
    config = network.pretrained_cfg
    return TimmModel(_fed(network, config, config, hints), name, {}, config.get("label_names"))


def load_checkpoint(path: Path, hints: Hints) -> TimmModel:
    """`path` is a file, or a folder as timm's hub or its training script leaves it."""
    if path.is_dir():
        if not (found := [path / name for name in FILES if (path / name).is_file()]):
            raise BadCheckpoint(f"expected one of {', '.join(FILES)} in {path}; a run has none until it has finished")
        path = found[0]
    saved = read_saved(path)
    state, around = weights_in(path, saved)
    recipe = read_recipe(path, saved)
    name = (hints.architecture or recipe.name or _recognised(path, state)).removeprefix(TIMM)
    guessed = {"interpolation": "bilinear"} if name == torchvision_name(state) and not hints.architecture else {}
    config = timm_config(name) | guessed | recipe.config  # timm feeds torchvision's DenseNets otherwise
    head = _first(config["classifier"])
    state = with_head(path, state, around, head)
    arguments, input_size = _arguments(recipe, hints, config, state)
    try:
        arguments["num_classes"] = len(state[f"{head}.weight" if f"{head}.weight" in state else "head.weight"])
        overlay = {"state_dict": state, "num_classes": arguments["num_classes"], "label_offset": 0}
        overlay["input_size"] = input_size
        network = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    except Exception as error:  # timm's converters of old checkpoints each fail in a way of their own
        raise BadCheckpoint(
            f"{path} does not fit {name} ({in_short(error)}); name the right --architecture and --model-kwargs"
        ) from error
    for key, tensor in network.state_dict().items():  # timm resizes some in silence
        if key in state and state[key].numel() != tensor.numel():
            raise BadCheckpoint(f"{path} does not fit {name} in {key}; name the right --architecture and --size")
    original = _fed(network.eval(), config | {"input_size": input_size}, recipe.config, hints)
    return TimmModel(original, name, arguments, recipe.labels, recipe.multi_label)


def _arguments(
    recipe: TimmRecipe, hints: Hints, config: Mapping[str, Any], state: State
) -> tuple[dict[str, Any], tuple[int, ...]]:
    """For `timm.create_model`, less any that would have it open a file; and the input's channels, height and width."""
    arguments = _filter_model_args(recipe.arguments | hints.model_kwargs)
    stem = state.get(f"{_first(config.get('first_conv'))}.weight")
    if stem is not None and stem.ndim == 4 and stem.shape[1] == 1:
        arguments.setdefault("in_chans", 1)
    built = _size(state) or arguments.get("img_size")
    flexible = arguments.get("dynamic_img_size")  # it resamples its position table for each input
    asked = hints.size or hints.model_kwargs.get("img_size") or recipe.size
    size = asked or (None if flexible else arguments.get("img_size") or built) or config["input_size"][1:]
    height, width = (size, size) if isinstance(size, int) else size
    if flexible or config["fixed_input_size"]:
        arguments["img_size"] = built if flexible and built else height if height == width else (height, width)
    return arguments, (arguments.get("in_chans", config["input_size"][0]), height, width)


def _fed(network: Any, config: dict[str, Any], recorded: Mapping[str, Any], hints: Hints) -> Original:
    """`recorded` is the part of `config` that came with the weights, and is not just timm's default for their name."""
    given: dict[str, Any] = {"input_size": config["input_size"]}
    if hints.fit and (mode := CROP_MODES[hints.fit]) != recorded.get("crop_mode"):
        given["crop_mode"] = mode
        if hints.fit != "crop":  # the whole image, as torchvision's `Resize((size, size))` has it
            given |= {"crop_pct": 1.0, "interpolation": recorded.get("interpolation", "bilinear")}
    given |= {key: value for key in ("crop_pct", "interpolation") if (value := getattr(hints, key))}
    for key in "mean", "std":
        if values := getattr(hints, key):
            given[key] = values[:1] if len(set(values)) == 1 else values
    try:
        resolved = resolve_input_data_config(network, given, config)
    except ValueError as error:
        raise BadCheckpoint(f"timm cannot feed the network as asked: {error}") from error
    channels = resolved["input_size"][0]
    return Original(network, resolved | {key: (tuple(resolved[key]) * channels)[:channels] for key in ("mean", "std")})


def _first(names: Any) -> str:
    """A config names one layer, or several."""
    return names[0] if isinstance(names, list | tuple) else names


def _recognised(path: Path, state: Mapping[str, Tensor]) -> str:
    """Swins are all fed alike. ViTs of one shape are not, so a guess could be wrong in silence."""
    table = state.get("layers.0.blocks.0.attn.relative_position_bias_table")
    depth = sum(name.startswith("layers.2.") and name.endswith("qkv.weight") for name in state)
    if table is not None and (size := _SWINS.get((32 * table.shape[1], depth))):
        windows = {13**2: "window7_224", 23**2: "window12_384"}
        if len(table) in windows:
            return f"swin_{size}_patch4_{windows[len(table)]}"
    if name := torchvision_name(state):
        log.warning("taking it as torchvision's %s; if timm trained it, give its name with --architecture", name)
        return name
    raise BadCheckpoint(
        f"{path} does not say what it is; give the name that timm made it from, such as "
        "--architecture vit_base_patch16_224.augreg_in21k"
    )


def _size(state: Mapping[str, Tensor]) -> int | None:
    """A ViT's, which timm would otherwise resample to its usual one."""
    positions, patches = state.get("pos_embed"), state.get("patch_embed.proj.weight")
    if positions is None or patches is None or positions.ndim != 3 or patches.ndim != 4 or patches.shape[1] > 3:
        return None
    return math.isqrt(positions.shape[1]) * patches.shape[-1]
