"""A bundle's folder, and the files in it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from ...common.errors import BackendUnavailable, BadBundle
from ...common.files import check_format, checksum
from .manifest import FORMAT_VERSION, Manifest

MANIFEST = "manifest.json"
NETWORK = "network.safetensors"
TRAINING_IMAGES = "training-images.json"  # a run writes it, export copies it, and `eval` reads it


def _damaged(folder: Path, cause: str) -> BadBundle:
    return BadBundle(
        f"the bundle {folder} is damaged: {cause}; remove it, then copy or export it again (a preset rebuilds itself)"
    )


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    path.touch()
    mode = path.stat().st_mode  # the library's own file is for its owner alone
    try:
        safetensors.numpy.save_file({name: np.ascontiguousarray(array) for name, array in tensors.items()}, path)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(mode)


def checksums_in(folder: Path, pattern: str = "*") -> dict[str, str]:
    return {path.name: checksum(path) for path in sorted(folder.glob(pattern))}


@dataclass(frozen=True)
class LazyGraphs:
    """How to get a bare bundle's model as a bundle that holds ONNX graphs."""

    find: Callable[[], "Bundle | None"]
    find_or_export: Callable[[], "Bundle"]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    lazy_graphs: LazyGraphs | None = field(default=None, compare=False)

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        folder = folder.absolute()
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
        except OSError as error:
            raise BadBundle(f"{folder} is not a bundle: cannot read its {MANIFEST} ({error.strerror})") from error
        except ValueError as error:
            raise _damaged(folder, f"{MANIFEST} is not JSON ({error})") from error
        check_format(folder / MANIFEST, fields, FORMAT_VERSION, BadBundle)
        try:
            return cls(folder, Manifest.model_validate(fields))
        except ValidationError as error:
            first = error.errors()[0]
            raise _damaged(folder, f"{'.'.join(map(str, (MANIFEST, *first['loc'])))}: {first['msg']}") from error

    def write_manifest(self) -> None:
        (self.folder / MANIFEST).write_text(self.manifest.model_dump_json(indent=1), encoding="utf-8")

    @property
    def needs_export(self) -> bool:
        """Whether `with_graphs` would first have to export them."""
        return self.manifest.is_bare and self.lazy_graphs is not None and not self.lazy_graphs.find()

    def with_graphs(self) -> "Bundle":
        """The same model as a bundle that holds ONNX graphs."""
        if not self.manifest.is_bare:
            return self
        if self.lazy_graphs is None:
            raise BackendUnavailable(f"{self.name} holds no ONNX graphs; `dcformer export` writes a bundle that does")
        return self.lazy_graphs.find_or_export()

    @property
    def name(self) -> str:
        return self.folder.name

    def damaged(self, cause: str) -> BadBundle:
        return _damaged(self.folder, cause)

    def file(self, name: str) -> Path:
        """The path of one of the bundle's files, once its checksum has been found right."""
        path = self.folder / name
        try:
            found = checksum(path)
        except OSError as error:
            raise self.damaged(f"cannot read {name} ({error.strerror})") from error
        if found != self.manifest.checksums.get(name):
            raise self.damaged(f"{name} does not match its checksum")
        return path

    def has(self, precision: str) -> bool:
        return all(precision in graph.files for graph in self.manifest.served_graphs.values())

    def onnx(self, graph: str, precision: str) -> Path:
        bundle = self.with_graphs()
        files = bundle.manifest.graphs[graph].files
        if precision not in files:
            raise BackendUnavailable(f"{self.name} holds {graph} in {', '.join(files)}, not in {precision}")
        return bundle.file(files[precision])
