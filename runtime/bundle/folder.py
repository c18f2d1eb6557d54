"""A bundle's folder, opened for reading."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ...common.errors import BackendUnavailable, BadBundle
from ...common.files import check_format, checksum
from .manifest import FORMAT_VERSION, Manifest

MANIFEST = "manifest.json"
TRAINING_IMAGES = "training-images.json"  # a run writes it, export copies it, and `eval` reads it


def _damaged(folder: Path, cause: str) -> BadBundle:
    return BadBundle(
        f"the bundle {folder} is damaged: {cause}; remove it, then copy or export it again (a preset rebuilds itself)"
    )


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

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
        files = self.manifest.graphs[graph].files
        if precision not in files:
            raise BackendUnavailable(f"{self.name} holds {graph} in {', '.join(files)}, not in {precision}")
        return self.file(files[precision])
