"""The libraries that a plain install leaves out, and the one line that says how to get them."""

import contextlib
import importlib.util
from collections.abc import Iterator

from .errors import BackendUnavailable

_EXPORT = ("torch", "torchvision", "timm", "transformers", "onnxscript", "onnxruntime", "matplotlib")
_TRAIN = (*_EXPORT, "tensorboard")
MODULES = {  # that each extra brings; for a module in several, the first is named unless the caller knows better
    "onnxruntime": ("onnxruntime",),
    "draw": ("matplotlib",),
    "export": _EXPORT,
    "train": _TRAIN,
    "bench": (*_TRAIN, "nncf"),
    "gpu": (*_EXPORT, "triton", "cuda"),
    "heic": ("pillow_heif",),
    "tensorrt": ("tensorrt",),
    "tensorrt-rtx": ("tensorrt_rtx_libs", "tensorrt_rtx_bindings"),
    "ray": ("ray", "pyarrow"),
}


class MissingExtra(BackendUnavailable):
    code = "missing_extra"


def missing_extra(what: str, module: str, extra: str) -> MissingExtra:
    return MissingExtra(f"{what} needs {module}, which is not installed; run: pip install 'dcformer[{extra}]'")


def require(what: str, extra: str) -> None:
    """Refuse at once, with no import, if `what` would lack one of the extra's libraries."""
    for module in MODULES[extra]:
        if importlib.util.find_spec(module) is None:
            raise missing_extra(what, module, extra)


@contextlib.contextmanager
def naming_the_extra(what: str, usual: str = "") -> Iterator[None]:
    """Turn the failed import of an extra's library into advice. `usual` is the extra that `what` needs as a whole."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        extras = [extra for extra, modules in MODULES.items() if module in modules]
        if not extras:
            raise
        raise missing_extra(what, module, usual if usual in extras else extras[0]) from error
