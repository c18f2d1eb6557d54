"""A Swin or a ViT as steps, grouped into chains that threads share.

Tokens stay where their stage wrote them, and steps find them through index tables. Where a stage has windows enough,
one chain takes a few of them through attention and its MLP. Where it has not, as in a ViT, which is one window,
attention is split by heads, and the rest by rows or, where those are few, by columns.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...backend import Arrays
from ...network.blocks import Attention, Layer, Merge, Transformer
from .kernels.attention import Attend, scratch_bytes
from .kernels.dispatch import RESERVED
from .kernels.linear import ADD, SLICE, SLICE_BYTES, FloatLinear
from .kernels.rows import Add, Average, Normalize
from .kernels.steps import OWN, SHARED
from .layers import AttentionHeads, Dense, Layers, PackedMlp, Slices
from .schedule import Chain, Constants, Phase, Schedule, floats_at, lay_out, shares, shares_up_to
from .weights import AttentionBiases, float_panels

ROWS = 100  # tokens in a chain: enough to make fetching the weights worth it, and few enough to stay in the cache
FEWEST_ROWS = 48  # that a thread takes through all of a layer's weights
Part = tuple[int, int]  # which of how many


@dataclass(frozen=True)
class _Merge:
    index: int
    tokens: int
    norm: int
    reduction: Dense


@dataclass(frozen=True)
class _Attention:
    index: int
    area: int
    heads: int
    norm: int
    qkv: Dense  # each head's query, key and value side by side
    biases: list[int]  # for each window
    head_bytes: int  # of those
    out: Dense


@dataclass(frozen=True)
class _Run:
    """Tokens that a chain takes from attention's result on, and its buffers for them."""

    index: int
    rows: int
    mixed: int
    hidden: int


def _share(count: int, part: Part) -> Slices:
    return shares(count, part[1])[part[0]]


class TransformerProgram:
    def __init__(self, network: Transformer) -> None:
        embed = network.embed
        self._grid, self._patch, self._prefix, self._tokens = embed.grid, embed.patch, embed.prefix, embed.tokens
        self._width, self._channels = embed.stem.weight.shape
        self._size, self._runs = len((network.pool.head or network.pool.norm).bias), network.pool.runs
        self._layers = Layers(constants := Constants(), self._tokens)
        self._pack(network)
        self.constants = constants.join()
        self._lay_out()
        self._schedule = functools.cache(lambda threads: Schedule.of(self._phases(threads)))

    def begin(self, inputs: Arrays, shared: np.ndarray, threads: int) -> tuple[Schedule, np.ndarray]:
        (image,), (rows, columns), side = inputs.values(), self._grid, self._patch
        blocks = image[: rows * side, : columns * side].reshape(rows, side, columns, -1).swapaxes(1, 2)
        patches = floats_at(shared, self._inputs, self._tokens, self._channels)  # a copy, as tiles read past its end
        patches[: self._prefix] = 0
        patches[self._prefix :].reshape(blocks.shape)[:] = blocks
        return self._schedule(1 << threads.bit_length() - 1), shared  # windows come in powers of two

    def outputs(self, shared: np.ndarray) -> tuple[np.ndarray, ...]:
        return (floats_at(shared, self._output, self._size).copy(),)

    def _pack(self, network: Transformer) -> None:
        layers, embed = self._layers, network.embed
        self._stem = layers.keep(float_panels(embed.stem))
        self._offsets = 0 if embed.offsets is None else layers.keep(embed.offsets)
        self._stem_norm = layers.pack_norm(embed.norm) if embed.norm else 0
        self._blocks: list[_Merge | tuple[_Attention, PackedMlp]] = []
        places = np.arange(self._tokens, dtype=np.int32)
        for block in network.blocks:
            if isinstance(block, Merge):
                index, places = layers.keep(places[block.order]), np.arange(len(places) // 4, dtype=np.int32)
                self._blocks.append(
                    _Merge(index, len(places), layers.pack_norm(block.norm), layers.pack(block.reduction))
                )
                continue
            if windows := block.attention.windows:
                places = places[windows.order]
            self._blocks.append((self._pack_attention(block.attention, places), layers.pack_mlp(block.mlp)))
        self._pooled = max(first + count for first, count in self._runs)
        pool = network.pool
        self._norm, self._head = layers.pack_norm(pool.norm), layers.pack(pool.head) if pool.head else None

    def _pack_attention(self, block: Attention, places: np.ndarray) -> _Attention:
        layers, heads = self._layers, AttentionHeads.of(block)
        area, by_window, head_bytes = len(places), [0], 0
        if block.windows:
            biases, area = AttentionBiases.of(block.windows), block.windows.regions.shape[1]
            tables = [layers.keep(table) for table in biases.tables]
            by_window, head_bytes = [tables[mask] for mask in biases.mask_of_window], biases.tables[0, 0].nbytes
        parts, width = (heads.query, heads.key, heads.value), len(block.out.bias)
        weight = np.stack([part.weight.reshape(block.heads, -1) for part in parts], 1).reshape(-1, width)
        bias = np.stack([part.bias.reshape(block.heads, -1) for part in parts], 1).ravel()
        index, norm, qkv = layers.keep(places), layers.pack_norm(block.norm), layers.pack(Layer(weight, bias))
        return _Attention(index, area, block.heads, norm, qkv, by_window, head_bytes, layers.pack(heads.out, ADD))

    def _lay_out(self) -> None:
        pairs = [block for block in self._blocks if isinstance(block, tuple)]
        plane = 4 * self._tokens * self._width  # each merge halves it
        wide = max(4 * len(each.biases) * each.area * max(each.out.inputs, mlp.fc1.outputs) for each, mlp in pairs)
        outputs = self._head.outputs if self._head else self._size
        sizes = (4 * self._tokens * self._channels, 4 * outputs, plane, plane, wide, wide)
        *places, self.shared_bytes = lay_out(SHARED, 0, sizes)
        self._inputs, self._output, *self._planes, self._mixed, self._hidden = places
        scores = max(scratch_bytes(each.out.inputs // each.heads, each.area) for each, _ in pairs)
        widest = 4 * max(ROWS, self._pooled, *(each.area for each, _ in pairs)) * self._layers.widest
        *places, self.own_bytes = lay_out(OWN, self._layers.lay_out(RESERVED), (scores, widest, widest))
        self._scores, self._floats, self._wide = places

    def _phases(self, threads: int) -> Iterator[Phase]:
        x, spare = self._planes
        yield [self._embed(x, *share) for share in shares_up_to(self._tokens, ROWS, threads)]
        for block in self._blocks:
            if isinstance(block, _Merge):
                groups = shares_up_to(block.tokens, ROWS)
                columns = shares(block.reduction.outputs // SLICE, -(-threads // len(groups)))
                yield [self._merge(block, x, spare, *group, slices) for group in groups for slices in columns]
                x, spare = spare, x
            else:
                asked = 1 if self._runs == ((0, 1),) and block is self._blocks[-1] else block[0].area
                yield from self._attention_and_mlp(*block, x, asked, threads)
        if head := self._head:
            yield [
                self._pool(x, head.inputs, self._wide) + self._layers.linear(head, self._wide, 1, self._output, slices)
                for slices in shares(head.outputs // SLICE, min(threads, 4))
            ]
        else:
            yield [self._pool(x, self._size, self._output)]

    def _embed(self, x: int, first: int, rows: int) -> Chain:
        layers, width, offset = self._layers, self._width, 4 * first * self._width
        out = self._floats if self._stem_norm else x + offset
        chain: Chain = [
            FloatLinear(self._inputs + 4 * first * self._channels, rows, self._channels, self._stem, width, out)
        ]
        if self._offsets:
            chain.append(Add(out, self._offsets + offset, rows * width, out))
        if self._stem_norm:
            chain += layers.normalize(self._stem_norm, out, layers.in_order, rows, width, x + offset)
        return chain

    def _merge(self, merge: _Merge, x: int, target: int, first: int, rows: int, slices: Slices) -> Chain:
        layer = merge.reduction
        return [
            Normalize(x, merge.index + 16 * first, rows, 4, layer.inputs // 4, merge.norm, self._floats),
            *self._layers.linear(layer, self._floats, rows, target + 4 * first * layer.outputs, slices),
        ]

    def _pool(self, x: int, size: int, target: int) -> Chain:
        layers, width = self._layers, size // len(self._runs)
        return [
            *layers.normalize(self._norm, x, layers.in_order, self._pooled, width, self._floats),
            *(
                Average(self._floats + 4 * first * width, count, width, target + 4 * number * width)
                for number, (first, count) in enumerate(self._runs)
            ),
        ]

    def _attention_and_mlp(
        self, attention: _Attention, mlp: PackedMlp, x: int, asked: int, threads: int
    ) -> Iterator[Phase]:
        """Only the first `asked` tokens of a window are needed afterwards."""
        windows, area = len(attention.biases), attention.area
        groups = shares(windows, max(-(-windows // max(1, ROWS // area)), threads))
        parts = min(threads // len(groups), attention.heads)
        if parts < 2:
            phase = []
            for first, count in groups:
                run = _Run(attention.index + 4 * first * area, count * asked, self._floats, self._wide)
                chains = self._attend(attention, x, first, count, asked, run.mixed), *self._mix(attention, mlp, x, run)
                phase.append([step for chain in chains for step in chain])
            yield phase
            return

        def shared(first: int, rows: int) -> _Run:
            mixed, hidden = self._mixed + 4 * first * attention.out.inputs, self._hidden + 4 * first * mlp.fc1.outputs
            return _Run(attention.index + 4 * first, rows, mixed, hidden)

        yield [
            self._attend(attention, x, first, count, asked, shared(first * area, 0).mixed, (part, parts))
            for first, count in groups
            for part in range(parts)
        ]
        rows = windows * asked
        runs = [shared(*share) for share in shares(rows, min(threads, max(rows // FEWEST_ROWS, len(groups))))]
        parts = min(threads // len(runs), attention.out.outputs // SLICE, mlp.fc1.outputs // SLICE)
        split = [self._mix(attention, mlp, x, run, (part, parts)) for run in runs for part in range(parts)]
        if parts < 2:
            yield [[step for chain in chains for step in chain] for chains in split]
        else:
            yield from map(list, zip(*split, strict=True))

    def _attend(
        self, block: _Attention, x: int, first: int, windows: int, asked: int, mixed: int, part: Part = (0, 1)
    ) -> Chain:
        """One part of the heads, on a run of windows."""
        rows, width, slices = windows * block.area, block.out.inputs, block.out.inputs // block.heads // SLICE
        (head, heads), index = _share(block.heads, part), block.index + 4 * first * block.area
        chain = self._layers.normalize(block.norm, x, index, rows, block.qkv.inputs, self._floats)
        columns = 3 * slices * head, 3 * slices * heads
        chain += self._layers.by_slice(block.qkv, self._floats, rows, self._wide, rows, columns)
        for window in range(windows):
            row, plane = window * block.area, rows * SLICE_BYTES
            queries, keys, values = (self._wide + n * slices * plane + row * SLICE_BYTES for n in range(3))
            chain.append(
                Attend(
                    queries=queries,
                    rows=asked,
                    query_plane=plane,
                    keys=keys,
                    values=values,
                    area=block.area,
                    key_plane=plane,
                    heads=heads,
                    slices=slices,
                    planes=3 * slices,
                    biases=block.biases[first + window] + head * block.head_bytes,
                    scratch=self._scores,
                    target=mixed + 4 * row * width + head * slices * SLICE_BYTES,
                    width=width,
                )
            )
        return chain

    def _mix(self, block: _Attention, mlp: PackedMlp, x: int, run: _Run, part: Part = (0, 1)) -> tuple[Chain, ...]:
        """One part of the columns of the three layers after attention. Each needs all of the one before."""
        layers, width = self._layers, block.out.outputs
        narrow, wide = _share(width // SLICE, part), _share(mlp.fc1.outputs // SLICE, part)
        normalized = layers.normalize(mlp.norm, x, run.index, run.rows, width, self._floats)
        return (
            layers.linear(block.out, run.mixed, run.rows, x, narrow, run.index),
            normalized + layers.linear(mlp.fc1, self._floats, run.rows, run.hidden, wide),
            layers.linear(mlp.fc2, run.hidden, run.rows, x, narrow, run.index),
        )
