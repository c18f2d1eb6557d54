"""Where COCO and the labelling tools put a data set's annotations and images."""

import mmap
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from ..errors import BadData

Role = Literal["train", "val", "test", "all"]  # "all": the file's name does not say
_WORDS: dict[Role, str] = {"train": "train(ing)?", "val": "val(id(ation)?)?|eval", "test": "test(ing)?"}
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_", ".")
_SAMPLE = 50  # images that are looked for, to tell which folder holds them


def annotation_files(data: Path) -> dict[Role, list[Path]]:
    """The JSON files that may be a split of `data`, which is a folder or one such file."""
    if data.is_file():
        return {"all": [data]}
    if not data.is_dir():
        raise BadData(f"expected a folder in COCO's format, but {data} does not exist")
    files = _json_files(data)
    found: dict[Role, list[Path]] = {}
    for path in [path for path in files if holds_annotations(path)] or files[:1]:  # reading that one says what is wrong
        found.setdefault(role_of(path.relative_to(data)), []).append(path)
    if not found:
        raise BadData(
            f"expected COCO annotations in {data}, such as annotations/instances_train2017.json or "
            "train/_annotations.coco.json, and found no JSON file"
        )
    return found


def is_coco(data: Path) -> bool:
    """As against a folder of classes, or of plain photos."""
    return data.suffix.lower() == ".json" if data.is_file() else any(map(holds_annotations, _json_files(data)))


def _json_files(data: Path) -> list[Path]:
    patterns = "*.json", "*/*.json", "*/annotations/*.json"
    files = sorted(path for pattern in patterns for path in data.glob(pattern, case_sensitive=False))
    return [path for path in files if not path.name.startswith(_OTHER_TASKS) and path.is_file()]


def find_annotations(data: Path, *roles: Role) -> Path | None:
    """The file of the first of `roles` that `data` has."""
    found = annotation_files(data)
    files = next((found[role] for role in roles if role in found), [])
    if len(files) > 1:
        raise BadData(f"expected one annotation file, got {', '.join(map(str, files[:5]))}; name one, or move the rest")
    return files[0] if files else None


def image_finder(file: Path, names: Sequence[str]) -> Callable[[str], Path]:
    """From a `file_name` to its path. Some tools write their own machine's folders there, so those may be dropped."""
    own, above = file.absolute().parent, file.absolute().parent.parent
    split, role = file.stem.removeprefix("instances_"), role_of(Path(file.name))
    homes = [home for root in (own, above) for home in (root, root / "images", root / "data")]
    splits = [home / split for home in homes]
    if role != "all":
        splits += [
            path
            for home in homes[:2] + homes[3:5]
            for path in sorted(home.glob("*/"))
            if role_of(Path(path.name)) == role
        ]
    folders = [path for folder in splits for path in (folder, folder / "images")] + homes

    def under(folder: Path, whole: bool) -> Callable[[str], Path]:
        def path(name: str) -> Path:
            written = PurePosixPath(name.replace("\\", "/"))
            return folder / (written if whole else written.name)

        return path

    sample = names[:: max(len(names) // _SAMPLE, 1)]
    finders = [under(folder, whole) for whole in (True, False) for folder in folders if folder.is_dir()]
    return max(finders, key=lambda path: sum(path(name).is_file() for name in sample))


def role_of(path: Path) -> Role:
    words = re.findall("[a-z]+", str(path).lower())
    roles: list[Role] = [role for role, pattern in _WORDS.items() if any(re.fullmatch(pattern, word) for word in words)]
    return roles[0] if roles else "all"


def holds_annotations(path: Path) -> bool:
    """Without parsing it: COCO's own file is 450 MB, and some tools leave a JSON file beside every image."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return any(text.rfind('"categories"'.encode(encoding)) >= 0 for encoding in ("utf-8", "utf-16-le"))
