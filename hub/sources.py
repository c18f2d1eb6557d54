"""What a bundle in the cache is built from: a preset, or a model of transformers'."""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from ..common.errors import DCFormerError
from ..common.files import write_atomically
from ..models.presets import PRESETS, TUNING, AnyPreset
from ..models.weights.imported import converts_alone
from ..models.weights.repository import Repository
from ..runtime.bundle.manifest import FORMAT_VERSION

RECIPE = 3  # raise it when export starts to write something that cached bundles should have too
RECORD = ".source.json"  # beside an imported bundle
BundleForm = Literal["bare", "graphs"]


@dataclass(frozen=True)
class Source:
    name: str  # that its bundle takes
    identity: bytes  # any change to the model gives another
    repository: Repository | None = None  # None: the preset of that name

    @classmethod
    def of_preset(cls, preset: AnyPreset) -> Self:
        tuning = (TUNING / preset.tuning).read_bytes() if preset.tuning else b""
        return cls(preset.name, repr(preset).encode() + tuning)

    @classmethod
    def of_repository(cls, repository: Repository) -> Self:
        return cls(repository.name, repr((repository.origin, repository.checksums())).encode(), repository)

    @classmethod
    def of_folder(cls, folder: Path) -> Self | None:
        """What a bundle in that folder of the cache would be built from now."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, DCFormerError):
            record = json.loads(folder.with_name(RECORD).read_bytes())
            return cls.of_repository(Repository(Path(record["folder"]), record["origin"]))
        return cls.of_preset(PRESETS[folder.name]) if folder.name in PRESETS else None

    def record(self, folder: Path) -> None:
        """So that `of_folder` finds it, in any process."""
        if self.repository:
            fields = {"folder": str(self.repository.folder), "origin": self.repository.origin}
            write_atomically(folder.with_name(RECORD), json.dumps(fields).encode(), sole_writer=False)

    @property
    def first_form(self) -> BundleForm:
        return "graphs" if self.repository and not converts_alone(self.repository) else "bare"

    def cache_name(self, form: BundleForm) -> Path:
        recipe = repr((FORMAT_VERSION, RECIPE, form)).encode() + self.identity
        return Path("bundles", hashlib.sha256(recipe).hexdigest()[:12], self.name)
