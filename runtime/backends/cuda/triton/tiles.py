"""How a matrix product is cut up among the GPU's multiprocessors. A rule, so that no start waits for a search."""

import math
from dataclasses import dataclass

from ..devices import Gpu


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int  # how many steps along the depth are in shared memory at once


def _fitted(tile: Tile, inputs: int, gpu: Gpu) -> Tile:
    depth = math.gcd(tile.depth, inputs)
    stages = min(tile.stages, gpu.shared_memory // (2 * depth * (tile.rows + tile.columns)))
    return Tile(tile.rows, tile.columns, depth, tile.warps, stages)


LINEAR = (  # largest first
    Tile(128, 128, 64, warps=8, stages=3),
    Tile(64, 64, 64, warps=4, stages=4),
    Tile(32, 32, 128, warps=4, stages=6),
    Tile(16, 32, 256, warps=4, stages=4),
)


def linear_tile(count: int, inputs: int, outputs: int, gpu: Gpu) -> Tile:
    """The largest that gives most of the multiprocessors something to do."""

    def fills(tile: Tile) -> bool:
        return math.ceil(count / tile.rows) * math.ceil(outputs / tile.columns) >= 0.7 * gpu.multiprocessors

    return _fitted(next(filter(fills, LINEAR), LINEAR[-1]), inputs, gpu)


def attention_tile(programs: int, rows: int, width: int, head: int, gpu: Gpu) -> Tile:
    depth, stages = (128, 4) if programs <= gpu.multiprocessors else (64, 3)
    return _fitted(Tile(rows, 3 * head, depth, 4, stages), width, gpu)
