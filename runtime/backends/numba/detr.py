"""DETR as steps: the ResNet, then the transformer.

A chain takes a run of tokens through a whole layer, and ends by writing their keys and values for the next.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....common.errors import BackendUnavailable
from ...backend import Arrays
from ...network.blocks import Attention, Mlp, stacked
from ...network.detr import DetrNetwork
from ...tasks.classify import softmax
from .kernels.attention import Attend, scratch_bytes
from .kernels.dispatch import RESERVED
from .kernels.linear import ADD, SLICE, SLICE_BYTES, FloatLinear
from .kernels.rows import Add
from .kernels.steps import OWN, SHARED
from .kernels.vectors import PANEL
from .layers import AttentionHeads, Dense, Layers, PackedMlp
from .resnet import ResNetProgram
from .schedule import Chain, Constants, Phase, Schedule, floats_at, lay_out, shares_up_to
from .weights import float_panels

ROWS = 128  # tokens in a chain
_Offers = tuple[Dense, Dense]  # the layers that make keys and values


@dataclass(frozen=True)
class _Attention:
    offers: _Offers | None  # None: it attends to the encoder's tokens
    query: Dense
    out: Dense
    norm: int


@dataclass(frozen=True)
class _Run:
    """Some of a sequence's tokens, and their positions."""

    x: int
    at: int
    first: int
    rows: int
    tokens: int  # in the whole sequence


class DetrProgram:
    def __init__(self, detr: DetrNetwork, buckets: list[tuple[int, int]]) -> None:
        self._queries, self._width = detr.queries.shape
        self._classes, self._rates, self._phases = len(detr.classes.bias), detr.rates, detr.phases
        constants = Constants()
        self._resnet, self._layers = ResNetProgram(detr, buckets, constants, 0, RESERVED), Layers(constants, ROWS)
        self._pack(detr)
        self.constants = constants.join()
        tokens = max(self._queries, *(rows * columns for rows, columns in (self._resnet.grid(*b) for b in buckets)))
        plane, crossed = 4 * tokens * self._width, 4 * tokens * self._cross_offers[0].outputs
        sizes = [plane] * 3 + [2 * plane] * 2 + [2 * crossed] + [4 * self._queries * h[1] for h in self._heads]
        *places, self.shared_bytes = lay_out(SHARED, self._resnet.shared_bytes, sizes)
        self._memory, self._memory_at, self._objects, *self._offered, self._crossed = places[:6]
        self._answers = places[6:]
        sizes = [4 * ROWS * self._layers.widest] * 2 + [scratch_bytes(SLICE, tokens)]
        *places, self.own_bytes = lay_out(OWN, self._layers.lay_out(self._resnet.own_bytes), sizes)
        self._floats, self._wide, self._scores = places
        self._schedule = functools.lru_cache(32)(lambda *key: Schedule.of(self._steps(*key)))

    def begin(self, inputs: Arrays, shared: np.ndarray, threads: int) -> tuple[Schedule, np.ndarray]:
        coefficients = np.ascontiguousarray(inputs["coefficients"], np.float32)
        rows, columns = np.clip(inputs["size"], 1, coefficients.shape[:2]).tolist()
        grid = self._resnet.grid(rows, columns)
        down, across = (np.sin(np.arange(1, n + 1)[:, None] / n * self._rates + self._phases) for n in grid)
        at = floats_at(shared, self._memory_at, *grid, 2, self._width // 2)
        at[:, :, 0], at[:, :, 1] = down[:, None], across
        floats_at(shared, self._objects, self._queries, self._width).fill(0)
        return self._schedule(rows, columns, coefficients.strides[0], threads), coefficients

    def outputs(self, shared: np.ndarray) -> tuple[np.ndarray, ...]:
        logits, *_, box = (
            floats_at(shared, place, self._queries, outputs)
            for place, (_, outputs) in zip(self._answers, self._heads, strict=True)
        )
        centre, size = np.split(0.5 + 0.5 * np.tanh(box[:, :4] / 2), 2, axis=1)
        return softmax(logits[:, : self._classes])[:, :-1], np.hstack([centre - size / 2, centre + size / 2])

    def _pack(self, detr: DetrNetwork) -> None:
        layers = self._layers

        def offers(*sources: AttentionHeads) -> _Offers:
            keys, values = stacked([each.key for each in sources]), stacked([each.value for each in sources])
            return layers.pack(keys), layers.pack(values)

        def block(source: Attention | Mlp) -> _Attention | PackedMlp:
            if isinstance(source, Mlp):
                return layers.pack_mlp(source)
            if source.heads * SLICE != self._width:
                raise BackendUnavailable(f"it needs heads that are {SLICE} wide, got {self._width // source.heads}")
            heads = AttentionHeads.of(source)
            own = None if source.cross else offers(heads)
            return _Attention(own, layers.pack(heads.query), layers.pack(heads.out, ADD), layers.pack_norm(source.norm))

        self._objects_at = layers.keep(detr.queries)
        self._encoder = list(map(block, detr.encoder))
        self._cross_offers = offers(
            *(AttentionHeads.of(each) for each in detr.decoder if isinstance(each, Attention) and each.cross)
        )
        self._decoder = list(map(block, detr.decoder))
        self._norm = layers.pack_norm(detr.norm)
        panels = map(float_panels, (detr.classes, *detr.box))  # a box's edge needs more than 8 bits
        self._heads = [(layers.keep(head), len(head) * PANEL) for head in panels]

    def _steps(self, rows: int, columns: int, pitch: int, threads: int) -> Iterator[Phase]:
        yield from self._resnet.phases(rows, columns, pitch, self._memory, threads)
        rows, columns = self._resnet.grid(rows, columns)
        memory = self._runs(self._memory, self._memory_at, rows * columns, threads)
        *phases, last = self._blocks(self._encoder, memory, 0)
        yield from phases
        yield [
            chain + self._offer(self._cross_offers, run, self._crossed) for chain, run in zip(last, memory, strict=True)
        ]
        objects = self._runs(self._objects, self._objects_at, self._queries, threads)
        *phases, last = self._blocks(self._decoder, objects, rows * columns)
        yield from phases
        yield [chain + self._answer(run) for chain, run in zip(last, objects, strict=True)]

    def _runs(self, x: int, at: int, tokens: int, threads: int) -> list[_Run]:
        runs, unit = [], PANEL if tokens > ROWS else 1  # attention takes a panel of queries at a time
        for first, count in shares_up_to(-(-tokens // unit), ROWS // unit, threads):
            offset = 4 * first * unit * self._width
            runs.append(_Run(x + offset, at + offset, first * unit, min(count * unit, tokens - first * unit), tokens))
        return runs

    def _blocks(self, blocks: Sequence[_Attention | PackedMlp], runs: list[_Run], remembered: int) -> Iterator[Phase]:
        """`remembered` is the number of the encoder's tokens, for blocks that attend to them."""
        chains: Phase = [[] for _ in runs]
        (offered, spare), crossed, tokens = self._offered, self._crossed, runs[0].tokens
        for block in blocks:
            if isinstance(block, PackedMlp):
                more = [self._mlp(block, run) for run in runs]
            elif block.offers:
                offered, spare = spare, offered
                yield [chain + self._offer(block.offers, run, offered) for chain, run in zip(chains, runs, strict=True)]
                chains = [[] for _ in runs]
                more = [self._attend(block, run, offered, offered + 4 * tokens * self._width, tokens) for run in runs]
            else:
                values = crossed + 4 * remembered * self._cross_offers[0].outputs
                more = [self._attend(block, run, crossed, values, remembered) for run in runs]
                crossed += 4 * remembered * self._width
            chains = [chain + steps for chain, steps in zip(chains, more, strict=True)]
        yield chains

    def _offer(self, offers: _Offers, run: _Run, target: int) -> Chain:
        """Keys, then values, each as [heads, tokens, SLICE]."""
        (keys, values), target = offers, target + run.first * SLICE_BYTES
        return [
            Add(run.x, run.at, run.rows * self._width, self._floats),
            *self._layers.by_slice(keys, self._floats, run.rows, target, run.tokens),
            *self._layers.by_slice(values, run.x, run.rows, target + 4 * run.tokens * keys.outputs, run.tokens),
        ]

    def _attend(self, attention: _Attention, run: _Run, keys: int, values: int, area: int) -> Chain:
        return [
            Add(run.x, run.at, run.rows * self._width, self._floats),
            *self._layers.by_slice(attention.query, self._floats, run.rows, self._wide, run.rows),
            Attend(
                queries=self._wide,
                rows=run.rows,
                query_plane=run.rows * SLICE_BYTES,
                keys=keys,
                values=values,
                area=area,
                key_plane=area * SLICE_BYTES,
                heads=self._width // SLICE,
                slices=1,
                planes=1,
                biases=0,
                scratch=self._scores,
                target=self._floats,
                width=self._width,
            ),
            *self._add(attention.out, self._floats, run, attention.norm),
        ]

    def _mlp(self, mlp: PackedMlp, run: _Run) -> Chain:
        return self._layers.linear(mlp.fc1, run.x, run.rows, self._wide) + self._add(mlp.fc2, self._wide, run, mlp.norm)

    def _add(self, layer: Dense, source: int, run: _Run, norm: int) -> Chain:
        layers = self._layers
        return layers.linear(layer, source, run.rows, run.x, index=layers.in_order) + self._normalize(norm, run)

    def _normalize(self, norm: int, run: _Run) -> Chain:
        return self._layers.normalize(norm, run.x, self._layers.in_order, run.rows, self._width, run.x)

    def _answer(self, run: _Run) -> Chain:
        chain = self._normalize(self._norm, run)
        targets = [at + 4 * run.first * outputs for at, (_, outputs) in zip(self._answers, self._heads, strict=True)]
        sources, rectified = (run.x, run.x, *targets[1:3]), (False, True, True, False)
        for source, head, target, rectify in zip(sources, self._heads, targets, rectified, strict=True):
            chain.append(FloatLinear(source, run.rows, self._width, *head, target, rectify))
        return chain
