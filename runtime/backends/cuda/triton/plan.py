"""The list of kernel launches that takes one batch through a Swin."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

from ..devices import Gpu
from . import kernels
from .launch import Launch
from .tiles import attention_tile, linear_tile
from .weights import WINDOW_ROWS, FusedBlock, FusedLinear, FusedSwin

NARROWEST_TILE = 16
REGISTERS = 65536  # of a multiprocessor


@dataclass(frozen=True)
class Tokens:
    values: Tensor  # [count, width]
    moments: Tensor | None = None  # [count, parts, 2]


class Scratch:
    """Memory for one batch's activations. Layers take turns at two places, so each reads one and writes the other."""

    def __init__(self, network: FusedSwin, images: int) -> None:
        device = network.gain.device
        size = images * len(network.places) * len(network.gain)  # each merge halves it
        widening = max(len(b.fc1.bias) / len(b.fc2.bias) for b in network.layers if isinstance(b, FusedBlock))
        self._values = [torch.empty(size, dtype=torch.float16, device=device) for _ in range(2)]
        self._moments = [torch.empty(2 * size // NARROWEST_TILE, device=device) for _ in range(2)]
        self._hidden = torch.empty(math.ceil(widening) * size, dtype=torch.float16, device=device)
        self._turn = 0

    def tokens(self, count: int, width: int, parts: int) -> Tokens:
        self._turn ^= 1
        return Tokens(
            self._values[self._turn][: count * width].view(count, width),
            self._moments[self._turn][: count * parts * 2].view(count, parts, 2),
        )

    def hidden(self, count: int, width: int) -> Tensor:
        return self._hidden[: count * width].view(count, width)


class LaunchPlan:
    def __init__(self, network: FusedSwin, inputs: Tensor, logits: Tensor, scratch: Scratch, gpu: Gpu) -> None:
        self.launches: list[Launch] = []
        self._scratch = scratch
        self._gpu = gpu
        x = self._embed(network, inputs.flatten(0, -2))
        for layer in network.layers:
            if isinstance(layer, FusedBlock):
                x = self._linear(self._attend(x, layer), layer.proj, residual=x)
                hidden = scratch.hidden(len(x.values), len(layer.fc1.bias))
                x = self._linear(self._linear(x, layer.fc1, hidden, gelu=True), layer.fc2, residual=x, to=layer.places)
            else:
                assert x.moments is not None
                fours = len(x.values) // 4
                x = Tokens(x.values.view(fours, -1), x.moments.view(fours, -1, 2))
                x = self._linear(x, layer.reduction, to=layer.places)
        self._linear(self._pool(x, len(inputs)), network.head, logits)

    def __call__(self) -> None:
        for launch in self.launches:
            launch()

    def _add(self, kernel: Any, programs: int, *arguments: object, **options: object) -> None:
        chained = self._gpu.capability >= (9, 0) and self._gpu.cuda >= (12, 3)  # from which graphs can hold it
        options |= {"CHAINED": chained, "launch_pdl": chained}
        self.launches.append(Launch(kernel, programs, arguments, options))

    def _embed(self, network: FusedSwin, x: Tensor) -> Tokens:
        (count, inputs), outputs, rows = x.shape, len(network.gain), 64
        out = self._scratch.tokens(count, outputs, 1)
        weights = (network.stem.weight, network.stem.bias, network.gain, network.shift, network.places)
        arguments = (x, *weights, out.values, out.moments, count, len(network.places), inputs, outputs, rows)
        self._add(kernels.embed, triton.cdiv(count, rows), *arguments)
        return out

    def _linear(
        self,
        x: Tokens,
        layer: FusedLinear,
        into: Tensor | None = None,
        *,
        gelu: bool = False,
        residual: Tokens | None = None,
        to: Tensor | None = None,
    ) -> Tokens:
        """`x` is normed if it comes with moments. The result has them unless it goes `into` a given place."""
        count, (outputs, inputs) = len(x.values), layer.weight.shape
        tile = linear_tile(count, inputs, outputs, self._gpu)
        across = triton.cdiv(outputs, tile.columns)
        out = self._scratch.tokens(count, outputs, across) if into is None else Tokens(into)
        self._add(
            kernels.linear,
            triton.cdiv(count, tile.rows) * across,
            *(x.values, x.moments, layer.weight, layer.bias, residual and residual.values, to, out.values, out.moments),
            *(count, count if to is None else len(to), inputs, outputs, _parts(x), gelu),
            *(tile.rows, tile.columns, tile.depth),
            num_warps=tile.warps,
            num_stages=tile.stages,
            maxnreg=REGISTERS // (2 * 32 * tile.warps) if tile.warps > 4 else None,  # so that two run side by side
        )
        return out

    def _attend(self, x: Tokens, block: FusedBlock) -> Tokens:
        (count, width), heads = x.values.shape, len(block.position_bias)
        programs = triton.cdiv(count, block.span) * heads
        tile = attention_tile(programs, WINDOW_ROWS, width, width // heads, self._gpu)
        out = self._scratch.hidden(count, width)
        self._add(
            kernels.attend,
            programs,
            *(x.values, x.moments, block.qkv.weight, block.qkv.bias, block.position_bias, block.regions, out),
            *(count, len(block.regions), block.span, width, width // heads, _parts(x), tile.rows, tile.depth),
            num_warps=tile.warps,
            num_stages=tile.stages,
        )
        return Tokens(out)

    def _pool(self, x: Tokens, images: int) -> Tokens:
        count, width = x.values.shape
        out, columns = self._scratch.hidden(images, width), math.gcd(width, 64)
        arguments = (x.values, x.moments, out, count // images, width, _parts(x), WINDOW_ROWS, columns)
        self._add(kernels.pool, images * width // columns, *arguments)
        return Tokens(out)


def _parts(x: Tokens) -> int:
    return 0 if x.moments is None else x.moments.shape[1]
