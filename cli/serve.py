"""`dcformer serve`"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from ..common import defaults
from ..common.defaults import LogFormat
from .options import BackendOption, PrecisionOption, RayCpusOption, RayGpusOption


def _option(name: str, text: str, **rules: Any) -> Any:
    return typer.Option(f"--{name}", envvar=f"DCFORMER_{name.upper().replace('-', '_')}", help=text, **rules)


def _split(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.replace("\n", ",").split(","))))


def serve(
    model: Annotated[
        list[str] | None,
        typer.Option(  # Typer would split the variable at spaces, which a folder's name may hold
            metavar="NAME|DIR",
            help="A preset, a bundle, a transformers folder, or hf:OWNER/NAME; repeat it for more. "
            "[env var: DCFORMER_MODEL, with commas between]",
        ),
    ] = None,
    host: Annotated[str, _option("host", "Any address but loopback needs API keys or --no-auth.")] = defaults.HOST,
    port: Annotated[int, _option("port", "0 takes any free port.", min=0, max=65535)] = defaults.PORT,
    backend: BackendOption = "auto",
    precision: PrecisionOption = None,
    workers: Annotated[
        int | None, _option("workers", "HTTP processes. Default: 1 on a CPU; on a GPU, about one a core.", min=1)
    ] = None,
    api_keys: Annotated[
        str, _option("api-keys", "Keys, with commas between. Prefer the variable, which `ps` does not show.")
    ] = "",
    api_keys_file: Annotated[
        Path | None, _option("api-keys-file", "A file with a key on each line. Changes apply without a restart.")
    ] = None,
    no_auth: Annotated[bool, _option("no-auth", "Let other machines in without a key.")] = False,
    allow_host: Annotated[
        str, _option("allow-host", "Names, with commas between, by which a service without keys may be called.")
    ] = "",
    allow_origin: Annotated[
        str, _option("allow-origin", "Sites, with commas between, whose pages may call the service (CORS).")
    ] = "",
    publish: Annotated[
        str | None, _option("publish", "In a container: the host's address that the port is published on.")
    ] = None,
    max_requests: Annotated[
        int | None,
        _option("max-requests", "Images accepted at a time. Default: as many as can be answered in time.", min=1),
    ] = None,
    upload_timeout: Annotated[
        float, _option("upload-timeout", "Seconds for which an upload may stall.", min=0.1)
    ] = defaults.UPLOAD_TIMEOUT,
    request_timeout: Annotated[
        float, _option("request-timeout", "Seconds from a request's headers to its reply; then it gets a 504.", min=0.1)
    ] = defaults.REQUEST_TIMEOUT,
    stop_timeout: Annotated[
        int, _option("stop-timeout", "Seconds that accepted requests get to finish after SIGTERM.", min=1)
    ] = defaults.STOP_TIMEOUT,
    access_log: Annotated[bool, _option("access-log", "Log every request, not only the service's failures.")] = False,
    log_format: Annotated[
        LogFormat | None, _option("log-format", "Default: text on a terminal, and JSON lines elsewhere.")
    ] = None,
    ray: Annotated[
        str | None, _option("ray", "Serve as Ray Serve replicas: local, auto or HOST:PORT.", metavar="CLUSTER")
    ] = None,
    ray_cpus: RayCpusOption = 1,
    ray_gpus: RayGpusOption = 0,
    min_replicas: Annotated[int, _option("min-replicas", "With --ray: replicas when idle.", min=1)] = 1,
    max_replicas: Annotated[
        int | None, _option("max-replicas", "With --ray: replicas under load. Default: as many as fit.", min=1)
    ] = None,
) -> None:
    """Serve models over HTTP."""
    from ..server.scale.fleet import Fleet
    from ..server.scale.serve import serve_on_ray
    from ..server.serve import serve
    from ..server.settings import Settings

    settings = Settings(
        models=tuple(model or _split(os.environ.get("DCFORMER_MODEL", ""))),
        backend=backend,
        precision=precision,
        host=host,
        port=port,
        publish=publish,
        workers=workers,
        api_keys=_split(api_keys),
        api_keys_file=api_keys_file,
        no_auth=no_auth,
        allow_hosts=_split(allow_host),
        allow_origins=_split(allow_origin),
        max_requests=max_requests,
        upload_timeout=upload_timeout,
        request_timeout=request_timeout,
        stop_timeout=stop_timeout,
        access_log=access_log,
        log_format=log_format,
    )
    if ray:
        serve_on_ray(settings, ray, Fleet(ray_cpus, ray_gpus, min_replicas, max_replicas))
    else:
        serve(settings)
