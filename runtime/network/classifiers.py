"""Reads a bundle's Swin or ViT."""

from collections.abc import Iterator

import numpy as np
import safetensors.numpy

from ..bundle import Bundle
from ..errors import BackendUnavailable
from .blocks import Attention, Block, Embed, Layer, Merge, Pool, Transformer, Windows
from .tensors import Tensors


def load_classifiers(bundle: Bundle) -> dict[str, Transformer]:
    """One network for each served graph. Where two hold the same tensor, they hold the same array object."""
    network = bundle.manifest.network
    if network is None or network.architecture not in ("swin", "vit"):
        raise BackendUnavailable(f"{bundle.name} holds no network that it has kernels for")
    tensors = safetensors.numpy.load_file(bundle.file(network.file))
    read = _Reader.swin if network.architecture == "swin" else _Reader.vit
    classifiers = {}
    for name, graph in bundle.manifest.served_graphs.items():
        own = {key.partition("/")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"{name}/")}
        classifiers[name] = read(_Reader(bundle, network, tensors | own), *graph.spec.shape)
    return classifiers


class _Reader(Tensors):
    def order(self, name: str, tokens: int) -> np.ndarray:
        order = self.tensor(f"{name}.order", tokens, dtype=np.int32)
        if not np.array_equal(np.sort(order), np.arange(tokens)):
            raise self.bundle.damaged(f"{name}.order does not name each token once")
        return order

    def windows(self, name: str, tokens: int) -> Windows:
        area = self.tensor(f"{name}.attn.regions", None, None, dtype=np.int32).shape[1]
        return Windows(
            self.order(name, tokens),
            self.tensor(f"{name}.attn.position_bias", None, area, area),
            self.tensor(f"{name}.attn.regions", 0 if tokens % area else tokens // area, area, dtype=np.int32),
        )

    def blocks(self, name: str, width: int, windows: Windows | None) -> Iterator[Block]:
        heads = len(windows.position_bias) if windows else self.network.heads
        if not heads or width % heads:
            raise self.bundle.damaged(f"{name} cannot have {heads} heads at a width of {width}")
        qkv, out = self.layer(f"{name}.attn.qkv", 3 * width, width), self.layer(f"{name}.attn.proj", width, width)
        yield Attention(self.norm(f"{name}.norm1", width), qkv, out, heads, windows)
        yield self.mlp(f"{name}.mlp", self.norm(f"{name}.norm2", width), self.network.nonlinearity)

    def merge(self, name: str, tokens: int, width: int) -> Merge:
        weight = self.tensor(f"{name}.reduction.weight", 2 * width, 4 * width)
        reduction = Layer(weight, np.zeros(2 * width, np.float32))
        return Merge(self.order(name, tokens // 4 * 4), self.norm(f"{name}.norm", 4 * width), reduction)

    def pool(self, width: int, first_alone: bool) -> Pool:
        head = self.layer("head", len(self.bundle.manifest.labels), width)
        return Pool(self.norm("backbone.norm", width), first_alone, head)

    def swin(self, rows: int, columns: int, channels: int) -> Transformer:
        stem = self.layer("stem", None, channels)
        tokens, width, blocks = rows * columns, len(stem.bias), []
        embed = Embed((rows, columns), 1, 0, stem, None, self.norm("stem_norm", width))
        for stage in self.numbered("backbone.layers", "blocks.0.order"):
            if blocks:
                blocks.append(self.merge(f"{stage}.downsample", tokens, width))
                tokens, width = tokens // 4, 2 * width
            for name in self.numbered(f"{stage}.blocks", "order"):
                blocks += self.blocks(name, width, self.windows(name, tokens))
        return Transformer(embed, tuple(blocks), self.pool(width, first_alone=False))

    def vit(self, rows: int, columns: int, channels: int) -> Transformer:
        width, patch, *_ = self.tensor("stem.weight", None, None, None, channels).shape
        stem, grid = self.layer("stem", width, patch, patch, channels), (rows // patch, columns // patch)
        offsets = self.tensor("offsets", 1 + grid[0] * grid[1], width)
        norm = self.norm("backbone.norm_pre", width) if "backbone.norm_pre.weight" in self.tensors else None
        embed = Embed(grid, patch, 1, Layer(stem.weight.reshape(width, -1), stem.bias), offsets, norm)
        names = self.numbered("backbone.blocks", "norm1.weight")
        blocks = (block for name in names for block in self.blocks(name, width, None))
        return Transformer(embed, tuple(blocks), self.pool(width, first_alone=True))
