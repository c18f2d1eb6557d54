"""The API keys: those given at the start, and those in a file that may change."""

import hashlib
import hmac
import logging
import re
import threading
import time
import weakref
from pathlib import Path

from ..errors import CannotServe
from ..settings import Settings

log = logging.getLogger(__name__)
REREAD_SECONDS = 0.25
GRACE_SECONDS = 2  # from the last good reading, for an editor that replaces the file in several steps


class Keys:
    def __init__(self, settings: Settings) -> None:
        self.required = settings.keyed
        self._fixed = [_digest(key.encode(errors="surrogateescape")) for key in settings.api_keys]
        self._file = _KeyFile(settings.api_keys_file) if settings.api_keys_file else None
        if self._file:
            weakref.finalize(self, self._file.closed.set)

    def accepts(self, key: bytes) -> bool:
        """A new key works at once, since a miss reads the file again. A removed one works for up to a second."""
        digest = _digest(key)
        if self._knows(digest):
            return True
        if self._file:
            self._file.read()
        return self._knows(digest)

    def _knows(self, digest: bytes) -> bool:
        digests = self._fixed + self._file.digests() if self._file else self._fixed
        return sum(hmac.compare_digest(digest, known) for known in digests) > 0  # `any` would stop early


class _KeyFile:
    """Read by a thread, so that the grace counts from when the file broke, however long ago the last request was."""

    def __init__(self, path: Path) -> None:
        self.closed = threading.Event()
        self._path = path
        self._reading: tuple[float, list[bytes]] = 0, []  # when it expires, and its keys
        self._complaint = ""
        self._lock = threading.Lock()
        self.read()
        threading.Thread(target=self._watch, name="dcformer-keys", daemon=True).start()

    def digests(self) -> list[bytes]:
        expiry, digests = self._reading
        return digests if time.monotonic() < expiry else []

    def read(self) -> None:
        with self._lock:
            try:
                expiry = time.monotonic() + GRACE_SECONDS
                self._reading = expiry, [_digest(key.encode()) for key in read_keys(self._path)]
                self._complaint = ""
            except CannotServe as error:
                if str(error) != self._complaint:
                    log.warning(
                        "%s; unless that is fixed within %d s, all of its keys are refused", error, GRACE_SECONDS
                    )
                self._complaint = str(error)

    def _watch(self) -> None:
        while not self.closed.wait(REREAD_SECONDS):
            self.read()


def read_keys(file: Path) -> list[str]:
    """Keys on lines of their own or with commas between, and # before a comment. No error quotes the file."""
    try:
        if file.exists() and not file.is_file():
            raise CannotServe(f"expected a plain file of keys, which can be read again, got {file}")
        lines = file.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise CannotServe(f"cannot read the keys in {file}: {error.strerror}") from None
    except UnicodeError:
        raise CannotServe(f"cannot read the keys in {file}: save it as UTF-8") from None
    keys = []
    for number, line in enumerate(lines, 1):
        for key in filter(None, map(str.strip, re.split(r"(?:^|\s)#", line)[0].split(","))):
            if not re.fullmatch(r"[!-~]+", key) or key[0] in "\"'":
                raise CannotServe(f"{file}, line {number}: expected a key in printable ASCII, with no spaces or quotes")
            keys.append(key)
    return keys


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()  # of one length, so that comparing gives no key's length away
