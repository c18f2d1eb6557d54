"""The ASGI application: the guard, then the routes."""

import asyncio
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from ...common.errors import DCFormerError
from ...runtime.results import Classification, Detections
from ...runtime.tasks.view import View
from ..core.registry import Registry
from ..core.request import Call, Desk
from ..errors import Stopping
from ..settings import Settings
from . import routes
from .guard import Guard
from .oip import routes as oip
from .replies import error_reply
from .schemas import BatchReply, ClassifyQuery, DetectQuery, Failure, upload_operation
from .web import routes as web

OPEN_PATHS = frozenset(  # none runs or names a model
    {"/healthz", "/readyz", "/docs", "/openapi.json", *oip.HEALTH_PATHS, *web.PAGE_FILES}
)
UPLOADS = {  # these read their own input and write their own reply, so they can skip FastAPI's layers
    "/classify": (routes.classify, ClassifyQuery, Classification),
    "/classify/batch": (routes.classify_batch, ClassifyQuery, BatchReply[Classification]),
    "/detect": (routes.detect, DetectQuery, Detections),
    "/detect/batch": (routes.detect_batch, DetectQuery, BatchReply[Detections]),
    "/view": (web.view, web.ViewQuery, View),
}
EXPOSED_HEADERS = ("Retry-After", "Server-Timing", "X-Request-ID", "Inference-Header-Content-Length")


class App:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.settings, self.registry = settings, registry
        self._desk = Desk(settings, registry)
        self._guard = Guard(settings)
        self._api = _api()
        self._cors = CORSMiddleware(  # only for the origins that the guard invites
            self._serve,
            allow_origin_regex=".*",
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            expose_headers=EXPOSED_HEADERS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._api(scope, receive, send)
        elif self.settings.allow_origins and self._guard.invites(dict(scope["headers"]).get(b"origin")):
            await self._cors(scope, receive, send)
        else:
            await self._serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        # A redirect would name this server's own scheme and host, which behind a proxy are not the client's.
        if path.endswith("/") and path.removeprefix(scope.get("root_path", "")) != "/":
            scope["path"] = path = path.rstrip("/") or "/"
        request, headers = Request(scope, receive), dict(scope["headers"])
        upload, is_open = UPLOADS.get(path), path in OPEN_PATHS
        call = Call(self._desk, request, headers, path if upload or is_open else "other", send)
        try:
            if not is_open:
                self._guard.check(headers)
            respond = await upload[0](request) if upload and scope["method"] == "POST" else self._api
            await respond(scope, receive, call.send)
        except (Exception, asyncio.CancelledError) as error:  # the server cancels what outlasts its time to stop
            if not call.answered:  # FastAPI answers an unknown error, and then raises it again
                respond = await error_reply(request, error if isinstance(error, Exception) else Stopping())
                await respond(scope, receive, call.send)
        finally:
            call.close()


def _api() -> FastAPI:
    api = FastAPI(
        title="DCFormer",
        summary="Classifies JPEGs and finds objects in them, from their own DCT coefficients.",
        version=version("dcformer"),
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_parameters={"tryItOutEnabled": True},
        responses={"default": {"model": Failure, "description": "Any error"}},
        exception_handlers=dict.fromkeys((DCFormerError, HTTPException, Exception), error_reply),
    )
    keyed = [Depends(HTTPBearer(scheme_name="key", auto_error=False))]  # for /docs to ask for; the guard checks it
    for path, (route, query, result) in UPLOADS.items():
        operation = upload_operation(query, many=path.endswith("/batch"))
        api.post(path, response_model=result, dependencies=keyed, openapi_extra=operation)(route)
    api.get("/models", dependencies=keyed)(routes.models)
    api.get("/metrics", dependencies=keyed, response_class=PlainTextResponse)(routes.metrics)
    for path, check in (("/healthz", routes.healthz), ("/readyz", routes.readyz)):
        api.get(path)(check)
        api.head(path, include_in_schema=False)(check)
    api.include_router(oip.router, dependencies=keyed)
    api.include_router(web.router)
    return api
