"""What `huggingface_hub.InferenceClient` sends to a URL, and what it expects back."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter
from pydantic_core import to_json
from starlette.responses import Response

from ...common.errors import WrongTask
from ...runtime.results import Answer, Classification, Detections
from ..errors import BadQuery
from .route import HttpRequest, ServiceRoute, only
from .uploads import parse_options, read_images

router = APIRouter(route_class=ServiceRoute, tags=["Hugging Face"])


def _labels(answer: Classification) -> list[dict[str, Any]]:
    return [{"label": one.label, "score": one.score} for one in answer.predictions]


def _boxes(answer: Detections) -> list[dict[str, Any]]:
    edges = "xmin", "ymin", "xmax", "ymax"
    return [
        {"label": one.label, "score": one.score, "box": dict(zip(edges, map(round, one.box), strict=True))}
        for one in answer.detections
    ]


_FORMATS: dict[type[Answer], Callable[[Any], list[dict[str, Any]]]] = {Classification: _labels, Detections: _boxes}


@router.post("/hf/{name}")
async def hugging_face(http: HttpRequest, name: str) -> Response:
    """For the client's `image_classification` and `object_detection`: a raw body, or `{inputs, parameters}`."""
    model = http.request.use(name)
    if model.task.result not in _FORMATS:
        raise WrongTask(f"{name} is {model.task.noun}, which this client cannot send images to; use /{model.task.name}")
    images, fields = await read_images(http, many=False, keys=["inputs"])
    http.request.uploaded()

    given = dict(fields)
    parameters = given.pop("parameters", None) or {}
    if not isinstance(parameters, dict):
        raise BadQuery("parameters: expected an object of options")
    own = model.bundle.manifest.activation
    if parameters.pop("function_to_apply", None) not in (None, own):
        raise BadQuery(f"function_to_apply: {name} gives its scores after a {own}; leave it out")
    named, options = parse_options(
        model.task.options, http.scope["query_string"], [*given.items(), *parameters.items()]
    )
    if named not in ("", name):
        raise BadQuery("model: the path names the model; leave it out")

    answer = only(await http.request.run(model.task.run, images, options))
    headers = {"x-model-revision": answer.revision}  # the body has no place for it
    return Response(to_json(_FORMATS[model.task.result](answer)), 200, headers, "application/json")
