"""The images and options of a request, from its query string and from a raw body, a form or JSON."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from ...common.errors import BadOption
from ...frontend.limits import MAX_BYTES
from ...runtime.model import Model
from ...runtime.tasks.task import TaskOptions
from ..errors import BadQuery, BadUpload, TooManyFiles
from . import json_body
from .body import RequestBody
from .forms import Form, form_boundary
from .route import HttpRequest

MAX_BATCH_FILES = 128
MAX_BATCH_BYTES = 128 << 20
FORM_ALLOWANCE = 64 << 10  # for the boundaries and headers around files that are just within the limit
MODEL = "A name from /models; by default the first for this task"
_IMAGE_KEY = re.compile(rb'"(images?|inputs)"')

Fields = Iterable[tuple[str, Any]]


class Upload[O: TaskOptions](NamedTuple):
    model: Model
    options: O
    images: Sequence[bytes | memoryview]


async def read_upload[O: TaskOptions](
    http: HttpRequest, kind: type[O], task: str, many: bool = False, any_model: bool = False
) -> Upload[O]:
    """With `any_model`, the task only chooses the default model."""
    request, query = http.request, http.scope["query_string"]

    def use(name: str) -> Model:
        return request.use(name, None if name and any_model else task)

    name, options = _from_query(kind, query)
    if name or not (form_boundary(http.raw_headers.get(b"content-type", b"")) or _declares_json(http)):
        model = use(name)  # what can be refused before the upload is
    else:
        model = None
        request.await_model(task)
    images, fields = await read_images(http, many)
    if fields:
        name, options = parse_options(kind, query, fields)
    if not model or name not in ("", model.name):
        model = use(name)
    request.uploaded()
    return Upload(model, options, images)


async def read_images(
    http: HttpRequest, many: bool, keys: Sequence[str] = ("image", "images")
) -> tuple[Sequence[bytes | memoryview], Fields]:
    """The files, and the other fields of a form or of JSON, where the files are under one of `keys`."""
    boundary, declares_json = form_boundary(http.raw_headers.get(b"content-type", b"")), _declares_json(http)
    limit = json_body.MAX_JSON if declares_json else MAX_BATCH_BYTES if many else MAX_BYTES
    advice = "split the batch" if many else "save the image smaller"
    async with RequestBody(http, limit + FORM_ALLOWANCE * bool(boundary), advice) as body:
        if boundary:
            return await Form(boundary, functools.partial(check_count, http, many)).read(body.chunks())
        content = await body.whole()
    if json_body.is_object(content) and (declares_json or _IMAGE_KEY.search(content)):
        return await json_body.decoded(http, len(content), lambda: _from_json(http, content, many, keys))
    if many:
        raise BadUpload("a batch is a multipart form or JSON; send each image in a field named 'file'")
    return [content], ()


def check_count(http: HttpRequest, many: bool, count: int) -> None:
    if count > 1 and not many:
        batch = f"{http.scope['route'].path}/batch"
        has_batch = any(getattr(route, "path", "") == batch for route in http.app.routes)
        raise TooManyFiles(f"this route takes one file; send {f'several to {batch}' if has_batch else 'each alone'}")
    if count > MAX_BATCH_FILES:
        raise TooManyFiles(f"a batch takes up to {MAX_BATCH_FILES} files; split it")


def parse_options[O: TaskOptions](kind: type[O], query: bytes, fields: Fields) -> tuple[str, O]:
    """The model's name, and the options. An empty value stands for the default, as a browser's form sends it."""
    known, given = ["model", *kind.model_fields], {}
    for name, value in (*parse_qsl(query.decode("latin-1"), keep_blank_values=True), *fields):
        if name not in known:
            raise BadQuery(f"unknown option {name[:40]!r}; this route takes {', '.join(known)}")
        if value not in ("", None) and (first := _text(given.setdefault(name, value))) != _text(value):
            raise BadQuery(f"{name}: expected one value, got {first[:40]!r} and {_text(value)[:40]!r}")
    try:
        return _text(given.pop("model", "")), kind.of(**given)
    except BadOption as error:
        raise BadQuery(str(error)) from None


def upload_operation(kind: type[TaskOptions], many: bool = False) -> dict[str, Any]:
    """OpenAPI for a route that calls `read_upload`."""

    def one_or_many(schema: dict[str, Any]) -> dict[str, Any]:
        return {"type": "array", "items": schema} if many else schema

    def holding(key: str, schema: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
        return {"schema": {"type": "object", "properties": {key: one_or_many(schema), **others}, "required": [key]}}

    model = {"type": "string", "default": "", "description": MODEL}
    options = {"model": model, **kind.model_json_schema()["properties"]}
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    text = {"type": "string", "description": "The file in base64, or a data URL"}
    content = {
        "multipart/form-data": holding("file", file, {}),
        "application/json": holding("images" if many else "image", text, options),
    }
    if not many:
        content["application/octet-stream"] = {"schema": file}
    return {
        "parameters": [
            {"name": name, "in": "query", "description": schema.get("description", ""), "schema": schema}
            for name, schema in options.items()
        ],
        "requestBody": {"required": True, "content": content},
    }


@functools.lru_cache(64)
def _from_query[O: TaskOptions](kind: type[O], query: bytes) -> tuple[str, O]:
    return parse_options(kind, query, ())


def _declares_json(http: HttpRequest) -> bool:
    return http.raw_headers.get(b"content-type", b"")[:16].lower() == b"application/json"


def _from_json(http: HttpRequest, body: memoryview, many: bool, keys: Sequence[str]) -> tuple[list[bytes], Fields]:
    fields = json_body.parse_object(body)
    given = next((fields.pop(key) for key in keys if key in fields), [])
    texts = given if isinstance(given, list) else [given]
    if not texts:
        raise BadUpload(f"the JSON has no {keys[many]!r}; send the file in base64 under that name")
    check_count(http, many, len(texts))
    try:
        return [json_body.image_from(text) for text in texts], fields.items()
    except ValueError:
        raise BadUpload("an image in JSON is base64 or a data URL, and no other URL is opened; encode it") from None


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
