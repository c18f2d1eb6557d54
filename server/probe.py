"""The containers' health check: it exits with 0 if the service on this machine is ready."""

import argparse
import http.client
import json
import os
import signal
import sys

from ..common.errors import BackendFailed
from .settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stop", type=int, metavar="PID", help="send SIGTERM to this process if a device has broken")
    stop = parser.parse_args().stop
    connection = http.client.HTTPConnection("127.0.0.1", int(os.environ.get("DCFORMER_PORT") or Settings.port), 5)
    try:
        connection.request("GET", "/readyz")
        reply = json.load(connection.getresponse())
    except OSError as error:
        sys.exit(f"the service does not answer: {error}")
    if stop and reply.get("code") == BackendFailed.code:
        os.kill(stop, signal.SIGTERM)
    sys.exit(reply.get("error"))


if __name__ == "__main__":
    main()
