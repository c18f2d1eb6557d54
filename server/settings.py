"""How the service is run."""

from dataclasses import dataclass, field
from pathlib import Path

from ..common import defaults


@dataclass(frozen=True)
class Settings:
    models: tuple[str, ...] = ()  # none: the first task's default, and each other task's on first use
    backend: str = "auto"
    precision: str | None = None
    host: str = defaults.HOST
    port: int = defaults.PORT
    publish: str | None = None  # in a container, the host's address that the port is published on
    workers: int | None = None
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    api_keys_file: Path | None = None
    no_auth: bool = False
    allow_hosts: tuple[str, ...] = ()
    allow_origins: tuple[str, ...] = ()
    max_requests: int | None = None  # none: as many as can be answered by their deadline
    upload_timeout: float = defaults.UPLOAD_TIMEOUT
    request_timeout: float = defaults.REQUEST_TIMEOUT
    stop_timeout: int = defaults.STOP_TIMEOUT
    access_log: bool = False
    log_format: defaults.LogFormat | None = None  # none: text on a terminal, JSON elsewhere

    @property
    def keyed(self) -> bool:
        return bool(self.api_keys or self.api_keys_file)
