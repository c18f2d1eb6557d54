"""The service's defaults. The command line shows them without importing the service."""

from typing import Literal

LogFormat = Literal["json", "text"]

HOST, PORT = "127.0.0.1", 8000
UPLOAD_TIMEOUT = 10  # seconds that an upload may pause for
REQUEST_TIMEOUT = 60  # seconds from a request's headers to its reply
STOP_TIMEOUT = 25  # seconds for accepted requests after SIGTERM; Kubernetes kills at 30
