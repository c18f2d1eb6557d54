"""The page's files, and the one route that exists for it. Its docstring is shown at /docs."""

from importlib.resources import files

from fastapi import APIRouter
from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from ....runtime.tasks.task import TaskOptions
from ....runtime.tasks.view import view_of
from ...core.request import Call
from ..replies import reply
from ..schemas import Query

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # so that the files of two versions never mix
}
PAGE_FILES = {
    "/" if file.name == "index.html" else f"/web/{file.name}": (file.read_bytes(), _TYPES[suffix])
    for file in (files("dcformer.server.http.web") / "static").iterdir()
    if (suffix := file.name.rpartition(".")[2]) in _TYPES
}

router = APIRouter()


async def page_file(request: Request) -> Response:
    content, kind = PAGE_FILES[request.scope["route"].path]
    return Response(content, 200, _HEADERS, kind)


for _path in PAGE_FILES:
    router.add_api_route(_path, page_file, methods=["GET", "HEAD"], include_in_schema=False)


class ViewQuery(Query):
    model: str = Field(default="", description="A name from /models; by default the first classifier")

    @property
    def task(self) -> str | None:
        return None if self.model else "classify"


async def view(request: Request) -> Response:
    """One image as a model sees it: the coefficients that it is fed, transformed back into a picture."""
    call = Call.of(request)
    _, model, images = await call.read_images(ViewQuery, many=False)
    (outcome,) = await call.run(images, lambda image: model.start(view_of, image, TaskOptions()))
    if isinstance(outcome, BaseException):
        raise outcome
    return reply(outcome)
