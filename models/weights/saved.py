"""The weights in a file, out of whatever a training script wrapped them in. Nothing in the file is run."""

import argparse
import logging
from collections.abc import Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from .errors import BadCheckpoint

log = logging.getLogger(__name__)
State = dict[str, Tensor]
_WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model_state", "model", "net")
STEM = "patch_embed.proj.weight"
_PLAIN_DATA: list[Any] = [  # that scripts save beside the weights: their options, and scores from NumPy
    argparse.Namespace,
    PosixPath,
    np.dtype,
    *(type(np.dtype(code)) for code in "fdil"),
    *((np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


def read_saved(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".onnx":
        raise BadCheckpoint(
            f"{path} is an ONNX graph, which says neither how it is fed nor what its classes are; export takes what it "
            "was made from: a state dict of timm's or torchvision's, a save_pretrained folder, or hf:OWNER/NAME"
        )
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_PLAIN_DATA):
            saved = torch.load(path, "cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # torch's own message advises turning the protection off
        raise BadCheckpoint(
            f"{path} is damaged, is no checkpoint, or holds objects whose loading could run code; "
            "save the weights alone, with torch.save(model.state_dict(), FILE)"
        ) from error
    return saved if isinstance(saved, dict) else {}


def tensors_in(state: Mapping[Any, Any]) -> State:
    return {str(name): each for name, each in state.items() if isinstance(each, Tensor) and name != "n_averaged"}


def weights_in(path: Path, saved: Mapping[str, Any]) -> tuple[State, State]:
    """The network's tensors, and those of a wrapper around it. Averaged weights come first, as in timm."""
    state = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), dict)), saved)
    tensors = tensors_in(state)
    if not tensors:
        raise BadCheckpoint(f"{path} holds no model's weights; give a state dict, or a finished run's folder")
    if any("embeddings.patch_embeddings" in name for name in tensors):
        raise BadCheckpoint(f"{path} is a model of transformers'; give its folder, with its config.json in it")
    while len({name.partition(".")[0] for name in tensors}) == 1 and all("." in name for name in tensors):
        tensors = {name.partition(".")[2]: each for name, each in tensors.items()}  # such as DDP's "module."
    prefixes = [name.removesuffix(STEM) for name in tensors if name.endswith(STEM)]
    prefix = prefixes[0] if len(prefixes) == 1 else ""
    inside = {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}
    return inside, {name: each for name, each in tensors.items() if not name.startswith(prefix)}


def with_head(path: Path, inside: State, around: State, head: str) -> State:
    """A linear layer that was put in the place of timm's `head`, or behind a network without one, takes its name."""
    layers = {name: each for name, each in inside.items() if name.startswith((f"{head}.", "head."))}
    if any(each.ndim > 1 for each in around.values()):  # otherwise they are a loss's or a metric's
        layers |= around
    elif f"{head}.weight" in inside or "layers.0.downsample.reduction.weight" in inside:  # timm reads Microsoft's
        return inside
    name = next((key.removesuffix(".weight") for key, each in layers.items() if each.ndim == 2), None)
    if name is None or set(layers) != {f"{name}.weight", f"{name}.bias"}:
        found = ", ".join(sorted({key.rpartition(".")[0] for key in layers})) or "none"
        raise BadCheckpoint(f"expected one linear layer as the head in {path}, got {found}")
    log.warning("taking %r as its head, with nothing before it but timm's pooling and dropout", name)
    others = {key: each for key, each in inside.items() if key not in layers}
    return others | {f"{head}.{part}": layers[f"{name}.{part}"] for part in ("weight", "bias")}
