"""Who may use the service."""

import functools
import ipaddress
import re
from collections.abc import Mapping

from ..core.keys import Keys, read_keys
from ..errors import CannotServe, Forbidden, Unauthorized
from ..settings import Settings


def check_exposure(settings: Settings, bound: str) -> None:
    """Refuse to start without keys on an address that other machines can reach, or with options that cannot work."""
    if settings.api_keys_file and not read_keys(settings.api_keys_file) and not settings.api_keys:
        raise CannotServe(f"{settings.api_keys_file} holds no keys; put one on each line")
    address = settings.publish or bound
    parsed = _ip_address(address)
    if not (settings.keyed or settings.no_auth or (parsed and parsed.is_loopback)):
        raise CannotServe(
            f"other machines can reach {address}, so the service needs API keys: "
            "set DCFORMER_API_KEYS, or pass --no-auth to let anyone in"
        )
    for origin in settings.allow_origins:
        if origin == "*" and not settings.keyed:
            raise CannotServe("--allow-origin '*' would let any web page in; set DCFORMER_API_KEYS, or name the sites")
        if not re.fullmatch(r"\*|[\w+.-]+://[^/*\s]+/?", origin):
            raise CannotServe(f"expected --allow-origin to name a site, such as https://example.com, got {origin!r}")


class Guard:
    """With keys, a request needs one of them. Without, it must not come from a page on another site."""

    def __init__(self, settings: Settings) -> None:
        self._keys = Keys(settings)
        self._names = frozenset(name.lower() for name in (settings.host, *settings.allow_hosts))
        self._origins = {origin.lower().rstrip("/").encode() for origin in settings.allow_origins}
        self._any_origin = b"*" in self._origins and settings.keyed
        self._no_auth = settings.no_auth

    def allows_origin(self, origin: bytes | None) -> bool:
        return origin is not None and (self._any_origin or origin.lower() in self._origins)

    def check(self, headers: Mapping[bytes, bytes]) -> None:
        if self._keys.required:
            self._check_key(headers.get(b"authorization", b""))
        else:
            self._check_site(headers)

    def _check_key(self, authorization: bytes) -> None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthorized("this service needs an API key; send the header 'Authorization: Bearer KEY'")
        if not self._keys.accepts(key.strip()):
            raise Unauthorized("the API key is wrong; send one of the service's keys")

    def _check_site(self, headers: Mapping[bytes, bytes]) -> None:
        host, origin = headers.get(b"host", b"localhost").lower(), headers.get(b"origin")
        if origin is None:  # a browser leaves it out of a plain GET, such as an image's
            foreign = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")
        else:
            foreign = origin.lower().partition(b"://")[2] != host and not self.allows_origin(origin)
        if foreign:
            raise Forbidden(
                "a page on another site may not use a service without API keys; "
                "pass that site to --allow-origin, or set DCFORMER_API_KEYS"
            )
        # A site can point its own name at this machine, and then its Origin and Host agree. A service that was
        # opened on purpose has names that we cannot know, so there only browsers, which send Origin, are held to ours.
        if not _is_ours(host, self._names) and (origin is not None or not self._no_auth):
            raise Forbidden("the Host header names another site; pass that name to --allow-host, or set API keys")


@functools.lru_cache(64)
def _is_ours(host: bytes, names: frozenset[str]) -> bool:
    text = host.decode("latin-1")
    name = (text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]).removesuffix(".")
    return name in names or name.rpartition(".")[2] == "localhost" or _ip_address(name) is not None


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        return None
