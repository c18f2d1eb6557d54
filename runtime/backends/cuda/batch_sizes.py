"""The batch sizes that a GPU runs. Any other is padded to the next."""

from bisect import bisect_left

from ...bundle.manifest import Graph

BATCH_SIZES = (1, 2, 4, 8, 16, 32)


def padded_size(count: int) -> int:
    return BATCH_SIZES[bisect_left(BATCH_SIZES, count)]


def batch_sizes(graph: Graph) -> tuple[int, ...]:
    """A whole image is twenty crops' work and memory, so two of them fill a GPU."""
    return BATCH_SIZES if graph.spec.crop else BATCH_SIZES[:2]
