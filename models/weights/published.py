"""Fetches published weights from the Hugging Face hub, and reads them as arrays. It needs no torch."""

import contextlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.numpy
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.utils.tqdm import disable_progress_bars, tqdm

from ...common.errors import DCFormerError
from ...common.files import CacheUnwritable, cache_folder, checksum, write_in_cache
from ..architecture import Architecture
from .arrays import NamedArrays
from .names import with_dinov2_positions, with_timm_names
from .sources import Pretrained

log = logging.getLogger(__name__)
WEIGHTS = "model.safetensors"


class DownloadFailed(DCFormerError):
    code = "download_failed"


class _Lines(tqdm):
    """A download's progress as lines of the log, for where a bar would not show."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"disable": False, "mininterval": 3, "leave": False})

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None and self.total:
            log.info("downloading the weights: %d of %d MB", self.n / 1e6, self.total / 1e6)


def _cause(error: BaseException) -> str:
    """The hub's client and timm wrap what went wrong in errors of their own."""
    chain = [error]
    while inner := chain[-1].__cause__ or (None if chain[-1].__suppress_context__ else chain[-1].__context__):
        chain.append(inner)
    for each in chain:
        if isinstance(each, HfHubHTTPError):
            return f"the hub answers with status {each.response.status_code}"
        if isinstance(each, OfflineModeIsEnabled):
            return "HF_HUB_OFFLINE is set, and the weights are not in the cache"
    root = chain[-1]
    said = getattr(root, "strerror", None) or str(root).strip().partition("\n")[0][:200] or type(root).__name__
    return f"the hub cannot be reached ({said})" if isinstance(error, LocalEntryNotFoundError) else said.rstrip(".")


def download_failure(repository: str, error: Exception) -> DownloadFailed:
    return DownloadFailed(
        f"cannot download {repository} from huggingface.co: {_cause(error)}; "
        "fix that and try again, or serve a bundle exported on another machine with --model DIR"
    )


def from_hub(repository: str, fetch: Callable[[Path], str]) -> str:
    """Call `fetch` with the Hugging Face cache, or with one that can be written."""
    usual = Path(HF_HUB_CACHE)
    try:
        return write_in_cache(fetch, cache_folder() / "huggingface" if usual.parts[:1] == ("~",) else usual)  # no home
    except CacheUnwritable:
        raise
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise download_failure(repository, error) from error


def snapshot(repository: str, revision: str | None, patterns: list[str], quiet: bool) -> Path:
    """The folder, named after its commit, that holds those of a repository's files. With no network, the last one."""

    def fetch(cache: Path) -> str:
        options: dict[str, Any] = {"revision": revision, "cache_dir": cache, "allow_patterns": patterns}
        return str(huggingface_hub.snapshot_download(repository, **options))

    with disable_progress_bars() if quiet else contextlib.nullcontext():
        return Path(from_hub(repository, fetch))


def download(source: Pretrained) -> Path:
    """The weights' file in the Hugging Face cache."""

    def is_right(path: str) -> bool:
        return source.sha256 is None or checksum(Path(path)) == source.sha256

    def fetch(cache: Path) -> str:
        cached = huggingface_hub.try_to_load_from_cache(source.repository, WEIGHTS, cache, source.revision)
        if isinstance(cached, str) and is_right(cached):
            return cached
        return huggingface_hub.hf_hub_download(
            source.repository,
            WEIGHTS,
            revision=source.revision,
            cache_dir=cache,
            force_download=isinstance(cached, str),
            tqdm_class=None if sys.stderr.isatty() else _Lines,
        )

    path = from_hub(source.repository, fetch)
    if not is_right(path):
        raise DownloadFailed(f"what the hub sent for {source.repository} does not match its checksum; try again")
    return Path(path)


def published_arrays(source: Pretrained) -> NamedArrays:
    return safetensors.numpy.load_file(download(source))


def rgb_arrays(source: Pretrained, architecture: Architecture) -> NamedArrays:
    """A Swin's or a ViT's under timm's names, for that architecture."""
    rgb = with_timm_names(published_arrays(source))
    return with_dinov2_positions(rgb, architecture.tokens[0]) if "/dinov2" in source.repository else rgb


def imagenet_1k_labels() -> list[str]:
    """The first of WordNet's names for each class."""
    return Path(__file__).with_name("imagenet.txt").read_text(encoding="utf-8").splitlines()
