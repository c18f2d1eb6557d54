"""The file that `dcformer train` writes and `dcformer export` reads."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from ...common.files import check_format, write_atomically
from ..architecture import Architecture
from ..build import build
from ..classifier import Classifier
from .errors import BadCheckpoint

FORMAT_VERSION = 2  # the newest; only a model under a sigmoid needs it
MODEL = "model.safetensors"
VALIDATION = "validation.json"
KEY = "dcformer"  # in the file's metadata


class _Header(BaseModel):
    preset: str
    task: Literal["classify", "detect"]
    description: dict[str, Any]
    labels: tuple[str, ...] = Field(min_length=1)
    provenance: str
    indices: tuple[int, ...]
    activation: Literal["softmax", "sigmoid"] = "softmax"


@dataclass(frozen=True)
class Trained:
    preset: str
    task: Literal["classify", "detect"]
    description: dict[str, Any]  # a classifier's is its `Architecture`
    labels: Sequence[str]
    state: dict[str, Tensor]
    provenance: str
    indices: Sequence[int] = ()  # a detector's category ids
    activation: Literal["softmax", "sigmoid"] = "softmax"

    @classmethod
    def of(cls, model: Classifier, preset: str, labels: Sequence[str], provenance: str) -> "Trained":
        return cls(preset, "classify", model.architecture.to_json(), labels, model.state_dict(), provenance)

    def classifier(self) -> Classifier:
        try:
            model = build(Architecture.from_json(self.description), len(self.labels))
            model.load_state_dict(self.state)
        except (ValidationError, RuntimeError) as error:
            raise BadCheckpoint(
                f"the weights do not fit their description: {' '.join(str(error).split())[:200]}"
            ) from error
        return model.eval()

    def save(self, path: Path) -> None:
        """The file appears whole or not at all."""
        version = 2 if self.activation == "sigmoid" else 1
        header = {"format_version": version} | {name: getattr(self, name) for name in _Header.model_fields}
        tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in self.state.items()}
        write_atomically(path, safetensors.torch.save(tensors, {KEY: json.dumps(header)}))

    @classmethod
    def load(cls, path: Path) -> "Trained":
        """`path` is the file, or its run's folder."""
        path = path / MODEL if path.is_dir() else path
        try:
            fields = json.loads(_metadata(path)[KEY])
            check_format(path, fields, FORMAT_VERSION, BadCheckpoint)
            return cls(state=safetensors.torch.load_file(path), **dict(_Header.model_validate(fields)))
        except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BadCheckpoint(f"{path} is not a model that `dcformer train` wrote, or is damaged: {cause}") from error


def _metadata(path: Path) -> dict[str, str]:
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata() or {}


def trained_task(path: Path) -> str | None:
    """The task of a file that `dcformer train` wrote, or of its run's folder. None for anything else."""
    try:
        header = _metadata(path / MODEL if path.is_dir() else path)[KEY]
    except (OSError, KeyError, safetensors.SafetensorError):
        return None
    try:
        return _Header.model_validate_json(header).task
    except ValidationError:
        return Trained.load(path).task  # which says what is wrong with it


def save_validation(run: Path, files: Iterable[Path]) -> None:
    """Note the images that the run did not train on, so that export can check lower precisions on them."""
    listed = {"format_version": 1, "files": [str(file.absolute()) for file in files]}
    (run / VALIDATION).write_text(json.dumps(listed))


def load_validation(run: Path) -> list[Path]:
    """Those that are still there. A run that has moved to another machine has none."""
    try:
        files = map(Path, json.loads((run / VALIDATION).read_bytes())["files"])
        return [file for file in files if file.is_file()]
    except (OSError, ValueError, KeyError, TypeError):
        return []
