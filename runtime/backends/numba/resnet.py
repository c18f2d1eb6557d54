"""DETR's ResNet as steps. Only the part of a bucket that the image fills is computed.

A chain takes a run of pixels from one 3×3 convolution to the input of the next, so the wide map between the two is
read and written once, while it is in the cache.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....common.errors import BackendUnavailable
from ....frontend.dct import LEVEL_SHIFT, block_matrix
from ...network.blocks import Layer
from ...network.detr import Convolution, DetrNetwork, Levels
from .kernels.convolution import BYTE, FLOAT, HEIGHT, MAX_PIXELS, ONTO, PLACES_BYTES, Convolve
from .kernels.maps import BLOCK, CHANNELS, COLOURS, STEM_PADDING, Clear, MaxPool, ToPixels
from .kernels.steps import INPUT, OWN, SHARED, Step
from .kernels.winograd import TOP, Winograd, scratch_bytes
from .schedule import Chain, Constants, Phase, lay_out, shares_up_to
from .weights import convolution_panels, winograd_panels

RUN_BYTES = 256 << 10  # of the wide map, in one chain
# A map that is cut to six bits gives up this much of its range, which was the widest of many images, for finer steps.
KEPT_RANGE = 0.75
POOLED_ROWS = 6  # in one chain; each chain computes one of the stem's rows that its neighbour computes too
_Run = tuple[int, int, int]  # the first pixel, how many, and how many a row has


@dataclass(frozen=True)
class _Filter:
    place: int
    inputs: int
    outputs: int
    side: int
    stride: int
    finish: int


@dataclass(frozen=True)
class _Block:
    conv1: _Filter
    conv2: _Filter
    shortcut: _Filter | None
    conv3: _Filter


@dataclass(frozen=True)
class _Map:
    place: int
    rows: int
    columns: int
    channels: int
    padding: int = 0  # pixels on every side

    @property
    def pitch(self) -> int:
        return (self.columns + 2 * self.padding) * self.channels

    @property
    def size(self) -> int:
        return (self.rows + 2 * self.padding) * self.pitch

    @property
    def corner(self) -> tuple[int, int]:
        """The place of the padding's first pixel, and the pitch."""
        return self.place, self.pitch

    @property
    def inner(self) -> tuple[int, int]:
        return self.place + self.padding * (self.pitch + self.channels), self.pitch

    def clear_padding(self) -> Chain:
        start, gap = self.inner[0], 2 * self.padding * self.channels
        edge = start - self.place
        return [
            Clear(self.place, edge, 2, self.size - edge),
            Clear(start + self.pitch - gap, gap, self.rows - 1, self.pitch),
        ]


def _halved(side: int, stride: int = 2) -> int:
    return -(-side // stride)


def _run_pixels(channels: int) -> int:
    return max(RUN_BYTES // channels, MAX_PIXELS)


def _run_pairs(x: _Map) -> int:
    """Of rows."""
    return _halved(_run_pixels(x.channels), 2 * x.columns)


class ResNetProgram:
    def __init__(
        self, detr: DetrNetwork, buckets: list[tuple[int, int]], constants: Constants, shared: int, own: int
    ) -> None:
        """Its buffers start at the offsets `shared` and `own`."""
        self._pack(detr, constants)
        wide = narrow = band = scratch = run = 0
        for rows, columns in buckets:
            band = max(
                band, (2 * POOLED_ROWS + 1 + sum(STEM_PADDING)) * (columns + sum(STEM_PADDING)) * self._stem.outputs
            )
            rows, columns = _halved(rows), _halved(columns)
            for block in self._blocks:
                narrow = max(narrow, _Map(0, rows + 2, columns, block.conv1.outputs, 1).size)
                wide = max(wide, rows * columns * block.conv1.inputs)
                rows, columns = _halved(rows, block.conv2.stride), _halved(columns, block.conv2.stride)
                wide = max(wide, rows * columns * block.conv3.outputs)
                pixels = _run_pixels(block.conv3.outputs) + 2 * columns  # whole pairs of rows, at any smaller width
                run = max(run, pixels * block.conv2.outputs)
                scratch = max(scratch, scratch_bytes(pixels // 2, block.conv2.inputs))
        *planes, self.shared_bytes = lay_out(SHARED, shared, (wide, wide, narrow, narrow))
        self._wide, self._narrow = planes[:2], planes[2:]
        widest = max(4 * self._projection.outputs, *(block.conv3.outputs for block in self._blocks))
        sizes = max(scratch, PLACES_BYTES + widest), band, max(band, run)
        self._scratch, self._pixels, self._run, self.own_bytes = lay_out(OWN, own, sizes)

    def grid(self, rows: int, columns: int) -> tuple[int, int]:
        """Of the tokens."""
        stride = 2 * math.prod(block.conv2.stride for block in self._blocks)
        return _halved(rows, stride), _halved(columns, stride)

    def phases(self, rows: int, columns: int, input_pitch: int, tokens: int, threads: int) -> Iterator[Phase]:
        """From the coefficients to float32 [tokens, width] at `tokens`."""
        (wide, other_wide), (narrow, other_narrow) = self._wide, self._narrow
        x = _Map(wide, _halved(rows), _halved(columns), self._stem.outputs)
        reduced = _Map(narrow, x.rows, x.columns, self._blocks[0].conv1.outputs, 1)
        yield [
            *(
                self._enter(rows, columns, input_pitch, x, reduced, *run)
                for run in shares_up_to(x.rows, POOLED_ROWS, threads)
            ),
            reduced.clear_padding(),
        ]

        for block, following in zip(self._blocks, [*self._blocks[1:], None], strict=True):
            source, taken, stride = x, reduced, block.conv2.stride
            if block.shortcut:
                wide, other_wide = other_wide, wide
                x = _Map(wide, _halved(x.rows, stride), _halved(x.columns, stride), block.conv3.outputs)
            narrow, other_narrow = other_narrow, narrow
            if following:
                reduced = _Map(narrow, x.rows, x.columns, following.conv1.outputs, 1)
            phase = []
            for run, step in self._three_by_three(block.conv2, taken, x, threads):
                chain = [step]
                if block.shortcut:
                    chain.append(self._step(block.shortcut, run, source.corner, x.inner))
                chain.append(self._step(block.conv3, run, (self._run, 0), x.inner))
                if following:
                    chain.append(self._step(following.conv1, run, x.corner, reduced.inner))
                else:
                    target = tokens + 4 * run[0] * self._projection.outputs
                    chain.append(self._step(self._projection, run, x.corner, (target, 0)))
                phase.append(chain)
            yield [*phase, reduced.clear_padding()] if following else phase

    def _three_by_three(self, by: _Filter, source: _Map, x: _Map, threads: int) -> Iterator[tuple[_Run, Step]]:
        """Shares the pixels of `x` out. Gives each run, and the step that fills its buffer."""
        if by.stride == 1:
            for pair, pairs in shares_up_to(_halved(x.rows), _run_pairs(x), threads):
                rows, corner = min(2 * pairs, x.rows - 2 * pair), source.place + 2 * pair * source.pitch
                layer = by.inputs, by.place, by.outputs
                step = Winograd(self._scratch, rows, x.columns, corner, source.pitch, *layer, self._run)
                yield (2 * pair * x.columns, rows * x.columns, x.columns), step
            return
        pixels = x.rows * x.columns
        for tile, tiles in shares_up_to(_halved(pixels, HEIGHT), _run_pixels(x.channels) // HEIGHT, threads):
            run = (tile * HEIGHT, min(tiles * HEIGHT, pixels - tile * HEIGHT), x.columns)
            yield run, self._step(by, run, source.corner, (self._run, 0))

    def _enter(self, rows: int, columns: int, pitch: int, x: _Map, reduced: _Map, first: int, count: int) -> Chain:
        top, bottom, padding = max(2 * first - 1, 0), min(2 * (first + count), rows), sum(STEM_PADDING)
        pixels = self._pixels, (columns + padding) * BLOCK
        return [
            ToPixels(INPUT, pitch, rows, columns, top, bottom + padding, self._inverse, self._pixels),
            self._step(self._stem, (0, (bottom - top) * columns, columns), pixels, (self._run, 0)),
            MaxPool(self._run, top, rows, columns, x.channels, first, first + count, x.place),
            self._step(
                self._blocks[0].conv1, (first * x.columns, count * x.columns, x.columns), x.corner, reduced.inner
            ),
        ]

    def _step(self, by: _Filter, run: _Run, source: tuple[int, int], target: tuple[int, int]) -> Step:
        shape = by.inputs, by.side, by.stride
        return Convolve(self._scratch, *run, *source, *shape, by.place, by.outputs, *target, by.finish)

    def _pack(self, detr: DetrNetwork, constants: Constants) -> None:
        def pack(
            layer: Layer, takes: Levels, gives: Levels | None, stride: int = 1, onto: Levels | None = None
        ) -> _Filter:
            outputs, inputs, side, _ = layer.weight.shape
            if outputs % CHANNELS:
                raise BackendUnavailable(f"it needs convolutions whose width is a multiple of {CHANNELS}")
            place = constants.keep(convolution_panels(layer, takes, gives, onto))
            return _Filter(place, inputs, outputs, side, stride, ONTO if onto else BYTE if gives else FLOAT)

        def convolution(source: Convolution, takes: Levels, stride: int = 1, onto: Levels | None = None) -> _Filter:
            return pack(source.layer, takes, source.levels, stride, onto)

        # The weights were trained on pixels of 8 bits, so those lose them nothing. Coefficients of 8 bits would.
        forward = block_matrix(detr.scale, 2).reshape(-1, BLOCK)
        if len(forward) != BLOCK:
            raise BackendUnavailable("it needs all the frequencies of blocks of 2×2")
        inverse = np.linalg.inv(forward).T
        colour = detr.mean @ inverse + LEVEL_SHIFT
        matrix = np.vstack([colour, np.full(BLOCK, LEVEL_SHIFT), inverse]).astype(np.float32)
        self._inverse = constants.keep(np.pad(matrix, ((0, 0), (0, COLOURS.count - BLOCK))))
        stem = Layer(np.einsum("okyx,kp->opyx", detr.stem.layer.weight, forward), detr.stem.layer.bias)
        self._stem = pack(stem, Levels(np.ones(BLOCK), colour, np.zeros(BLOCK)), detr.stem.levels)
        self._blocks, x = [], detr.stem.levels
        for block in detr.blocks:
            if block.stride == 1:
                coarse = replace(block.conv1.levels, step=block.conv1.levels.step * KEPT_RANGE * 255 / TOP)
                conv1, width = pack(block.conv1.layer, x, coarse), len(coarse.step)
                place = constants.keep(winograd_panels(block.conv2.layer, coarse, block.conv2.levels))
                conv2 = _Filter(place, width, width, 3, 1, BYTE)
            else:
                conv1, conv2 = convolution(block.conv1, x), convolution(block.conv2, block.conv1.levels, block.stride)
            shortcut = block.shortcut and convolution(block.shortcut, x, block.stride)
            conv3 = convolution(block.conv3, block.conv2.levels, onto=block.shortcut.levels if block.shortcut else x)
            self._blocks.append(_Block(conv1, conv2, shortcut, conv3))
            x = block.conv3.levels
        self._projection = pack(detr.projection, x, None)
