"""A model's class names, from a file as people keep them."""

import csv
import json
import os
import re
from pathlib import Path
from typing import Any

from timm.data.imagenet_info import infer_imagenet_subset

from ...common.errors import DCFormerError
from .label_tables import from_lines, from_table, in_order
from .pretrained import imagenet_labels

IMAGENET = "imagenet"
MAX_BYTES = 16 << 20
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


class BadLabels(DCFormerError):
    code = "bad_labels"


def read_labels(source: str | Path, classes: int) -> list[str]:
    """One name a line, with or without its index; a table; a JSON list or map; the class folders; or "imagenet"."""
    if os.fspath(source) == IMAGENET:
        if subset := infer_imagenet_subset({"num_classes": classes}):
            return imagenet_labels(subset)
        raise BadLabels(f"no set of ImageNet has {classes} classes; give --labels FILE, with one name a line")
    if (path := Path(source).expanduser()).is_dir():
        return _counted(_from_folders(path), classes, path)
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES).decode("utf-8-sig")
        if path.suffix.lower() == ".json":
            labels = _from_json(json.loads(text))
        else:
            labels = (from_table if path.suffix.lower() in (".csv", ".tsv") else from_lines)(text, classes)
        return _counted(_names(labels), classes, path)
    except OSError as error:
        raise BadLabels(f"cannot read the labels in {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadLabels(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError, csv.Error) as error:
        raise BadLabels(f"cannot read the labels in {path}: {error}") from error


def saved_labels(found: Any, classes: int, origin: str) -> list[str]:
    """Those that a checkpoint holds."""
    try:
        return _counted(_names(_from_json(json.loads(json.dumps(found)))), classes, origin)
    except (TypeError, ValueError) as error:
        raise BadLabels(f"cannot read the labels in {origin}: {error}; give --labels FILE") from error


def _names(labels: list[Any]) -> list[str]:
    for label in labels:
        if not isinstance(label, str) or not label.strip() or _CONTROL.search(label):
            raise ValueError(
                f"expected each name to be text, not empty and with no control character, got {label!r:.60}"
            )
    return labels


def _counted(labels: list[str], classes: int, path: Path | str) -> list[str]:
    if (classes, len(labels)) == (1, 2):  # one logit scores class 1 against class 0
        return labels[1:]
    if len(labels) != classes:
        starts = f", starting with {labels[0]!r}" if labels else ""
        raise BadLabels(f"expected {classes} labels in {path}, one for each class, got {len(labels)}{starts}")
    return labels


def _from_json(found: Any) -> list[Any]:
    """A list, a map either way between indices and names, or the `config.json` of timm or of transformers."""
    if isinstance(found, list):
        return found
    if isinstance(found, dict):
        for key in "label_names", "id2label", "class_to_idx":
            if isinstance(found.get(key), list | dict):
                return _from_json(found[key])
        if all(type(index) is int for index in found.values()):
            return in_order(list(found.values()), list(found))
        if all(key.isdecimal() for key in found):
            if len(found) >= 10 and min(map(int, found)) == 1:  # as in Oxford Flowers' cat_to_name.json
                raise ValueError(
                    "its keys start at 1, so they may name folders, which torchvision sorts as 1, 10, 2; "
                    "list the names in the order of the model's outputs"
                )
            return in_order(list(map(int, found)), list(found.values()))
    raise ValueError("expected a list of names, or a map between indices and names")


def _from_folders(folder: Path) -> list[str]:
    def as_timm_sorts(name: str) -> list[int | str]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]

    names = sorted(path.name for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    if names != sorted(names, key=as_timm_sorts):
        raise BadLabels(f"timm and torchvision put the folders in {folder} in different orders; list them in a file")
    return names
