"""The batch sizes that a GPU runs. Any other is padded to the next."""

from bisect import bisect_left

from ...bundle.manifest import Graph

BUCKETS = (1, 2, 4, 8, 16, 32)


def bucket_of(count: int) -> int:
    return BUCKETS[bisect_left(BUCKETS, count)]


def batch_sizes(graph: Graph) -> tuple[int, ...]:
    """A whole image is twenty crops' work and memory, so two of them fill a GPU."""
    return BUCKETS if graph.spec.crop else BUCKETS[:2]
