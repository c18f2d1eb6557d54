"""The bare tensors of a bundle, as `runtime/network/classifiers.py` reads them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from torch import Tensor

from ...models.architecture import VitShape
from ...models.backbones.swin import PatchMerging, SwinBlock, WindowAttention
from ...models.classifier import Classifier
from ...models.fronts import affine_front
from ...runtime.bundle.manifest import Network

FILE = "network.safetensors"


def described(model: Classifier) -> Network | None:
    """If it is a Swin or a ViT, and its tokens are a linear map of whole blocks of coefficients."""
    architecture, shape = model.architecture, model.architecture.shape
    if shape.kind == "swin" and architecture.front is None:
        return Network(architecture="swin", file=FILE)
    if isinstance(shape, VitShape) and affine_front(architecture) and architecture.patch % architecture.side == 0:
        (heads,) = shape.heads
        return Network(
            architecture="vit", file=FILE, heads=heads, epsilon=shape.epsilon, nonlinearity=shape.nonlinearity
        )
    return None


def _swin_tensors(model: Classifier) -> dict[str, Tensor]:
    tensors = {name: tensor for name, tensor in model.state_dict().items() if not name.endswith("bias_table")}
    for name, module in model.named_modules():
        if isinstance(module, SwinBlock | PatchMerging):
            tensors[f"{name}.order"] = module.order.int()
        if isinstance(module, WindowAttention):
            tensors[f"{name}.position_bias"] = module.position_bias()
            tensors[f"{name}.regions"] = module.regions.int()
    return tensors


def _vit_tensors(model: Classifier) -> dict[str, Tensor]:
    block = model.planes, model.architecture.side, model.architecture.side
    front = {f"front.{name}": tensor.unflatten(-1, block) for name, tensor in model.front.named_buffers()}
    return model.state_dict() | front


def write_network(models: Mapping[str, Classifier], folder: Path) -> Network | None:
    """Store each tensor once. One that differs from the last graph's is stored as `graph/name`."""
    *others, last = models
    if (network := described(models[last])) is None:
        return None

    def arrays(graph: str) -> dict[str, np.ndarray]:
        found = (_swin_tensors if network.architecture == "swin" else _vit_tensors)(models[graph])
        return {name: tensor.detach().contiguous().numpy() for name, tensor in found.items()}

    tensors = arrays(last)
    for graph in others:
        own = arrays(graph).items()
        tensors |= {f"{graph}/{name}": array for name, array in own if not np.array_equal(array, tensors[name])}
    (folder / network.file).write_bytes(safetensors.numpy.save(tensors))
    return network
