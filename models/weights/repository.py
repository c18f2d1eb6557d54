"""A model as `save_pretrained` leaves it, in a folder or on the Hugging Face hub. No code in it is ever run."""

import functools
import json
import logging
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import ml_dtypes
import numpy as np
import safetensors

from ...common.files import checksum
from .arrays import NamedArrays
from .errors import BadCheckpoint, in_short

log = logging.getLogger(__name__)
HUB = "hf:"
CONFIG, PROCESSORS = "config.json", ("processor_config.json", "preprocessor_config.json")
WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # each perhaps in shards, which an index lists
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
_FLOATS = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


@dataclass(frozen=True)
class Repository:
    folder: Path
    origin: str  # OWNER/NAME on the hub, or the folder's own name

    @classmethod
    def find(cls, source: str) -> Self | None:
        """`hf:OWNER/NAME[@REVISION]`, which is downloaded, or a folder of transformers'. None for anything else."""
        if source.startswith(HUB):
            return cls._download(source.removeprefix(HUB))
        folder = Path(source).expanduser().resolve()
        found = cls(folder, folder.name)
        return found if not (folder / "manifest.json").is_file() and "model_type" in found.config else None

    @classmethod
    def _download(cls, name: str) -> Self:
        if not (parts := _HUB_NAME.fullmatch(name)):
            raise BadCheckpoint(f"expected {HUB}OWNER/NAME or {HUB}OWNER/NAME@REVISION, got {HUB + name!r}")

        from .published import snapshot  # the hub's client is slow to import

        found = cls(snapshot(parts[1], parts[2], [CONFIG, *PROCESSORS], quiet=True), parts[1])
        if not found.config:
            raise BadCheckpoint(f"{name} has no {CONFIG}, so neither transformers nor timm saved it")
        if not found._find_weights():
            log.warning("downloading %s, for the task %s", found.origin, found.task)  # a model with none is refused
        for file in map(Path, WEIGHTS):
            if not found._find_weights():
                patterns = [file.name, f"{file.name}.index.json", f"{file.stem}-*-of-*{file.suffix}"]
                found = cls(snapshot(parts[1], found.folder.name, patterns, quiet=not sys.stderr.isatty()), parts[1])
        return found

    @property
    def name(self) -> str:
        return self.origin.rpartition("/")[2]

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return self._read(CONFIG)

    @property
    def is_timm(self) -> bool:
        """timm's hub and transformers' wrapper around timm both leave one of timm's checkpoints."""
        return self.config.get("model_type", "timm_wrapper") == "timm_wrapper"

    @property
    def processor(self) -> dict[str, Any]:
        """A processor of images and text holds that of images."""
        nested, own = map(self._read, PROCESSORS)
        if not isinstance(found := nested.get("image_processor", own), dict) or not found:
            raise BadCheckpoint(
                f"{self.origin} has no {PROCESSORS[1]}, which says how it is fed; "
                "save its image processor there too, with processor.save_pretrained(FOLDER)"
            )
        return found

    @property
    def class_name(self) -> str:
        """Of transformers' class that saved it."""
        match self.config.get("architectures"):
            case [str(name), *_]:
                return name
        raise BadCheckpoint(f"the {CONFIG} of {self.origin} names no architectures; save it with save_pretrained")

    @property
    def task(self) -> Literal["classify", "detect", "embed"]:
        """A model with no head gives embeddings."""
        if self.config.get("quantization_config"):
            raise BadCheckpoint(f"cannot reproduce the quantization_config of {self.origin}; give its float weights")
        if self.is_timm or "ForImageClassification" in self.class_name:
            return "classify"
        if self.class_name == "DetrForObjectDetection":
            return "detect"
        if self.class_name.endswith(("Model", "VisionModelWithProjection")):
            return "embed"
        raise BadCheckpoint(
            f"expected an image classifier, a DetrForObjectDetection or a backbone, "
            f"and {self.origin} is a {self.class_name!r:.80}"
        )

    @property
    def labels(self) -> list[str]:
        """transformers saves none for two classes that have no names."""
        names = self.config.get("id2label") or {str(n): f"LABEL_{n}" for n in range(self.config.get("num_labels", 2))}
        try:
            return [str(names[str(index)]) for index in range(len(names))]
        except (KeyError, TypeError) as error:
            raise BadCheckpoint(f"expected the id2label of {self.origin} to name each class from 0 on") from error

    @property
    def activation(self) -> Literal["softmax", "sigmoid"]:
        """As transformers' pipeline chooses it."""
        if (problem := self.config.get("problem_type")) == "regression":
            raise BadCheckpoint(f"expected a classifier, and the problem_type of {self.origin} is regression")
        return "sigmoid" if problem == "multi_label_classification" or len(self.labels) == 1 else "softmax"

    @property
    def weights(self) -> list[Path]:
        if not (files := self._find_weights()):
            raise BadCheckpoint(f"expected {' or '.join(WEIGHTS)}, or all of its shards, in {self.origin}")
        return files

    def checksums(self) -> dict[str, str]:
        """Of every file that decides its answers."""
        files = (*(self.folder / name for name in (CONFIG, *PROCESSORS)), *self.weights)
        try:
            return {file.name: checksum(file) for file in files if file.is_file()}
        except OSError as error:
            raise BadCheckpoint(f"cannot read {error.filename}: {error.strerror}") from error

    def arrays(self) -> NamedArrays:
        """Its parameters in float32. Only a `.bin` file needs torch."""
        arrays = {name: array for file in self.weights for name, array in _read_floats(file).items()}
        if name := next((name for name, array in arrays.items() if not np.isfinite(array).all()), None):
            raise BadCheckpoint(f"{name!r:.80} of {self.origin} holds NaN or infinity; train it again")
        return arrays

    def _find_weights(self) -> list[Path]:
        for name in WEIGHTS:
            listed = self._read(f"{name}.index.json").get("weight_map")
            shards = sorted({Path(str(file)).name for file in listed.values()}) if isinstance(listed, dict) else []
            for names in [name], shards:
                if names and all((self.folder / each).is_file() for each in names):
                    return [self.folder / each for each in names]
        return []

    def _read(self, name: str) -> dict[str, Any]:
        try:
            found = json.loads(path.read_bytes()) if (path := self.folder / name).is_file() else None
        except (OSError, ValueError, RecursionError) as error:
            raise BadCheckpoint(f"cannot read the {name} of {self.origin}: {in_short(error)}") from error
        return found if isinstance(found, dict) else {}


def _read_floats(file: Path) -> NamedArrays:
    if file.suffix != ".safetensors":
        from .saved import read_saved, tensors_in

        state = tensors_in(read_saved(file))
        return {name: each.detach().float().numpy() for name, each in state.items() if each.is_floating_point()}
    try:
        tensors = safetensors.deserialize(file.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise BadCheckpoint(f"cannot read {file}: {in_short(error)}") from error
    return {
        name: np.frombuffer(each["data"], _FLOATS[each["dtype"]]).reshape(each["shape"]).astype(np.float32, copy=False)
        for name, each in tensors
        if each["dtype"] in _FLOATS
    }
