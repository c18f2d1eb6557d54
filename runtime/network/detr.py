"""Reads a bundle's DETR. `models/detr` says what it computes."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from ...frontend.spec import Scale
from ..bundle.folder import Bundle
from ..bundle.manifest import Network
from .blocks import Attention, Layer, Mlp, Norm, stacked
from .tensors import LayerReader

FORMAT_1_DEPTH = 32  # of a head, in the bundles that do not say how many there are


@dataclass(frozen=True, eq=False)
class Levels:
    """How a map is held in bytes. For each channel, a byte stands for `(byte - zero) * step`."""

    step: np.ndarray
    zero: np.ndarray
    mean: np.ndarray  # of the values, over the calibration images


@dataclass(frozen=True)
class Convolution:
    layer: Layer  # [outputs, inputs, rows, columns]
    levels: Levels  # of its output, after any sum and ReLU


@dataclass(frozen=True)
class BottleneckWeights:
    stride: int
    conv1: Convolution
    conv2: Convolution
    conv3: Convolution
    shortcut: Convolution | None


@dataclass(frozen=True)
class DetrNetwork:
    scale: Scale
    mean: np.ndarray
    stem: Convolution
    blocks: tuple[BottleneckWeights, ...]
    projection: Layer
    rates: np.ndarray  # and phases, of the waves that tell a token's place
    phases: np.ndarray
    encoder: tuple[Attention | Mlp, ...]
    queries: np.ndarray
    decoder: tuple[Attention | Mlp, ...]
    norm: Norm
    classes: Layer
    box: tuple[Layer, ...]


def load_detr(bundle: Bundle, network: Network) -> DetrNetwork:
    *_, graph = bundle.manifest.served_graphs.values()
    return _Reader(bundle, network, safetensors.numpy.load_file(bundle.file(network.file))).detr(graph.spec.scales[0])


class _Reader(LayerReader):
    def levels(self, name: str, channels: int) -> Levels:
        return Levels(*self.tensor(f"{name}.levels", 3, channels))

    def convolution(self, name: str, outputs: int | None, inputs: int, side: int) -> Convolution:
        layer = self.layer(name, outputs, inputs, side, side)
        return Convolution(layer, self.levels(name, len(layer.bias)))

    def bottleneck(self, name: str, inputs: int, first: bool) -> BottleneckWeights:
        conv1 = self.convolution(f"{name}.conv1", None, inputs, 1)
        width, shortcut = len(conv1.layer.bias), None
        if f"{name}.shortcut.weight" in self.tensors:
            shortcut = self.convolution(f"{name}.shortcut", None, inputs, 1)
        conv2 = self.convolution(f"{name}.conv2", width, width, 3)
        conv3 = self.convolution(f"{name}.conv3", len(shortcut.layer.bias) if shortcut else inputs, width, 1)
        return BottleneckWeights(2 if shortcut and not first else 1, conv1, conv2, conv3, shortcut)

    def attention(self, name: str, width: int, cross: bool) -> Attention:
        *qkv, out = (self.layer(f"{name}.{part}", width, width) for part in ("query", "key", "value", "out"))
        heads = self.heads(name, self.network.heads or width // FORMAT_1_DEPTH, width)
        return Attention(self.norm(f"{name}.norm", width), stacked(qkv), out, heads, cross=cross)

    def transformer(self, half: str, width: int) -> tuple[Attention | Mlp, ...]:
        blocks: list[Attention | Mlp] = []
        for name in self.numbered(half, "mlp.fc1.bias"):
            blocks.append(self.attention(f"{name}.attention", width, cross=False))
            if half == "decoder":
                blocks.append(self.attention(f"{name}.cross", width, cross=True))
            blocks.append(self.mlp(f"{name}.mlp", self.norm(f"{name}.mlp.norm", width), "relu"))
        return tuple(blocks)

    def detr(self, scale: Scale) -> DetrNetwork:
        channels = len(scale.selection)
        stem = last = self.convolution("stem", None, channels, 4)
        blocks: list[BottleneckWeights] = []
        for name in self.numbered("backbone.blocks", "conv1.bias"):
            blocks.append(self.bottleneck(name, len(last.layer.bias), first=not blocks))
            last = blocks[-1].conv3
        projection = self.layer("projection", None, len(last.layer.bias), 1, 1)
        width, (scores, *_) = len(projection.bias), next(iter(self.bundle.manifest.served_graphs.values())).outputs
        return DetrNetwork(
            mean=self.tensor("mean", channels),
            scale=scale,
            stem=stem,
            blocks=tuple(blocks),
            projection=projection,
            rates=self.tensor("positions.rates", width // 2),
            phases=self.tensor("positions.phases", width // 2),
            encoder=self.transformer("encoder", width),
            queries=self.tensor("queries", scores.shape[1], width),
            decoder=self.transformer("decoder", width),
            norm=self.norm("norm", width),
            classes=self.layer("classes", len(self.bundle.manifest.labels) + 1, width),
            box=tuple(self.layer(f"box.{n}", size, width) for n, size in enumerate((width, width, 4))),
        )
