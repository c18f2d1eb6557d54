"""The one line that every task and interface goes through: probe, read, resample, infer, decode."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any, Self, cast, overload

from PIL import Image

from ..common.errors import BackendFailed, ImageError, WrongTask
from ..common.host import release_memory
from ..frontend import image as coefficients
from ..frontend.image import Header
from ..frontend.inputs import is_one_image, taken
from ..frontend.sources import Source, encoded
from ..frontend.spec import InputSpec
from .backend import Device
from .bundle.folder import Bundle
from .results import Classification, Detections, ModelInfo
from .scheduling.workers import Workers
from .tasks.view import View

MAX_AHEAD_BYTES = 256 << 20  # of files that have been taken from an iterator, and wait for their turn


class Stopwatch:
    """Milliseconds by stage. A job that is no longer wanted ends at its next lap."""

    def __init__(self) -> None:
        self.timings: dict[str, float] = {}
        self._last = time.perf_counter()
        self._stopped = False

    def stop(self) -> None:
        self._stopped = True

    def lap(self, stage: str) -> None:
        if self._stopped:
            raise CancelledError
        now = time.perf_counter()
        self.timings[stage] = self.timings.get(stage, 0) + (now - self._last) * 1000
        self._last = now


class Model:
    """A loaded model. Any number of threads may call it at once.

    `classify` and `detect` take a `Source`, or a list of them. One image raises its `ImageError`. In a list, the error
    takes that image's place and the rest are answered. Their `_each` forms are lazy, so that memory stays flat however
    many images there are, and their `start_` forms return as soon as they have taken the image.
    """

    front_end: Any = coefficients  # the benchmark's RGB twin brings its own

    def __init__(self, bundle: Bundle, device: Device, workers: Workers | None = None) -> None:
        manifest = bundle.manifest
        *_, last = manifest.served_graphs.values()
        self.bundle = bundle
        self.device = device
        self.name = bundle.name
        self.labels = manifest.labels
        self.spec = manifest.spec
        self.info = ModelInfo(
            name=self.name,
            task=manifest.task,
            classes=len(self.labels),
            masks=any(tensor.name == "masks" for tensor in last.outputs),
            weights=manifest.weights,
            **device.info.model_dump(),
        )
        self._closed = False
        self._owns_workers = workers is None
        self._workers = workers or Workers(depth=device.depth)

    @overload
    def classify(self, images: Source, top_k: int = 5) -> Classification: ...  # pyright: ignore[reportOverlappingOverload]
    @overload
    def classify(self, images: Iterable[Source], top_k: int = 5) -> list[Classification | ImageError]: ...
    def classify(
        self, images: Source | Iterable[Source], top_k: int = 5
    ) -> Classification | list[Classification | ImageError]:
        """The `top_k` likeliest classes."""
        return self._one_or_all(images, lambda image: self.start_classify(image, top_k))

    def classify_each(self, images: Iterable[Source], top_k: int = 5) -> Iterator[Classification | ImageError]:
        return self._each(images, lambda image: self.start_classify(image, top_k))

    def start_classify(self, image: Source, top_k: int = 5) -> Future[Classification]:
        raise WrongTask(f"{self.name} detects objects and does not classify; use detect, or another model")

    @overload
    def detect(self, images: Source, threshold: float = 0.5, masks: bool = False) -> Detections: ...  # pyright: ignore[reportOverlappingOverload]
    @overload
    def detect(
        self, images: Iterable[Source], threshold: float = 0.5, masks: bool = False
    ) -> list[Detections | ImageError]: ...
    def detect(
        self, images: Source | Iterable[Source], threshold: float = 0.5, masks: bool = False
    ) -> Detections | list[Detections | ImageError]:
        """The objects whose score reaches `threshold`."""
        return self._one_or_all(images, lambda image: self.start_detect(image, threshold, masks))

    def detect_each(
        self, images: Iterable[Source], threshold: float = 0.5, masks: bool = False
    ) -> Iterator[Detections | ImageError]:
        return self._each(images, lambda image: self.start_detect(image, threshold, masks))

    def start_detect(self, image: Source, threshold: float = 0.5, masks: bool = False) -> Future[Detections]:
        raise WrongTask(
            f"{self.name} classifies and does not detect objects; use classify, or a detector such as dct-detr-r50"
        )

    def start_view(self, image: Source) -> Future[View]:
        """The picture that the model's input holds. Where there are several passes, it is the last one's."""

        def answer(header: Header, spec: InputSpec, spectrum: object, watch: Stopwatch) -> View:
            return View.of(self.bundle, header, spec, self.front_end.resample(spectrum, spec))

        return self._start(image, answer)

    def abandon(self, future: Future) -> None:
        """Drop what a `start_` form began: at once if it is waiting, and otherwise at the end of its stage."""
        self._workers.abandon(future)

    def close(self) -> None:
        """Free the threads, the weights and the device, even while this object lives on."""
        self._closed = True
        if self._owns_workers:
            self._workers.close()
        self.device.close()
        release_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start[T](self, image: Source, answer: Callable[[Header, InputSpec, object, Stopwatch], T]) -> Future[T]:
        """Read an image on a worker, and have `answer` take it from its header, its own spec and its spectrum."""
        if self._closed:
            raise BackendFailed(f"{self.name} is closed; load it again")
        watch = Stopwatch()
        try:
            source = taken(image)
            if isinstance(source, Image.Image):
                return self._start_decoded(source, answer, watch)
        except ImageError as error:
            return _failed(error)

        def job() -> T:
            watch.lap("queue")
            data = encoded(source)
            header = self.front_end.probe(data)
            spec = self.spec.fitted(header.width, header.height)
            watch.lap("probe")
            with self._workers.reserve(coefficients.peak_memory(header, spec)) as shrink:
                watch.lap("queue")
                spectrum = self.front_end.read(data, header, spec, self._workers.share())
                del data
                shrink(self.front_end.held_memory(spectrum, spec))  # more wait for a GPU than are being read
                watch.lap("read")
                return answer(header, spec, spectrum, watch)

        return self._workers.submit(job, watch.stop)

    def _start_decoded[T](
        self, image: Image.Image, answer: Callable[[Header, InputSpec, object, Stopwatch], T], watch: Stopwatch
    ) -> Future[T]:
        """The caller's thread copies the little that the crop needs."""
        header, pixels = coefficients.read_decoded(image, self.spec)
        watch.lap("read")

        def job() -> T:
            watch.lap("queue")
            return answer(header, self.spec.fitted(header.width, header.height), pixels, watch)

        return self._workers.submit(job, watch.stop)

    def _one_or_all[T](
        self, images: Source | Iterable[Source], start: Callable[[Source], Future[T]]
    ) -> T | list[T | ImageError]:
        if is_one_image(images):
            return start(cast(Source, images)).result()
        return list(self._each(cast(Iterable[Source], images), start))

    def _each[T](self, images: Iterable[Source], start: Callable[[Source], Future[T]]) -> Iterator[T | ImageError]:
        if is_one_image(images):
            images = [cast(Source, images)]
        reused = not isinstance(images, Collection)  # an iterator may put its next image where the last one was
        ahead: deque[tuple[Future[T], int]] = deque()
        held = 0
        try:
            for image in images:
                try:
                    source = taken(image, reused)
                    ahead.append(
                        (start(source), len(source) if source is not image and isinstance(source, bytes) else 0)
                    )
                except ImageError as error:
                    ahead.append((_failed(error), 0))
                held += ahead[-1][1]
                while len(ahead) > 2 * self._workers.size + 8 or held > MAX_AHEAD_BYTES:
                    held -= ahead[0][1]
                    yield _outcome(ahead.popleft()[0])
            while ahead:
                yield _outcome(ahead.popleft()[0])
        finally:
            for future, _ in ahead:
                self.abandon(future)


def _failed(error: ImageError) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _outcome[T](future: Future[T]) -> T | ImageError:
    error = future.exception()
    if isinstance(error, ImageError):
        error.__cause__ = error.__context__ = None  # a traceback would keep the file's bytes alive
        return error.with_traceback(None)
    return future.result()
