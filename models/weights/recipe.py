"""What is recorded of how a timm checkpoint was built and fed: the training script's options, and the hub's config."""

import argparse
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .errors import BadCheckpoint

CONFIG, ARGS = "config.json", "args.yaml"  # beside the weights
_LABELS = ("label_names", "id2label", "class_to_idx", "idx_to_class", "classes", "class_names", "labels")
_FEEDING = ("crop_pct", "crop_mode", "interpolation", "mean", "std")
_UNSUPPORTED = ("crop_border_pixels", "naflex_loader")


@dataclass(frozen=True)
class TimmRecipe:
    name: str | None
    arguments: dict[str, Any]  # for `timm.create_model`
    config: dict[str, Any]  # what differs from timm's `pretrained_cfg` for that name
    size: Any  # of its input, as the training script was given it: a side, or height and width
    labels: Any  # a list or a map
    multi_label: bool


def read_recipe(path: Path, saved: Mapping[str, Any]) -> TimmRecipe:
    """`saved` is what the file at `path` holds. The script's options win over the config that it started from."""
    beside = _read(path.with_name(CONFIG))
    hub, args = _hub_config(beside), _script_args(path, saved)
    if option := next((key for key in _UNSUPPORTED if args.get(key)), None):
        raise BadCheckpoint(f"{path} was trained with {option}, and a bundle cannot be fed that way")
    if (mode := args.get("input_img_mode")) not in (None, "RGB", "L"):
        raise BadCheckpoint(f"expected a model of RGB or grey images, and {path} has the input_img_mode {mode}")

    config = hub.get("pretrained_cfg", {}) | {key: args[key] for key in _FEEDING if args.get(key)}
    facts = config | beside | dict(saved)
    if facts.get("problem_type") == "regression":
        raise BadCheckpoint(f"expected a classifier, and the problem_type of {path} is regression")
    channels, size = None, args.get("input_size")
    if isinstance(size, list | tuple) and len(size) == 3:  # other scripts leave the channels out
        channels, *size = size
    keywords = args.get("model_kwargs") or {}
    scripted = {
        "global_pool": args.get("gp"),
        "bn_eps": args.get("bn_eps"),
        "in_chans": args.get("in_chans") or channels,
    }
    layers = {"global_pool": hub.get("global_pool")}, hub.get("model_args") or {}, scripted, keywords
    name = hub.get("architecture") or saved.get("arch") or (args.get("model") if "gp" in args else None)
    return TimmRecipe(
        name=name and re.sub(r"^hf[-_]hub:", "", str(name)),
        arguments={key: value for layer in layers for key, value in layer.items() if value is not None},
        config=config,
        size=size or args.get("img_size") or keywords.get("img_size"),
        labels=next(
            (each[key] for key in _LABELS for each in (saved, hub, config) if _is_listing(each.get(key))), None
        ),
        multi_label=args.get("task") == "multilabel" or _is_multi_label(facts),
    )


def names_multi_label(labels: str | Path | None) -> bool:
    """Whether `--labels` names a config that says so."""
    return bool(labels) and Path(labels).suffix.lower() == ".json" and _is_multi_label(_read(Path(labels).expanduser()))


def _is_multi_label(config: Mapping[str, Any]) -> bool:
    return config.get("problem_type") == "multi_label_classification"


def _is_listing(value: object) -> bool:
    return isinstance(value, list | tuple | dict)


def _read(path: Path) -> dict[str, Any]:
    try:
        load = yaml.safe_load if path.name == ARGS else json.loads
        found = load(path.read_bytes()) if path.is_file() else None
    except (ValueError, yaml.YAMLError) as error:
        raise BadCheckpoint(f"cannot read {path}: {' '.join(str(error).split())[:200]}") from error
    return found if isinstance(found, dict) else {}


def _hub_config(config: dict[str, Any]) -> dict[str, Any]:
    """Early ones are flat. Another program's file of that name is passed over."""
    if isinstance(config.get("pretrained_cfg"), dict):
        return config
    return config | {"pretrained_cfg": config} if {"architecture", "crop_pct"} <= set(config) else {}


def _script_args(path: Path, saved: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint that was cleaned or averaged has lost its own, but the run's folder still holds them."""
    args = saved.get("args")
    if isinstance(args, argparse.Namespace | dict):
        return args if isinstance(args, dict) else vars(args)
    args = _read(path.with_name(ARGS))
    return args if "gp" in args else {}
