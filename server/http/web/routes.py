"""The web page and the API's documentation: their files, and the routes that exist for them.

Every URL in them is relative, so that they work under a proxy's prefix.
"""

from importlib.resources import files
from importlib.resources.abc import Traversable

from fastapi import APIRouter
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import JSONResponse, Response

from ....runtime.tasks.region import RegionOptions
from ....runtime.tasks.task import TaskOptions
from ....runtime.tasks.view import View, view_of
from ...core.registry import FIRST_TASK
from ..route import OPEN, HttpRequest, ServiceRoute, only, reply
from ..uploads import read_upload, upload_operation
from .preview import Preview, PreviewOptions, preview_of

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # so that the files of two versions never mix
}

router = APIRouter(route_class=ServiceRoute)


def _serve_file(path: str, file: Traversable) -> None:
    content, kind = file.read_bytes(), _TYPES[file.name.rpartition(".")[2]]

    @router.api_route(path, methods=["GET", "HEAD"], openapi_extra=OPEN, include_in_schema=False)
    async def static_file() -> Response:
        return Response(content, 200, _HEADERS, kind)


for _file in (files(__name__) / "static").iterdir():
    if _file.name.rpartition(".")[2] in _TYPES:
        _serve_file("/" if _file.name == "index.html" else f"/web/{_file.name}", _file)
for _name in ("swagger-ui-bundle.js", "swagger-ui.css"):
    _serve_file(f"/docs/{_name}", files("fastapi_offline") / "static" / _name)


@router.get("/docs", openapi_extra=OPEN, include_in_schema=False)
async def docs(http: HttpRequest) -> Response:
    sent = http.scope.get("raw_path") or b""
    root = "../" * (len(sent) - len(sent.rstrip(b"/")))
    return get_swagger_ui_html(
        openapi_url=f"{root}openapi.json",
        title=http.app.title,
        swagger_js_url=f"{root}docs/swagger-ui-bundle.js",
        swagger_css_url=f"{root}docs/swagger-ui.css",
        swagger_favicon_url=f"{root}web/icon.svg",
        swagger_ui_parameters={"tryItOutEnabled": True},
    )


@router.get("/openapi.json", openapi_extra=OPEN, include_in_schema=False)
async def openapi(http: HttpRequest) -> Response:
    schema = http.app.openapi()
    components = schema["components"] | {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    return JSONResponse(schema | {"servers": [{"url": "."}], "security": [{"key": []}], "components": components})


@router.post("/view", response_model=View, openapi_extra=upload_operation(RegionOptions))
async def view(http: HttpRequest) -> Response:
    """One image as a model sees it: the coefficients that it is fed, transformed back into a picture."""
    model, region, images = await read_upload(http, RegionOptions, FIRST_TASK.name, any_model=True)
    options = region if issubclass(model.task.options, RegionOptions) else TaskOptions()
    return reply(only(await http.request.run(view_of, images, options)))


@router.post("/preview", response_model=Preview, openapi_extra=upload_operation(PreviewOptions))
async def preview(http: HttpRequest) -> Response:
    """The whole image, upright and at most 1,200 pixels a side, as a JPEG that any browser can show."""
    _, options, images = await read_upload(http, PreviewOptions, FIRST_TASK.name, any_model=True)
    return reply(only(await http.request.run(preview_of, images, options)))
