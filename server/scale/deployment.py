"""The service as a Ray Serve deployment. Each replica is the whole ASGI application, guard and limits included."""

import contextlib
import importlib
import math
from dataclasses import fields, replace
from typing import Any

import ray
from pydantic import TypeAdapter
from ray import serve
from ray.serve.config import BackpressureConfig
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...jobs.cluster import portable
from ..core.loader import open_backends
from ..core.service import ServiceState
from ..errors import CannotServe
from ..http.app import create_app
from ..logs import start_logging
from ..settings import Settings
from .fleet import Fleet, check_cluster_exposure

NAME = "dcformer"
TARGET_A_CORE = 2  # requests at a replica; one runs while the next is on its way
MOST_A_CORE = 8  # more wait at the proxy, where a new replica can still take them
MAX_QUEUED = 512  # at the proxy, which measures no wait


@serve.ingress()
class Replica:
    def __init__(self, settings: Settings, fleet: Fleet) -> None:
        start_logging(settings)
        _keep_to_loopback()
        settings = replace(settings, backend=fleet.confine(settings.backend))
        self._service, self._stack = ServiceState(settings), contextlib.ExitStack()
        self._stack.enter_context(self._service.running(open_backends(settings)))

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return _without_request_id(create_app(self._service))

    def check_health(self) -> None:
        """Ray replaces a replica whose device has broken."""
        self._service.registry.check_alive()

    def __del__(self) -> None:
        self._stack.close()


def build(arguments: dict[str, Any]) -> serve.Application:
    """For `import_path` in Ray Serve's config file. Its `args` are the fields of `Settings` and of `Fleet`."""
    names = [field.name for kind in (Settings, Fleet) for field in fields(kind)]
    if unknown := arguments.keys() - names:
        raise CannotServe(f"expected arguments among {', '.join(names)}, got {unknown.pop()!r}")
    settings = TypeAdapter(Settings).validate_python(arguments)
    check_cluster_exposure(settings)
    return application(settings, TypeAdapter(Fleet).validate_python(arguments))


def application(settings: Settings, fleet: Fleet) -> serve.Application:
    cores = math.ceil(fleet.cpus)
    deployment = serve.deployment(
        Replica,
        name=NAME,
        ray_actor_options={"num_cpus": fleet.cpus, "num_gpus": fleet.gpus},
        autoscaling_config={
            "min_replicas": fleet.min_replicas,
            "max_replicas": fleet.max_replicas or max(fleet.min_replicas, fleet.fitting()),
            "target_ongoing_requests": TARGET_A_CORE * cores,
            "look_back_period_s": 12,  # just over the 10 s at which Ray collects its figures
            "upscale_delay_s": 0,  # a replica starts in seconds
        },
        max_ongoing_requests=MOST_A_CORE * cores,
        max_queued_requests=settings.max_requests or MAX_QUEUED,
        backpressure_config=BackpressureConfig(retry_after_s=1),
        graceful_shutdown_timeout_s=settings.stop_timeout,
        max_constructor_retry_count=3,
        logging_config={"enable_access_log": False},  # the application keeps its own
    )
    keys = settings.api_keys_file and settings.api_keys_file.absolute()
    return deployment.bind(replace(settings, models=tuple(map(portable, settings.models)), api_keys_file=keys), fleet)


def _without_request_id(app: ASGIApp) -> ASGIApp:
    """Ray's proxy adds the same one to the reply."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def forward(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [header for header in message["headers"] if header[0] != b"x-request-id"]
            await send(message)

        await app(scope, receive, forward)

    return call


def _keep_to_loopback() -> None:
    """Once a replica is made, Ray opens a gRPC port for it on every interface, even where the cluster has only one."""
    replica: Any = importlib.import_module("ray.serve._private.replica")
    if ray.util.get_node_ip_address() in ("127.0.0.1", "::1"):
        bind = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: bind(server, "localhost:0")
