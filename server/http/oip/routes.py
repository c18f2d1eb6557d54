"""The routes under `/v2`. Their docstrings are shown at /docs."""

import asyncio
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from ....common.errors import ImageError
from ....models.presets import UnknownModel
from ....runtime.model import Model
from ...core.request import Call
from ...errors import BadQuery
from . import outputs
from .compression import WINDOW_BITS, deflate, inflate
from .request import INPUT, json_length, parse
from .response import VERSION, serialize

HEALTH_PATHS = ("/v2/health/live", "/v2/health/ready")
LENGTH_HEADER = "inference-header-content-length"
_SMALL_JSON = 1 << 20  # more is decoded on a thread
_FEW_IMAGES = 8  # and the outputs of more are encoded on one

router = APIRouter(tags=["Open Inference Protocol"])


def _about_a_model(method: str, suffix: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a route with a version in its path and without."""

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        router.add_api_route(f"/v2/models/{{name}}{suffix}", handler, methods=[method])
        path = f"/v2/models/{{name}}/versions/{{version}}{suffix}"
        router.add_api_route(path, handler, methods=[method], include_in_schema=False)
        return handler

    return register


@_about_a_model("POST", "/infer")
async def infer(request: Request, name: str) -> Response:
    """Run the images in the input `image`, sent as base64 in JSON or with the binary extension."""
    call = Call.of(request)
    if unknown := next(iter(request.query_params), None):
        raise BadQuery(f"unknown option {unknown[:40]!r}; this route takes its options in the JSON's 'parameters'")
    model = _model(request, name)
    headers = dict(request.scope["headers"])
    encoding = headers.get(b"content-encoding", b"identity").lower()
    body = await inflate(await call.read_body(), encoding, call.hold)
    length = json_length(headers.get(LENGTH_HEADER.encode()), body)
    call.hold(2 * length)  # its strings, and what they decode to
    inference = await _run(length > _SMALL_JSON, lambda: parse(body, length))
    asked = outputs.wanted(model, inference)
    timeout = inference.parameters.timeout / 1e6 or None
    options, run = outputs.options(model, inference, asked), model.task.tensors.run
    answers = await call.run(inference.images, lambda image: model.start(run, image, options), timeout=timeout)
    for number, answer in enumerate(answers):
        if isinstance(answer, BaseException):  # a tensor has no place for one image's error
            raise type(answer)(f"image {number}: {answer}") if isinstance(answer, ImageError) else answer

    def respond() -> Response:
        content, length = serialize(model.name, inference, asked, outputs.tensors(model, asked, answers))
        extra = {} if length is None else {LENGTH_HEADER: str(length)}
        # Libraries list every encoding that they know, unasked. A client that names just one wants it.
        if (accepted := headers.get(b"accept-encoding", b"")) in WINDOW_BITS:
            content, extra["content-encoding"] = deflate(content, accepted), accepted.decode()
        return Response(content, 200, extra, "application/json" if length is None else "application/octet-stream")

    return await _run(len(answers) > _FEW_IMAGES, respond)


@router.get(HEALTH_PATHS[0])
async def server_live(request: Request) -> dict[str, bool]:
    """As /healthz."""
    Call.of(request).registry.check_alive()
    return {"live": True}


@router.get(HEALTH_PATHS[1])
async def server_ready(request: Request) -> dict[str, bool]:
    """As /readyz."""
    Call.of(request).registry.check_ready()
    return {"ready": True}


@router.get("/v2")
async def server_metadata() -> dict[str, Any]:
    return {"name": "dcformer", "version": version("dcformer"), "extensions": ["binary_tensor_data", "classification"]}


@router.post("/v2/repository/index")
async def repository_index(request: Request) -> list[dict[str, str]]:
    """Triton's list of models."""
    registry = Call.of(request).registry
    states = {model.name: "READY" for model in registry.models}
    if registry.standby:
        states[registry.standby] = "UNAVAILABLE"
    return [{"name": name, "version": VERSION, "state": state} for name, state in states.items()]


@router.get("/v2/models")
async def model_names(request: Request) -> dict[str, list[str]]:
    """KServe's list of models."""
    return {"models": [model.name for model in Call.of(request).registry.models]}


@_about_a_model("GET", "/ready")
async def model_ready(request: Request, name: str) -> dict[str, Any]:
    return {"name": _model(request, name).name, "ready": True}


@_about_a_model("GET")
async def model_metadata(request: Request, name: str) -> dict[str, Any]:
    model = _model(request, name)
    declared = model.task.tensors.declare(model.info)
    return {
        "name": name,
        "versions": [VERSION],
        "platform": "dcformer",
        "inputs": [{"name": INPUT, "datatype": "BYTES", "shape": [-1]}],
        "outputs": [{"name": key, "datatype": kind, "shape": shape} for key, (kind, shape) in declared.items()],
    }


@_about_a_model("GET", "/config")
async def model_config(request: Request, name: str) -> dict[str, Any]:
    """The same in the words of Triton's model configuration, which some of its clients read first."""
    metadata = await model_metadata(request, name)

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


def _model(request: Request, name: str) -> Model:
    asked = request.path_params.get("version", VERSION)
    if asked != VERSION:
        raise UnknownModel(f"expected the version {VERSION}, which every model has, got {asked[:40]!r}")
    return Call.of(request).use(name)


async def _run[T](on_thread: bool, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if on_thread else work()
