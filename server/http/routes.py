"""The routes of each task, and those about the service. Their docstrings are shown at /docs."""

import contextlib
from typing import Any

from fastapi import APIRouter
from prometheus_client import generate_latest
from starlette.responses import PlainTextResponse, Response

from ...common.errors import DCFormerError
from ...runtime.tasks.task import Task
from ..core.metrics import Totals
from .route import OPEN, HttpRequest, ServiceRoute, failure, only, reply
from .schemas import BatchReply, Health, ModelList
from .uploads import read_upload, upload_operation

router = APIRouter(route_class=ServiceRoute)


def add_task_routes(router: APIRouter, task: Task[Any, Any]) -> None:
    result: Any = task.result

    @router.post(
        f"/{task.name}",
        name=task.name,
        description=f"{task.summary} in one image, sent as the raw body, as the form field `file`, or in JSON.",
        response_model=result,
        openapi_extra=upload_operation(task.options),
    )
    async def one(http: HttpRequest) -> Response:
        _, options, images = await read_upload(http, task.options, task.name)
        return reply(only(await http.request.run(task.run, images, options)))

    @router.post(
        f"/{task.name}/batch",
        name=f"{task.name}_batch",
        description=f"{task.summary} in many images. One that fails gets its error, and the rest are answered.",
        response_model=BatchReply[result],
        openapi_extra=upload_operation(task.options, many=True),
    )
    async def batch(http: HttpRequest) -> Response:
        _, options, images = await read_upload(http, task.options, task.name, many=True)
        outcomes = await http.request.run(task.run, images, options)
        return reply(BatchReply(results=[failure(one) if isinstance(one, BaseException) else one for one in outcomes]))


@router.get("/models")
async def models(http: HttpRequest) -> ModelList:
    """What is loaded, and on which backend and precision. The first for a task is its default."""
    registry = http.service.registry
    registry.check_started()
    standby = registry.standby
    return ModelList(models=[model.info for model in registry.models], standby=list(standby), standby_tasks=standby)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(http: HttpRequest) -> Response:
    """The whole service's metrics, for Prometheus."""
    registry, ready = http.service.registry, False
    with contextlib.suppress(DCFormerError):
        registry.check_ready()
        ready = True
    infos = [model.info for model in registry.models]
    expected = [("errors", "not_found"), ("errors", "method_not_allowed")] + [
        ("requests", f"/{info.task}{suffix}", info.name, status)
        for info in infos
        for suffix in ("", "/batch")
        for status in ("200", "500", "503", "504")
    ]
    text = generate_latest(Totals(http.service.shared, infos, ready, expected))
    return Response(text, media_type="text/plain; version=0.0.4")


@router.head("/healthz", openapi_extra=OPEN, include_in_schema=False)
@router.get("/healthz", openapi_extra=OPEN)
async def healthz(http: HttpRequest) -> Health:
    """Fails once a device has broken, and the service needs a restart."""
    http.service.registry.check_alive()
    return Health()


@router.head("/readyz", openapi_extra=OPEN, include_in_schema=False)
@router.get("/readyz", openapi_extra=OPEN)
async def readyz(http: HttpRequest) -> Health:
    """Succeeds while the loaded models can answer."""
    http.service.registry.check_ready()
    return Health()
