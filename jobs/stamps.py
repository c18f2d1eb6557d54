"""Whether a file is still the one that a row answered."""

import stat
from pathlib import Path

from ..frontend.sources import is_broken_link


def changed_at(stamp: str) -> int:
    return int(stamp.rpartition(" ")[2])


def stamp_of(path: str) -> str | None:
    """Empty if there is no regular file, and None if that cannot be told now."""
    try:
        status = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None if any(map(is_broken_link, Path(path).parents)) else ""  # such a link may await its disk
    except OSError:
        return None
    # A copy may keep the size and the time of modification, but never the time of change.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if stat.S_ISREG(status.st_mode) else ""
