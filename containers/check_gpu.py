"""Exits with one line if this container has no GPU. Compose runs it once, before the service that it would restart."""

import sys

from dcformer.common.errors import BackendUnavailable
from dcformer.runtime.backends.cuda.devices import find_gpus

try:
    find_gpus()
except BackendUnavailable as error:
    sys.exit(f"this container has no GPU: {error}; to serve on the CPU, run: docker compose up cpu")
