"""The ASGI application."""

from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from ... import __version__
from ...runtime.tasks.table import TASKS
from ..core.service import ServiceState
from . import hugging_face, routes
from .guard import Guard
from .oip import routes as oip
from .route import ServiceRoute, no_route
from .schemas import Failure
from .web import routes as web

EXPOSED_HEADERS = ("Retry-After", "Server-Timing", "X-Request-ID", "X-Model-Revision", oip.LENGTH_HEADER)


def create_app(service: ServiceState, **options: Any) -> FastAPI:
    """`options` are FastAPI's, such as `dependencies`."""
    app = FastAPI(
        title="DCFormer",
        summary="Labels, boxes and masks from a JPEG's own DCT coefficients.",
        version=__version__,
        openapi_url=None,  # `web` serves it, and /docs
        redirect_slashes=False,
        responses={"default": {"model": Failure, "description": "Any error"}},
        exception_handlers={HTTPException: no_route},
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would record paths and queries
        **options,
    )
    app.state.service, app.state.guard = service, Guard(service.settings)
    app.router.route_class = ServiceRoute
    for task in TASKS.values():  # first, since routes are tried in order
        routes.add_task_routes(app.router, task)
    for module in (routes, oip, hugging_face, web):
        app.include_router(module.router)
    app.add_middleware(_WithoutFinalSlash)
    if service.settings.allow_origins:
        app.add_middleware(_Cors, guard=app.state.guard)
    return app


class _WithoutFinalSlash:
    """A redirect would name this server's own scheme and host, which behind a proxy are not the client's."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path.endswith("/") and path.removeprefix(scope.get("root_path", "")) != "/":
            scope["path"] = path.rstrip("/") or "/"
        await self._app(scope, receive, send)


class _Cors:
    """Starlette's, but only for the origins that the guard allows. The others get no CORS header at all."""

    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self._app, self._guard = app, guard
        self._cors = CORSMiddleware(
            app,
            allow_origin_regex=".*",
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            expose_headers=EXPOSED_HEADERS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed = self._guard.allows_origin(dict(scope.get("headers", ())).get(b"origin"))
        await (self._cors if allowed else self._app)(scope, receive, send)
