"""Reads a bundle's Swin or ViT."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import safetensors.numpy

from ...common.errors import BadBundle
from ..bundle.folder import Bundle
from .blocks import Attention, Embed, Layer, Merge, Pool, Transformer, TransformerBlock, Windows
from .from_onnx import no_kernels, vit_from_onnx
from .tensors import LayerReader


def load_classifiers(bundle: Bundle) -> dict[str, Transformer]:
    """One network for each served graph. Where two hold the same tensor, they hold the same array object."""
    manifest, classifiers = bundle.manifest, {}
    network, graphs, (scale, *_) = manifest.network, manifest.served_graphs, manifest.spec.scales
    if network and network.architecture in ("swin", "vit"):
        tensors = safetensors.numpy.load_file(bundle.file(network.file))
        read = _Reader.swin if network.architecture == "swin" else _Reader.vit
        for name, graph in graphs.items():
            own = {key.partition("/")[2]: tensor for key, tensor in tensors.items() if key.startswith(f"{name}/")}
            classifiers[name] = read(_Reader(bundle, network, tensors | own), *graph.spec.shape)
        return classifiers
    if manifest.task == "classify" and len(scale.selection) < 3 * scale.block**2:  # not an RGB network, kept whole
        with contextlib.suppress(BadBundle):  # then it is something else than a ViT of ours
            return {
                name: _Reader(bundle, *vit_from_onnx(bundle, name)).vit(*graph.spec.shape)
                for name, graph in graphs.items()
            }
    raise no_kernels(bundle)


class _Reader(LayerReader):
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

    def block(self, name: str, width: int, windows: Windows | None) -> TransformerBlock:
        heads = self.heads(name, len(windows.position_bias) if windows else self.network.heads, width)
        qkv, out = self.layer(f"{name}.attn.qkv", 3 * width, width), self.layer(f"{name}.attn.proj", width, width)
        attention = Attention(self.norm(f"{name}.norm1", width), qkv, self.scaled(out, f"{name}.ls1"), heads, windows)
        mlp = self.mlp(f"{name}.mlp", self.norm(f"{name}.norm2", width), self.network.nonlinearity)
        return TransformerBlock(attention, replace(mlp, fc2=self.scaled(mlp.fc2, f"{name}.ls2")))

    def scaled(self, layer: Layer, name: str) -> Layer:
        """With the layer scale that follows it, if there is one."""
        if f"{name}.gamma" not in self.tensors:
            return layer
        gain = self.tensor(f"{name}.gamma", len(layer.bias))
        return Layer(layer.weight * gain[:, None], layer.bias * gain)

    def merge(self, name: str, tokens: int, width: int) -> Merge:
        weight = self.tensor(f"{name}.reduction.weight", 2 * width, 4 * width)
        reduction = Layer(weight, np.zeros(2 * width, np.float32))
        return Merge(self.order(name, tokens // 4 * 4), self.norm(f"{name}.norm", 4 * width), reduction)

    def pool(self, width: int, runs: tuple[tuple[int, int], ...]) -> Pool:
        manifest = self.bundle.manifest
        has_head = manifest.labels or "head.weight" in self.tensors or manifest.output_size != width
        head = self.layer("head", manifest.output_size, len(runs) * width) if has_head else None
        return Pool(self.norm("backbone.norm", width), runs, head)

    def pooled(self, tokens: int) -> tuple[tuple[int, int], ...]:
        """A ViT's head reads its class token alone, or that and the mean of another run."""
        if "backbone.second_run" not in self.tensors:
            return ((0, 1),)
        first, count = self.tensor("backbone.second_run", 2, dtype=np.int32).tolist()
        if not 0 <= first < first + count <= tokens or "head.weight" not in self.tensors:
            raise self.bundle.damaged(f"backbone.second_run has no head, or lies outside the {tokens} tokens")
        return (0, 1), (first, count)

    def swin(self, rows: int, columns: int, channels: int) -> Transformer:
        stem = self.layer("stem", None, channels)
        tokens, width, blocks = rows * columns, len(stem.bias), []
        embed = Embed((rows, columns), 1, 0, stem, None, self.norm("stem_norm", width))
        for stage in self.numbered("backbone.layers", "blocks.0.order"):
            if blocks:
                blocks.append(self.merge(f"{stage}.downsample", tokens, width))
                tokens, width = tokens // 4, 2 * width
            for name in self.numbered(f"{stage}.blocks", "order"):
                blocks.append(self.block(name, width, self.windows(name, tokens)))
        return Transformer(embed, tuple(blocks), self.pool(width, ((0, tokens),)))

    def patch_stem(self, channels: int) -> tuple[Layer, int]:
        """With the front folded in, so that it reads coefficients. Also gives how many blocks a side a patch has."""
        _, planes, side, _ = self.tensor("front.matrix", channels, None, None, None).shape
        front, offset = (
            self.tensor("front.matrix", channels, planes, side, side),
            self.tensor("front.offset", planes, side, side),
        )
        patch = max(math.isqrt(self.tensor("stem.weight", None, None).shape[1] // offset.size), 1)
        stem = self.layer("stem", None, patch**2 * offset.size)
        by_block = stem.weight.reshape(-1, planes, patch, side, patch, side).transpose(0, 2, 4, 1, 3, 5)
        weight, shift = np.tensordot(by_block, front, ((3, 4, 5), (1, 2, 3))), np.tensordot(by_block, offset, 3)
        return Layer(weight.reshape(len(stem.bias), -1), stem.bias + shift.sum((1, 2))), patch

    def vit(self, rows: int, columns: int, channels: int) -> Transformer:
        stem, patch = self.patch_stem(channels)
        width, grid = len(stem.bias), (rows // patch, columns // patch)
        (leading,) = self.tensor("backbone.cls_token", 1, None, width)
        offsets = self.tensor("backbone.pos_embed", 1, len(leading) + grid[0] * grid[1], width)[0].copy()
        offsets[: len(leading)] += leading - stem.bias
        norm = self.norm("backbone.norm_pre", width) if "backbone.norm_pre.weight" in self.tensors else None
        embed = Embed(grid, patch, len(leading), stem, offsets, norm)
        names = self.numbered("backbone.blocks", "norm1.weight")
        blocks = (self.block(name, width, None) for name in names)
        return Transformer(embed, tuple(blocks), self.pool(width, self.pooled(embed.tokens)))
