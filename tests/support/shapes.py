"""A data set in COCO's format that a tiny R-CNN can learn: discs and wedges, with gaps in their ids."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from PIL import Image, ImageDraw

from dcformer.training.detection.recipes import RECIPES
from dcformer.training.detection.regions import from_pixels
from dcformer.training.settings import RunSettings
from dcformer.training.tasks import train

DISC, WEDGE = 3, 17
CATEGORIES = [{"id": DISC, "name": "disc"}, {"id": 9, "name": "never seen"}, {"id": WEDGE, "name": "wedge"}]
SCENES = (  # each picture's size, and its objects' categories and corners
    ((128, 96), [(DISC, (8, 10, 56, 58)), (WEDGE, (66, 30, 122, 90))]),
    ((96, 128), [(WEDGE, (6, 6, 62, 60)), (DISC, (34, 70, 88, 124))]),
    ((96, 96), []),
)


def scene(size, objects):
    """A picture and its annotations: run lengths for a disc, and a polygon for a wedge."""
    picture, annotations = Image.new("RGB", size, (90, 90, 90)), []
    for category, (left, top, right, bottom) in objects:
        mask = Image.new("1", size)
        if category == DISC:
            ImageDraw.Draw(mask).ellipse((left, top, right - 1, bottom - 1), 1)
            rle = from_pixels(np.asarray(mask))
            outline = rle | {"counts": rle["counts"].decode()}
        else:
            outline = [[left, top, right, bottom, left, bottom]]
            ImageDraw.Draw(mask).polygon(outline[0], 1)
        picture.paste((230, 40, 40) if category == DISC else (40, 230, 230), mask=mask)
        box = [left, top, right - left, bottom - top]
        annotations.append({"category_id": category, "bbox": box, "segmentation": outline})
    return picture, annotations


def write_shapes(folder, scenes=SCENES, names=("train.json", "val.json")):
    folder.mkdir(parents=True, exist_ok=True)
    content = {"images": [], "annotations": [], "categories": CATEGORIES}
    for number, (size, objects) in enumerate(scenes):
        picture, annotations = scene(size, objects)
        picture.save(folder / f"{number}.jpg", quality=95, subsampling=0)
        content["images"].append({"id": 10 * number, "file_name": f"{number}.jpg", "width": size[0], "height": size[1]})
        content["annotations"] += [each | {"image_id": 10 * number} for each in annotations]
    for name in names:
        (folder / name).write_text(json.dumps(content))
    return folder


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))
    return file


def reduced(data, cascade=False, **changes):
    preset = f"dcformer-swin-t-{'cascade-' * cascade}mask-rcnn"
    usual = {"recipe": "overfit", "from_scratch": True, "size": 96, "width": 8, "depths": (2, 1, 1, 1), "epochs": 1}
    return RunSettings(preset=preset, data=data, **usual | {"precision": "float32", "eval_every": 100} | changes)


def small_heads():
    heads = {"width": 32, "hidden": 128, "convolutions": 1, "proposals": 100}
    return patch.dict(RECIPES, overfit=replace(RECIPES["overfit"], regions=32, heads=heads))


def learn_shapes(data, run):
    """120 steps. After 70, the wedge's mask overlapped it by anything from 0.5 to 0.9, as rounding fell."""
    with small_heads():
        train(reduced(data, cascade=True, epochs=60, lr=2e-3), run)
