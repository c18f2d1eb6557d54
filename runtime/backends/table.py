"""Every backend, and the choice among them."""

import contextlib
import importlib
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from ...common.child import BuildFailed
from ...common.errors import BackendUnavailable, BadBundle, BadOption
from ...common.extras import naming_the_extra
from ..backend import Backend
from ..bundle.folder import Bundle
from ..bundle.parity import on_known_answers
from .cuda.devices import find_gpus, has_gpu
from .cuda.tensorrt.libraries import LIBRARIES, TENSORRT, TENSORRT_RTX
from .cuda.tensorrt.store import SOURCES, needs_build
from .numba import isa

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    module: str
    factory: str
    kind: str  # "cpu" or "gpu"
    packages: tuple[str, ...]  # the distributions that can do the computing
    reads_onnx: bool = True

    def load(self) -> Callable[..., Backend]:
        return getattr(importlib.import_module(f".{self.module}", __package__), self.factory)


BACKENDS = {  # in the order that `auto` tries them; docs/gpu.md says why
    "tensorrt": Candidate("cuda.tensorrt.backend", "TensorRtBackend", "gpu", tuple(TENSORRT.builds.values())),
    "tensorrt-rtx": Candidate(
        "cuda.tensorrt.backend", "TensorRtRtxBackend", "gpu", tuple(TENSORRT_RTX.builds.values())
    ),
    "torch": Candidate("cuda.triton.backend", "TorchBackend", "gpu", ("triton",), reads_onnx=False),
    "onnxruntime-cuda": Candidate("cuda.onnxruntime", "OnnxRuntimeCudaBackend", "gpu", ("onnxruntime-gpu",)),
    "numba": Candidate("numba.backend", "NumbaBackend", "cpu", ("numba",), reads_onnx=False),
    "openvino": Candidate("openvino", "OpenVinoBackend", "cpu", ("openvino",)),
    "onnxruntime": Candidate("onnxruntime", "OnnxRuntimeBackend", "cpu", ("onnxruntime",)),
}
GROUPS = ("auto", "cpu", "gpu")


def open_backend(
    bundle: Bundle, name: str = "auto", precision: str | None = None, last: Collection[str] = ()
) -> Backend:
    """Load and warm up a backend. One asked for by name works or fails; a group gives its first that works.

    Those in `last` are tried only if no other works.
    """
    backend, refusals = try_backends(bundle, name, precision, last)
    reasons = by_reason(refusals)
    if backend is None:
        raise BackendUnavailable(f"the backend {name} cannot run {bundle.name} here ({'; '.join(reasons)})")
    gpu_left_idle = name == "auto" and BACKENDS[backend.info.backend].kind == "cpu" and has_gpu()
    for reason in reasons:
        log.log(logging.WARNING if gpu_left_idle else logging.INFO, "not using %s", reason)
    log.info("%s runs on %s %s", bundle.name, backend.info.backend, backend.info.how)
    return backend


def unbuilt_backends(bundle: Bundle, name: str, precision: str | None) -> tuple[str, ...]:
    """Those of a group that would first spend minutes on building engines."""
    precision, unbuilt = precision or "float16", []
    if name in ("auto", "gpu") and precision in SOURCES:
        for library in LIBRARIES.values():
            with contextlib.suppress(BackendUnavailable):
                library.for_gpus(gpus := find_gpus())
                if bundle.needs_export:
                    unbuilt.append(library.name)
                elif (exported := bundle.with_graphs()).has(SOURCES[precision]):
                    unbuilt += [library.name] * needs_build(exported, library, gpus, precision)
    return tuple(unbuilt)


def is_preferred(name: str, over: str) -> bool:
    return list(BACKENDS).index(name) < list(BACKENDS).index(over)


def check_backend(name: str) -> None:
    """Raise now what would otherwise be raised only after a preset had been built."""
    _check_settings(name)
    if name == "gpu" or (name in BACKENDS and BACKENDS[name].kind == "gpu"):
        try:
            find_gpus()
        except BackendUnavailable as error:
            raise BackendUnavailable(
                f"the backend {name} cannot run: {error}; on a CPU, use the backend cpu"
            ) from error


def _check_settings(name: str) -> None:
    if name not in (*GROUPS, *BACKENDS):
        raise BadOption(f"expected one of the backends {', '.join((*GROUPS, *BACKENDS))}, got {name!r}")
    isa.chosen()


def try_backends(
    bundle: Bundle, name: str, precision: str | None, last: Collection[str] = ()
) -> tuple[Backend | None, dict[str, str]]:
    """The first backend that works, and why each before it did not."""
    _check_settings(name)
    refusals = {}
    for key, candidate in sorted(BACKENDS.items(), key=lambda item: item[0] in last):
        if name in ("auto", key, candidate.kind):
            try:
                extra = "gpu" if candidate.kind == "gpu" else "export" if bundle.manifest.is_bare else ""
                with naming_the_extra("it", extra):
                    return _open(key, bundle, precision), refusals
            except BadBundle:
                raise
            except Exception as error:  # compilers, drivers and libraries each fail in a way of their own
                refusals[key] = str(error).strip().partition("\n")[0] or type(error).__name__
                if name in GROUPS and not isinstance(error, BackendUnavailable | ImportError):
                    log.warning("%s broke while it loaded: %s", key, refusals[key])
                if isinstance(error, BuildFailed):  # the next backend need not wait for the same failure
                    bundle = replace(bundle, lazy_graphs=None)
                log.debug("%s did not load", key, exc_info=True)
    return None, refusals


def by_reason(refusals: dict[str, str]) -> list[str]:
    return [
        f"{', '.join(key for key in refusals if refusals[key] == reason)}: {reason}"
        for reason in dict.fromkeys(refusals.values())
    ]


def _open(name: str, bundle: Bundle, precision: str | None) -> Backend:
    candidate = BACKENDS[name]
    if candidate.kind == "gpu":
        find_gpus()  # before the import, which takes seconds
    factory = candidate.load()
    if name in LIBRARIES:
        LIBRARIES[name].for_gpus(find_gpus())  # before the export, which takes a minute
    if candidate.reads_onnx:
        bundle = bundle.with_graphs()
    if bundle.manifest.trunks:
        from .two_stage import TwoStageBackend

        factory = partial(TwoStageBackend, factory=factory, on_gpu=candidate.kind == "gpu")
    backend: Backend = factory(bundle, precision)
    try:
        backend.warm_up()
        failed = _fails_gate(backend)
    except BaseException:
        backend.close()
        raise
    if failed:  # it may have another precision
        backend.close()
        manifest = bundle.manifest.model_copy(update={"gate": bundle.manifest.gate | {backend.gate_key: "failed"}})
        return _open(name, replace(bundle, manifest=manifest), precision)
    return backend


def _fails_gate(backend: Backend) -> bool:
    """Try what the machine that exported the bundle could not."""
    bundle = backend.bundle
    if not backend.gate_key or bundle.manifest.gate.get(backend.gate_key) != "unchecked":
        return False
    passes, figure = on_known_answers(backend)
    log.log(
        logging.INFO if passes else logging.WARNING,
        "%s was not checked at export; on the answers that %s holds %s, so it %s",
        *(backend.gate_key, bundle.name, figure, "passes" if passes else "is not used"),
    )
    return not passes
