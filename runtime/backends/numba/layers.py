"""A transformer's blocks with their weights packed, and the steps of their layers."""

from dataclasses import dataclass

import numpy as np

from ....common.errors import BackendUnavailable
from ...network.blocks import Attention, Layer, Mlp, Norm
from .kernels.activation import activation_table
from .kernels.linear import ACTIVATE, ADD, RELU, SLICE, SLICE_BYTES, STORE, Linear
from .kernels.quantize import Quantize, group_size
from .kernels.rows import Normalize
from .kernels.steps import OWN
from .kernels.tiles import CHUNK, MAX_ROWS
from .schedule import Chain, Constants, lay_out, shares_up_to
from .weights import LOG2_E, byte_panels, norm_weights

Slices = tuple[int, int]  # the first of a layer's slices of outputs, and how many


@dataclass(frozen=True)
class Dense:
    """A linear layer in bytes."""

    place: int
    slice_bytes: int
    inputs: int
    outputs: int
    finish: int = STORE
    table: int = 0


@dataclass(frozen=True)
class PackedMlp:
    norm: int
    fc1: Dense
    fc2: Dense


@dataclass(frozen=True)
class AttentionHeads:
    """Attention's weights, with each head filled up with zeros to whole slices. Scores come in powers of two."""

    query: Layer
    key: Layer
    value: Layer
    out: Layer

    @classmethod
    def of(cls, attention: Attention) -> "AttentionHeads":
        width, heads = len(attention.out.bias), attention.heads
        depth = width // heads
        filled = [(0, 0), (0, 0), (0, -depth % SLICE)]
        gains = np.array([LOG2_E / depth**0.5, 1, 1], np.float32)[:, None, None]
        weights = np.pad(attention.qkv.weight.reshape(3, heads, depth, width) * gains[..., None], [*filled, (0, 0)])
        biases = np.pad(attention.qkv.bias.reshape(3, heads, depth) * gains, filled)
        query, key, value = map(Layer, weights.reshape(3, -1, width), biases.reshape(3, -1))
        out = np.pad(attention.out.weight.reshape(width, heads, depth), filled).reshape(width, -1)
        return cls(query, key, value, Layer(out, attention.out.bias))


class Layers:
    """Packs layers, and then makes their steps. Those share two buffers in each thread's own memory."""

    def __init__(self, constants: Constants, most_tokens: int) -> None:
        self.keep = constants.keep
        self.in_order = self.keep(np.arange(most_tokens, dtype=np.int32))
        self.widest = 0  # of any layer's inputs and outputs
        self._tables = {name: self.keep(activation_table(name)) for name in ("gelu", "quick_gelu")}

    def pack_norm(self, norm: Norm) -> int:
        if len(norm.bias) % SLICE:
            raise BackendUnavailable(f"it needs a width that is a multiple of {SLICE}, got {len(norm.bias)}")
        return self.keep(norm_weights(norm))

    def pack(self, layer: Layer, finish: int = STORE, table: int = 0) -> Dense:
        """Inputs and outputs are filled up with zeros to whole slices."""
        if missing := -layer.weight.shape[1] % SLICE:
            layer = Layer(np.pad(layer.weight, ((0, 0), (0, missing))), layer.bias)
        panels, inputs, slices = byte_panels(layer), layer.weight.shape[1], -(-len(layer.bias) // SLICE)
        self.widest = max(self.widest, inputs, slices * SLICE)
        return Dense(self.keep(panels), panels.nbytes // slices, inputs, slices * SLICE, finish, table)

    def pack_mlp(self, mlp: Mlp) -> PackedMlp:
        finish = (RELU, 0) if mlp.nonlinearity == "relu" else (ACTIVATE, self._tables[mlp.nonlinearity])
        return PackedMlp(self.pack_norm(mlp.norm), self.pack(mlp.fc1, *finish), self.pack(mlp.fc2, ADD))

    def lay_out(self, start: int) -> int:
        """Once all is packed. Gives the offset after its buffers."""
        sizes = (MAX_ROWS * self.widest, 4 * MAX_ROWS * self.widest // CHUNK)
        self._bytes, self._steps, end = lay_out(OWN, start, sizes)
        return end

    def normalize(self, norm: int, source: int, index: int, rows: int, width: int, target: int) -> Chain:
        """Of the source's rows that `index` names."""
        return [
            Normalize(source, index + 4 * first, count, 1, width, norm, target + 4 * first * width)
            for first, count in shares_up_to(rows, MAX_ROWS)
        ]

    def linear(
        self, layer: Dense, source: int, rows: int, target: int, slices: Slices | None = None, index: int = 0
    ) -> Chain:
        """Into [rows, outputs]. A layer that adds does so to the target's rows that `index` names."""
        slices = slices or (0, layer.outputs // SLICE)
        return self._linear(layer, source, rows, slices, target + slices[0] * SLICE_BYTES, 4 * layer.outputs, 1, index)

    def by_slice(
        self, layer: Dense, source: int, rows: int, target: int, target_rows: int, slices: Slices | None = None
    ) -> Chain:
        """Into [slices, target_rows, SLICE], as attention reads it."""
        return self._linear(
            layer, source, rows, slices or (0, layer.outputs // SLICE), target, SLICE_BYTES, target_rows
        )

    def _linear(
        self, layer: Dense, source: int, rows: int, slices: Slices, target: int, down: int, apart: int, index: int = 0
    ) -> Chain:
        weights, chain = layer.place + slices[0] * layer.slice_bytes, Chain()
        for first, count in shares_up_to(rows, MAX_ROWS):
            shape = count, layer.inputs, group_size(layer.inputs)
            out, table = (target, index + 4 * first) if layer.finish == ADD else (target + first * down, layer.table)
            outputs = slices[1] * SLICE, out, down, apart * SLICE_BYTES
            chain.append(Quantize(source + 4 * first * layer.inputs, *shape, self._bytes, self._steps))
            chain.append(Linear(self._bytes, self._steps, *shape, weights, *outputs, layer.finish, table))
        return chain
