"""The memory and the kernel launches that take a batch of packets to a model's input."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import triton
from torch import Tensor

from ...frontend import packet
from ...frontend.dct import dct_matrix
from ...frontend.grain import grain
from ...frontend.packet import Packet
from ...frontend.spec import InputSpec
from ..cuda.buckets import BUCKETS
from ..cuda.devices import Gpu
from ..fused.launch import Launch
from . import huffman, resampler, table

TILE, THREADS = resampler.TILE.value, huffman.THREADS.value
TABLE_SHAPE = (table.ROWS, table.COLUMNS.value)
SKIMS = 4  # each carries right states across one more group's edge; a file that needs more is refused
GROUPS_A_MULTIPROCESSOR = 16

# What one batch may hold, which is at least the largest packet.
WORDS = packet.MAX_LAYOUT_WORDS + packet.MAX_STREAM_WORDS
GROUPS = triton.cdiv(packet.MAX_PIECES, THREADS)
BANDS = 8 * packet.MAX_BAND


def fits_resampler(spec: InputSpec) -> bool:
    scale = spec.scales[0]
    return (
        bool(spec.crop)
        and not spec.exact
        and len(spec.scales) == 1
        and scale.grid[0] == scale.grid[1]
        and TILE % scale.samples == 0
    )


def in_batches(packets: Sequence[Packet]) -> Iterator[tuple[slice, np.ndarray]]:
    """As many at a time as fit, each with its table."""
    fields = np.array([layout[: packet.PIECES + 1] for layout, _ in packets], np.int64).T
    words, groups = fields[packet.LAYOUT_WORDS] + fields[packet.STREAM_WORDS], -(-fields[packet.PIECES] // THREADS)
    sizes, first = np.array([words, groups, fields[packet.BAND_SIZE]]), 0
    while first < len(packets):
        ends = sizes[:, first:].cumsum(1)
        count = int((ends <= ((WORDS,), (GROUPS,), (BANDS,))).all(0).sum())
        places = np.zeros(TABLE_SHAPE, np.int32)
        places[:3, 1:] = ends[:, count - 1, None]
        places[:3, 1 : count + 1] = ends[:, :count]
        yield slice(first, first + count), places
        first += count


class Reading:
    """`packets` to `bands`, which has to be zero."""

    def __init__(self, packets: Tensor, places: Tensor, gpu: Gpu) -> None:
        self.packets, self.places = packets, places
        self.bands = packets.new_empty(BANDS, dtype=torch.int16)
        entries, exits, sums = (packets.new_empty(GROUPS * THREADS * each) for each in (1, 1, huffman.SUMS.value))
        common, programs = (packets, places, entries, exits, sums), GROUPS_A_MULTIPROCESSOR * gpu.multiprocessors
        self.launches = [
            *(Launch(huffman.skim, programs, (*common, int(not n)), {"num_warps": 1}) for n in range(SKIMS)),
            Launch(huffman.accumulate, BUCKETS[-1], (places, sums, 2048), {"num_warps": 16}),
            Launch(huffman.extract, programs, (*common, self.bands), {"num_warps": 1}),
        ]


class Resampling:
    """The bands that `picks` names to `out`, for one spec."""

    def __init__(self, reading: Reading, spec: InputSpec, picks: Tensor, out: Tensor) -> None:
        def put(array: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.tensor(array, dtype=dtype, device=out.device)

        (scale,) = spec.scales
        side, size = scale.samples, scale.samples * scale.grid[0]
        self._tiles = tiles = triton.cdiv(size, TILE)
        channels = np.full((3, side, side), -1)
        channels[*np.array(scale.selection).T] = range(len(scale.selection))
        forward = put(np.kron(np.eye(TILE // side), dct_matrix(side) * np.sqrt(scale.block / side)))
        ranges = picks.new_empty((len(out), 6 * tiles, 2))
        weights = forward.new_empty((len(out), 6 * tiles, resampler.DEPTH.value, TILE))
        common, noise = (reading.packets, reading.places, picks), put(grain(scale)) if spec.grain else None
        self._matrices = (*common, put(dct_matrix(8)), forward, ranges, weights, size, tiles, spec.filter == "bicubic")
        self._project = (*common, reading.bands, ranges, weights, put(channels, torch.int32), noise, out)
        self._project += (size, tiles, side, len(scale.selection))

    def launches(self, count: int) -> list[Launch]:
        return [
            Launch(resampler.matrices, count * 6 * self._tiles, self._matrices, {"num_warps": 4, "num_stages": 1}),
            Launch(resampler.project, count * 3 * self._tiles**2, self._project, {"num_warps": 2, "num_stages": 1}),
        ]
