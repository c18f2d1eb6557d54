"""The contenders of a race on a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...common.errors import BackendUnavailable
from ...hub.store import resolve
from ...runtime.backends.cuda.devices import find_gpus
from ...runtime.backends.cuda.tensorrt.libraries import TENSORRT
from ...runtime.backends.cuda.triton.backend import OLDEST
from ...runtime.bundle.folder import Bundle
from ..gpu.nvjpeg import working_methods
from ..gpu.rgb import GpuRgbModel
from ..gpu.usual import ReferenceSwin, UsualSwin
from .contenders import Contender, ours
from .report import Role

IMAGENET_CLASSES = 1000


def raced_backends() -> list[str]:
    """Our kernels and TensorRT, where they run; and ONNX Runtime where neither does."""
    gpus = find_gpus()
    backends = ["torch"] * all(gpu.capability >= OLDEST for gpu in gpus)
    try:
        TENSORRT.for_gpus(gpus)
    except BackendUnavailable:
        return backends or ["onnxruntime-cuda"]
    return [*backends, TENSORRT.name]


def is_swin(bundle: Bundle) -> bool:
    return bundle.manifest.network is not None and bundle.manifest.network.architecture == "swin"


def gpu_contenders(models: Sequence[str], backends: Sequence[str] = (), weights: Path | None = None) -> list[Contender]:
    """Each backend of ours also runs RGB Swin, once for each of nvJPEG's methods. `weights` are timm's Swin-T's."""
    bundles, methods = [resolve(model) for model in models], working_methods()
    usual, *others = backends or raced_backends()
    swin = bundles[0] if is_swin(bundles[0]) else resolve()

    def rgb(name: str, role: Role, backend: str) -> list[Contender]:
        drafts = role is Role.SAME_BACKEND
        return [
            Contender(
                name,
                role,
                partial(GpuRgbModel, swin, backend, method, drafts),
                ("dcformer.bench.gpu.service", str(swin.folder), backend, method, *["--cascade"] * drafts),
            )
            for method in methods
        ]

    service = ("dcformer.bench.gpu.usual", *([f"--weights={weights}"] if weights else ()))
    rows = [
        Contender("RGB Swin, float32", Role.REFERENCE, partial(ReferenceSwin, weights)),
        Contender("usual RGB Swin", Role.RIVAL, partial(UsualSwin, weights), service),
        *(row for backend in (usual, *others) for row in rgb(f"RGB Swin on {backend}", Role.RIVAL, backend)),
        *(
            rgb(f"RGB Swin on {usual}, with our draft", Role.SAME_BACKEND, usual)
            if len(swin.manifest.passes) > 1
            else ()
        ),
        *(ours(model, usual if is_swin(bundle) else "gpu") for model, bundle in zip(models, bundles, strict=True)),
        *(ours(models[0], backend, f"{bundles[0].name} on {backend}") for backend in others),
    ]
    comparable = all(len(bundle.manifest.labels) == IMAGENET_CLASSES for bundle in bundles)
    return [replace(row, comparable=comparable) for row in rows]
