"""Shows that an R-CNN's whole line learns: it trains on a few images, is exported, and finds their objects over HTTP.

python -m dcformer.bench.rcnn_overfit PRESET COCO_FOLDER OUT [--images N] [OPTIONS OF dcformer train]
"""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from ..common.errors import DCFormerError
from ..runtime.results import Detections
from ..training.detection.coco import Split, read_split
from ..training.detection.layouts import find_annotations
from ..training.detection.scores import average_precision, coco_results
from .errors import BadBenchData
from .race.client import ask
from .race.processes import started

PASS = 0.5  # AP50, of boxes and of masks


def first_images(data: Path, count: int, folder: Path) -> Split:
    """Writes the first training images as a data set of their own, which validates on the same."""
    if (file := find_annotations(data, "train", "all")) is None:
        raise BadBenchData(f"expected training annotations in {data}")
    content = json.loads(file.read_bytes())
    paths = {str(picture.id): picture.path for picture in read_split(file).pictures[:count]}
    images = [each | {"file_name": paths[key].name} for each in content["images"] if (key := str(each["id"])) in paths]
    annotations = [each for each in content["annotations"] if str(each["image_id"]) in paths]
    folder.mkdir(parents=True)
    for path in paths.values():
        shutil.copyfile(path, folder / path.name)
    for name in "train.json", "val.json":
        (folder / name).write_text(json.dumps(content | {"images": images, "annotations": annotations}))
    return read_split(folder / "val.json")


def served_precision(bundle: Path, split: Split) -> dict[str, dict[str, float]]:
    with started(("dcformer.cli", "serve", f"--model={bundle}"), "detect") as service:
        endpoint = replace(service.endpoint, url=f"{service.endpoint.url}?threshold=0&masks=true")
        results = []
        for picture in split.pictures:
            reply = Detections.model_validate_json(ask(endpoint, picture.path.read_bytes()))
            results += coco_results(split, picture, reply.detections)
    return average_precision(split, results, masks=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("preset")
    parser.add_argument("data", type=Path, help="a folder in COCO's format, with masks")
    parser.add_argument("out", type=Path, help="a new folder, for data/, run/ and bundle/")
    parser.add_argument("--images", type=int, default=5)
    given, options = parser.parse_known_args()
    data, run, bundle = (given.out.absolute() / name for name in ("data", "run", "bundle"))
    split = first_images(given.data, given.images, data)
    training = "train", given.preset, "--data", data, "--out", run, "--recipe=overfit", "--eval-every=20", *options
    for command in training, ("export", run, "--out", bundle):
        if status := subprocess.run([sys.executable, "-P", "-m", "dcformer.cli", *command], check=False).returncode:
            return status
    precision = served_precision(bundle, split)
    print(
        f"Over HTTP, on {sum(len(each.instances) for each in split.pictures)} objects in {len(split.pictures)} images:"
    )
    for kind, figures in precision.items():
        print(f"  {kind:4}  AP50 {figures['AP50']:.3f}  AP {figures['AP']:.3f}")
    return int(min(figures["AP50"] for figures in precision.values()) <= PASS)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (DCFormerError, OSError) as error:
        sys.exit(f"error: {error}")
