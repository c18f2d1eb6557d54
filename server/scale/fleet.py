"""The settings that apply only on Ray. Reading them does not import Ray, which has to be configured first."""

from dataclasses import dataclass, replace

from ...jobs.cluster import Share
from ..http.guard import check_exposure
from ..settings import Settings


@dataclass(frozen=True)
class Fleet(Share):
    min_replicas: int = 1
    max_replicas: int | None = None  # none: as many as the cluster holds at the start


def check_cluster_exposure(settings: Settings) -> None:
    """Whoever first started Serve on a cluster chose its proxies' address, and ours is then ignored."""
    check_exposure(replace(settings, publish=None), "a shared Ray cluster's proxies")
