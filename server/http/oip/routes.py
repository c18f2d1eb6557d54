"""The routes under `/v2`. Their docstrings are shown at /docs."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from .... import __version__
from ....common.errors import ImageError
from ....models.presets import UnknownModel
from ....runtime.model import Model
from ...errors import BadQuery
from ..body import RequestBody
from ..compression import WINDOW_BITS, deflate
from ..json_body import decoded
from ..route import OPEN, HttpRequest, ServiceRoute
from ..uploads import MAX_BATCH_BYTES
from .request import INPUT, json_length, parse
from .response import VERSION, serialize, task_options, wanted_outputs

LENGTH_HEADER = "Inference-Header-Content-Length"
_FEW_IMAGES = 8  # the outputs of more are encoded on a thread

router = APIRouter(route_class=ServiceRoute, tags=["Open Inference Protocol"])


def _about_a_model(method: str, suffix: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a route with a version in its path and without."""

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        router.add_api_route(f"/v2/models/{{name}}{suffix}", handler, methods=[method])
        path = f"/v2/models/{{name}}/versions/{{version}}{suffix}"
        router.add_api_route(path, handler, methods=[method], include_in_schema=False)
        return handler

    return register


@_about_a_model("POST", "/infer")
async def infer(http: HttpRequest, name: str) -> Response:
    """Run the images in the input `image`, sent as base64 in JSON or with the binary extension."""
    if unknown := next(iter(http.query_params), None):
        raise BadQuery(f"unknown option {unknown[:40]!r}; this route takes its options in the JSON's 'parameters'")
    model = _model(http, name)
    async with RequestBody(http, MAX_BATCH_BYTES, "split the batch") as body:
        content = await body.whole()
    http.request.uploaded()
    length = json_length(http.raw_headers.get(LENGTH_HEADER.lower().encode()), content)
    inference = await decoded(http, length, lambda: parse(content, length))
    wanted = wanted_outputs(model, inference)
    options, timeout = task_options(model, inference, wanted), inference.parameters.timeout / 1e6 or None
    answers = await http.request.run(model.task.tensors.run, inference.images, options, timeout)
    for number, answer in enumerate(answers):
        if isinstance(answer, BaseException):  # a tensor has no place for one image's error
            raise type(answer)(f"image {number}: {answer}") if isinstance(answer, ImageError) else answer

    def respond() -> Response:
        content, length = serialize(model, inference, wanted, answers)
        extra = {} if length is None else {LENGTH_HEADER: str(length)}
        # Libraries list every encoding that they know, unasked. A client that names just one wants it.
        if (accepted := http.raw_headers.get(b"accept-encoding", b"")) in WINDOW_BITS:
            content, extra["content-encoding"] = deflate(content, accepted), accepted.decode()
        return Response(content, 200, extra, "application/json" if length is None else "application/octet-stream")

    return await asyncio.to_thread(respond) if len(answers) > _FEW_IMAGES else respond()


@router.get("/v2/health/live", openapi_extra=OPEN)
async def server_live(http: HttpRequest) -> dict[str, bool]:
    """As /healthz."""
    http.service.registry.check_alive()
    return {"live": True}


@router.get("/v2/health/ready", openapi_extra=OPEN)
async def server_ready(http: HttpRequest) -> dict[str, bool]:
    """As /readyz."""
    http.service.registry.check_ready()
    return {"ready": True}


@router.get("/v2")
async def server_metadata() -> dict[str, Any]:
    return {"name": "dcformer", "version": __version__, "extensions": ["binary_tensor_data", "classification"]}


@router.post("/v2/repository/index")
async def repository_index(http: HttpRequest) -> list[dict[str, str]]:
    """Triton's list of models."""
    registry = http.service.registry
    states = {model.name: "READY" for model in registry.models}
    states |= dict.fromkeys(registry.standby, "UNAVAILABLE")
    return [{"name": name, "version": VERSION, "state": state} for name, state in states.items()]


@router.get("/v2/models")
async def model_names(http: HttpRequest) -> dict[str, list[str]]:
    """KServe's list of models."""
    return {"models": [model.name for model in http.service.registry.models]}


@_about_a_model("GET", "/ready")
async def model_ready(http: HttpRequest, name: str) -> dict[str, Any]:
    return {"name": _model(http, name).name, "ready": True}


@_about_a_model("GET")
async def model_metadata(http: HttpRequest, name: str) -> dict[str, Any]:
    model = _model(http, name)
    declared = model.task.tensors.declare(model.info)
    return {
        "name": name,
        "versions": [VERSION],
        "platform": "dcformer",
        "inputs": [{"name": INPUT, "datatype": "BYTES", "shape": [-1]}],
        "outputs": [{"name": key, "datatype": kind, "shape": shape} for key, (kind, shape) in declared.items()],
    }


@_about_a_model("GET", "/config")
async def model_config(http: HttpRequest, name: str) -> dict[str, Any]:
    """The same in the words of Triton's model configuration, which some of its clients read first."""
    metadata = await model_metadata(http, name)

    def tensors(kind: str) -> list[dict[str, Any]]:
        return [
            {
                "name": one["name"],
                "data_type": f"TYPE_{one['datatype']}".replace("BYTES", "STRING"),
                "dims": one["shape"],
            }
            for one in metadata[kind]
        ]

    platform = metadata["platform"]
    return {
        "name": name,
        "platform": platform,
        "max_batch_size": 0,
        "input": tensors("inputs"),
        "output": tensors("outputs"),
    }


def _model(http: HttpRequest, name: str) -> Model:
    asked = http.path_params.get("version", VERSION)
    if asked != VERSION:
        raise UnknownModel(f"expected the version {VERSION}, which every model has, got {asked[:40]!r}")
    return http.request.use(name)
