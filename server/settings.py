"""How the service is run. The defaults here are the command line's too."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

LogFormat = Literal["json", "text"]


@dataclass(frozen=True)
class Settings:
    models: tuple[str, ...] = ()  # none: the first task's default, and each other task's on first use
    backend: str = "auto"
    precision: str | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    publish: str | None = None  # in a container, the host's address that the port is published on
    workers: int | None = None
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    api_keys_file: Path | None = None
    no_auth: bool = False
    allow_hosts: tuple[str, ...] = ()
    allow_origins: tuple[str, ...] = ()
    max_requests: int | None = None  # none: as many as can be answered by their deadline
    upload_timeout: float = 10  # seconds that an upload may pause for
    request_timeout: float = 60  # seconds from a request's headers to its reply
    stop_timeout: int = 25  # seconds for accepted requests after SIGTERM; Kubernetes kills at 30
    access_log: bool = False
    log_format: LogFormat | None = None  # none: text on a terminal, JSON elsewhere

    @property
    def keyed(self) -> bool:
        return bool(self.api_keys or self.api_keys_file)
