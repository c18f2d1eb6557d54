"""DETR's bare tensors, as `runtime/network/detr.py` reads them. It needs no torch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...models.architecture import HEAD_WIDTH
from ...models.weights.arrays import NamedArrays
from ...runtime.bundle.folder import NETWORK, write_tensors
from ...runtime.bundle.manifest import Network

# How far a channel's step follows its own range, and not its map's. At 1 the next layer's weights lose more than the
# map gains, and a channel that was quiet on these images clips; at 0 the error in the features is half as large again.
FOLLOWING = 0.7
QUIETEST = 1e-3  # of the map's widest range


def _levels(ranges: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """How each map is held in bytes. A shortcut's is only added, so each of its channels takes its own range."""
    tensors = {}
    for name, (low, high, mean) in ranges.items():
        low = np.minimum(low, 0)
        reach = np.maximum(high, 0) - low
        following = 1 if name.endswith("shortcut") else FOLLOWING
        step = np.maximum(reach / reach.max(), QUIETEST) ** following * reach.max() / 255
        tensors[f"{name}.levels"] = np.stack([step, -low / step, mean]).astype(np.float32)
    return tensors


def write_detr_network(arrays: NamedArrays, ranges: Mapping[str, np.ndarray], folder: Path) -> Network:
    write_tensors(folder / NETWORK, arrays | _levels(ranges))
    return Network(architecture="detr", file=NETWORK, heads=arrays["queries"].shape[1] // HEAD_WIDTH)
