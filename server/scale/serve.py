"""`dcformer serve --ray`: from settings to replicas, for as long as this process lives."""

import logging
import signal
import sys
import threading

from ...hub.store import resolve
from ...jobs.cluster import LOCAL, connected
from ...runtime.backends.table import check_backend
from ..errors import CannotServe
from ..logs import start_logging
from ..serve import STOP_SIGNALS, listen, log_ready
from ..settings import Settings
from .fleet import Fleet, check_cluster_exposure


def serve_on_ray(settings: Settings, address: str, fleet: Fleet) -> None:
    """Serve until SIGTERM or Ctrl-C, let the replicas finish what they accepted, and exit with status 0."""
    if settings.workers:
        raise CannotServe("--workers is for one machine without Ray; use --min-replicas")
    if fleet.max_replicas and fleet.max_replicas < fleet.min_replicas:
        raise CannotServe(f"expected --max-replicas of at least {fleet.min_replicas}, got {fleet.max_replicas}")
    start_logging(settings)
    host, port = settings.host, settings.port
    if address == LOCAL:
        with listen(settings) as trial:
            host, port = trial.getsockname()[:2]
        check_backend(settings.backend)
    else:
        check_cluster_exposure(settings)
    for model in settings.models or [None]:
        resolve(model)  # a mistake gets its one line here, and a preset is built before the replicas wait for it
    for stop in STOP_SIGNALS:
        signal.signal(stop, lambda *_: sys.exit(0))
    with connected(address):
        from ray import serve

        from .deployment import NAME, application

        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        serve.start(http_options={"host": host, "port": port}, logging_config={"enable_access_log": False})
        try:
            try:
                serve.run(application(settings, fleet), name=NAME)
            except RuntimeError as error:
                raise CannotServe(f"the replicas did not start: {str(error).strip().splitlines()[-1]}") from None
            log_ready(host, port)
            threading.Event().wait()
        finally:
            serve.delete(NAME)
