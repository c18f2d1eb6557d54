"""Lists the images of a folder, and finds each one's true class from the name of its subfolder."""

import importlib.util
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...common.text import loosely
from ...frontend.sources import images_under
from ..errors import BadBenchData


def images_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise BadBenchData(f"expected a folder of images, got {str(folder)!r}")
    files = sorted(images_under(folder))
    if not files:
        raise BadBenchData(f"{folder} holds no JPEG or other image")
    return files


def true_classes(folder: Path, files: Iterable[Path], labels: Sequence[str]) -> dict[Path, int]:
    """Each file's class, from the name of its subfolder: a label, an ImageNet synset or an index, in that order."""
    names = {}
    for file in files:
        names[file], *below = file.relative_to(folder).parts
        if not below:
            raise BadBenchData(f"{file} is in no class's folder; expected one subfolder for each class")
    if len(labels) == 1:
        return _yes_or_no(names, labels[0])
    exact, loose = defaultdict(list), defaultdict(list)
    for index, label in enumerate(labels):
        exact[label].append(index)
        loose[loosely(label)].append(index)
    synsets = {synset: [index] for index, synset in enumerate(_synsets(labels))}

    def matches(name: str) -> list[int]:
        numbered = [int(name)] if name.isdecimal() and int(name) < len(labels) else []
        name = unicodedata.normalize("NFC", name) if name not in exact else name  # as training names its classes
        return exact.get(name) or loose.get(loosely(name)) or synsets.get(name) or numbered

    found = {name: matches(name) for name in dict.fromkeys(names.values())}
    if unknown := [name for name, classes in found.items() if not classes]:
        listed = ", ".join(map(repr, unknown[:10])) + (f" and {len(unknown) - 10} more" if unknown[10:] else "")
        raise BadBenchData(
            f"the model has no class for the folder {listed}; name each by a label (such as {labels[0]!r}), "
            f"{'an ImageNet synset, ' if synsets else ''}or an index from 0 to {len(labels) - 1}"
        )
    for name, classes in found.items():
        if len(classes) > 1:
            raise BadBenchData(
                f"the folder {name!r} could be class {' or '.join(map(str, classes))}; name it by its index"
            )
    return {file: found[name][0] for file, name in names.items()}


def _yes_or_no(names: dict[Path, str], label: str) -> dict[Path, int]:
    """For a model with one logit: 0 for its label's folder, and 1 for every other."""
    truths = {file: int(loosely(name) != loosely(label)) for file, name in names.items()}
    if all(truths.values()):
        raise BadBenchData(f"the model only scores {label!r}, so expected a folder of that name beside the others")
    return truths


def _synsets(labels: Sequence[str]) -> list[str]:
    """ImageNet's synsets, if these are its labels. timm's lists are read as files, since importing it imports torch."""
    timm = importlib.util.find_spec("timm")
    if timm is None or timm.origin is None:  # an install that only serves
        return []
    lists = Path(timm.origin).parent / "data" / "_info"
    synsets = (lists / "imagenet_synsets.txt").read_text("utf-8").split()
    lines = (lists / "imagenet_synset_to_lemma.txt").read_text("utf-8").splitlines()
    lemmas = dict(line.split("\t") for line in lines)
    return synsets if [lemmas[synset].split(",")[0] for synset in synsets] == list(labels) else []
