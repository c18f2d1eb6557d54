"""What each route does. Their docstrings are shown at /docs."""

from prometheus_client import generate_latest
from starlette.requests import Request
from starlette.responses import Response

from ...common.errors import DCFormerError
from ...runtime.results import Answer
from ..core.metrics import Totals
from ..core.request import Call
from .replies import failure, reply
from .schemas import BatchReply, ClassifyQuery, DetectQuery, Failure, Health, ModelList


async def classify(request: Request) -> Response:
    """Classify one image, sent as the raw body or as the form field `file`."""
    return _one(await _classify(request, many=False))


async def classify_batch(request: Request) -> Response:
    """Classify every form field named `file`. An image that fails gets its error, and the rest are answered."""
    return _all(await _classify(request, many=True))


async def detect(request: Request) -> Response:
    """Find the objects in one image, sent as the raw body or as the form field `file`."""
    return _one(await _detect(request, many=False))


async def detect_batch(request: Request) -> Response:
    """Find the objects in every form field named `file`. An image that fails gets its error."""
    return _all(await _detect(request, many=True))


async def models(request: Request) -> ModelList:
    """What is loaded, and on which backend and precision. The first for a task is its default."""
    registry = Call.of(request).registry
    registry.check_started()
    standby = registry.standby
    return ModelList(models=[model.info for model in registry.models], standby=[standby] if standby else [])


async def metrics(request: Request) -> Response:
    """The whole service's metrics, for Prometheus."""
    registry = Call.of(request).registry
    try:
        registry.check_ready()
        ready = True
    except DCFormerError:
        ready = False
    text = generate_latest(Totals(registry.ledger, [model.info for model in registry.models], ready))
    return Response(text, media_type="text/plain; version=0.0.4")


async def healthz(request: Request) -> Health:
    """Fails once a device has broken, and the service needs a restart."""
    Call.of(request).registry.check_alive()
    return Health()


async def readyz(request: Request) -> Health:
    """Succeeds while the loaded models can answer."""
    Call.of(request).registry.check_ready()
    return Health()


async def _classify(request: Request, many: bool) -> list[Answer | BaseException]:
    call = Call.of(request)
    query, model, images = await call.read_images(ClassifyQuery, many)
    return [*await call.run(images, lambda image: model.start_classify(image, query.top_k))]


async def _detect(request: Request, many: bool) -> list[Answer | BaseException]:
    call = Call.of(request)
    query, model, images = await call.read_images(DetectQuery, many)
    return [*await call.run(images, lambda image: model.start_detect(image, query.threshold, query.masks))]


def _one(outcomes: list[Answer | BaseException]) -> Response:
    if isinstance(outcomes[0], BaseException):
        raise outcomes[0]
    return reply(outcomes[0])


def _all(outcomes: list[Answer | BaseException]) -> Response:
    results: list[Answer | Failure] = [failure(each) if isinstance(each, BaseException) else each for each in outcomes]
    return reply(BatchReply(results=results))
