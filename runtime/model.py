"""The one line that every task and interface goes through: probe, read, resample, infer, decode."""

import hashlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypedDict, Unpack, cast, overload

import numpy as np
from PIL import Image

from ..common.errors import BackendFailed, BadBundle, ImageError
from ..common.host import release_memory
from ..frontend import image as coefficients
from ..frontend.geometry import seen_region
from ..frontend.inputs import is_one_image, taken
from ..frontend.sources import Source, encoded
from ..frontend.spec import InputSpec
from .backend import Arrays, Device
from .bundle.folder import Bundle
from .bundle.manifest import Manifest
from .bundle.parity import KNOWN_ANSWERS
from .results import Answer, Classification, Detections, Embedding, ModelInfo, RegionAnswer
from .scheduling.workers import Workers
from .tasks.classify import CLASSIFY
from .tasks.detect import DETECT
from .tasks.embed import EMBED
from .tasks.region import Fit
from .tasks.table import TASKS, check_task
from .tasks.task import ReadImage, Stopwatch, Task, TaskOptions

MAX_AHEAD_BYTES = 256 << 20  # of files that have been taken from an iterator, and wait for their turn


class Region(TypedDict, total=False):
    box: Sequence[float] | None  # only this part of the upright image: left, top, right and bottom in pixels
    fit: Fit  # "whole" for all of the image or box, in place of the model's centre crop


class Model:
    """A loaded model. Any number of threads may call it at once.

    `classify`, `detect` and `embed` take a `Source`, or a list of them. One image raises its `ImageError`. In a list,
    the error takes that image's place and the rest are answered. Their `_each` forms are lazy, so that memory stays
    flat however many images there are, and their `start_` forms return as soon as they have taken the image.
    """

    front_end: Any = coefficients  # the benchmark's RGB baselines are subclasses with another

    def __init__(self, bundle: Bundle, device: Device, workers: Workers | None = None) -> None:
        manifest = bundle.manifest
        if manifest.task not in TASKS:
            raise BadBundle(f"{bundle.name} has the task {manifest.task!r:.40}, which is unknown; upgrade dcformer")
        *_, last = manifest.served_graphs.values()
        self.bundle = bundle
        self.device = device
        self.task = TASKS[manifest.task]
        self.name = bundle.name
        self.labels = manifest.labels
        self.spec = manifest.spec
        self.info = ModelInfo(
            name=self.name,
            revision=_revision(manifest),
            task=manifest.task,
            classes=len(self.labels),
            dimensions=0 if self.labels else manifest.output_size,
            masks=any(tensor.name == "masks" for tensor in last.outputs),
            weights=manifest.weights,
            **device.info.model_dump(),
        )
        self._closed = False
        self._owns_workers = workers is None
        self._workers = workers or Workers(depth=device.depth)
        self.task.warm_up(self.info)

    @overload
    def classify(self, images: Source, top_k: int = 5, **region: Unpack[Region]) -> Classification: ...  # pyright: ignore[reportOverlappingOverload]
    @overload
    def classify(
        self, images: Iterable[Source], top_k: int = 5, **region: Unpack[Region]
    ) -> list[Classification | ImageError]: ...
    def classify(
        self, images: Source | Iterable[Source], top_k: int = 5, **region: Unpack[Region]
    ) -> Classification | list[Classification | ImageError]:
        """The `top_k` likeliest classes."""
        return self._one_or_all(images, self.starter(CLASSIFY, top_k=top_k, **region))

    def classify_each(
        self, images: Iterable[Source], top_k: int = 5, **region: Unpack[Region]
    ) -> Iterator[Classification | ImageError]:
        return self.each(images, self.starter(CLASSIFY, top_k=top_k, **region))

    def start_classify(self, image: Source, top_k: int = 5, **region: Unpack[Region]) -> Future[Classification]:
        return self.starter(CLASSIFY, top_k=top_k, **region)(image)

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
        return self._one_or_all(images, self.starter(DETECT, threshold=threshold, masks=masks))

    def detect_each(
        self, images: Iterable[Source], threshold: float = 0.5, masks: bool = False
    ) -> Iterator[Detections | ImageError]:
        return self.each(images, self.starter(DETECT, threshold=threshold, masks=masks))

    def start_detect(self, image: Source, threshold: float = 0.5, masks: bool = False) -> Future[Detections]:
        return self.starter(DETECT, threshold=threshold, masks=masks)(image)

    @overload
    def embed(self, images: Source, **region: Unpack[Region]) -> Embedding: ...  # pyright: ignore[reportOverlappingOverload]
    @overload
    def embed(self, images: Iterable[Source], **region: Unpack[Region]) -> list[Embedding | ImageError]: ...
    def embed(
        self, images: Source | Iterable[Source], **region: Unpack[Region]
    ) -> Embedding | list[Embedding | ImageError]:
        """A vector of length 1. The dot product of two says how alike their images are."""
        return self._one_or_all(images, self.starter(EMBED, **region))

    def embed_each(self, images: Iterable[Source], **region: Unpack[Region]) -> Iterator[Embedding | ImageError]:
        return self.each(images, self.starter(EMBED, **region))

    def start_embed(self, image: Source, **region: Unpack[Region]) -> Future[Embedding]:
        return self.starter(EMBED, **region)(image)

    def starter[O: TaskOptions, A: Answer](self, task: Task[O, A], **options: Any) -> Callable[[Source], Future[A]]:
        """Check that this model does `task` with these options, and give the function that starts it on an image."""
        check_task(self.name, self.task.name, task.name)
        chosen = task.options.of(**options)
        chosen.check(self.info)
        return lambda image: self.start(task.run, image, chosen)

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

    def start[O: TaskOptions, A](self, run: Callable[[ReadImage, O], A], image: Source, options: O) -> Future[A]:
        """Read an image on a worker thread, and hand it to `run` there."""
        if self._closed:
            raise BackendFailed(f"{self.name} is closed; load it again")
        watch, spec_for = Stopwatch(), partial(options.spec_for, self.spec)

        def finish(header: coefficients.Header, spec: InputSpec, content: object) -> A:
            size = header.width, header.height
            return run(_ReadImage(self, self._workers, self.bundle.manifest, spec, *size, watch, content), options)

        def from_file() -> A:
            watch.lap("queue")
            data = encoded(cast(Any, source))
            header = self.front_end.probe(data)
            spec = spec_for(header.width, header.height)
            watch.lap("probe")
            with self._workers.reserve(coefficients.peak_memory(header, spec)) as shrink:
                watch.lap("queue")
                content = self.front_end.read(data, header, spec, self._workers.share())
                del data
                shrink(self.front_end.held_memory(content, spec))  # more wait for a GPU than are being read
                watch.lap("read")
                return finish(header, spec, content)

        try:
            source = taken(image)
            if not isinstance(source, Image.Image):
                return self._workers.submit(from_file, watch.stop)
            header, spec, pixels = coefficients.read_decoded(source, spec_for)  # copies the little that the crop needs
        except ImageError as error:
            return _failed(error)
        watch.lap("read")

        def from_pixels() -> A:
            watch.lap("queue")
            return finish(header, spec, pixels)

        return self._workers.submit(from_pixels, watch.stop)

    def _one_or_all[T](
        self, images: Source | Iterable[Source], start: Callable[[Source], Future[T]]
    ) -> T | list[T | ImageError]:
        if is_one_image(images):
            return start(cast(Source, images)).result()
        return list(self.each(cast(Iterable[Source], images), start))

    def each[T](self, images: Iterable[Source], start: Callable[[Source], Future[T]]) -> Iterator[T | ImageError]:
        """The outcome of `start` for each image, in order. A few images are under way at a time."""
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


@dataclass(slots=True)
class _ReadImage:
    model: Model
    workers: Workers
    manifest: Manifest
    spec: InputSpec
    width: int
    height: int
    watch: Stopwatch
    content: object  # coefficients or pixels, as the front end read them

    def resample(self, spec: InputSpec) -> np.ndarray:
        return self.model.front_end.resample(self.content, spec)

    def infer(self, graph: str, inputs: Arrays) -> Arrays:
        self.watch.lap("resample")
        outputs = self.model.device.submit(graph, inputs, self.workers.share())
        self.watch.lap("infer")
        return outputs

    def answer[A: Answer](self, kind: type[A], **fields: Any) -> A:
        self.watch.lap("decode")
        info, width, height = self.model.info, self.width, self.height
        if issubclass(kind, RegionAnswer):
            fields["region"] = seen_region(width, height, self.spec)
        return kind(
            model=info.name, revision=info.revision, width=width, height=height, timings=self.watch.timings, **fields
        )


def _revision(manifest: Manifest) -> str:
    """The known answers and their errors are left out, since replicas on other processors round them otherwise."""
    fields = manifest.model_dump_json(exclude={"parity": True, "checksums": {KNOWN_ANSWERS}}, exclude_defaults=True)
    return hashlib.sha256(fields.encode()).hexdigest()[:12]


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
