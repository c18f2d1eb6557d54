"""Runs whose record has format 1. The expected values are those that its version of dcformer gave for this data."""

import json
import shutil
from unittest.mock import patch

from lessons import small, write_classes
from PIL import Image, PngImagePlugin
from shapes import WEDGE, edit, reduced, write_shapes

from dcformer.models.weights.trained import load_validation
from dcformer.training.detection import coco
from dcformer.training.detection.data import fingerprint, read_splits
from dcformer.training.tasks import train


def begun(folder, settings):
    folder.mkdir()
    fields = settings.model_dump(mode="json", exclude={"processes", "format1"}) | {"eval_every": 1}
    (folder / "run.json").write_text(json.dumps({"format_version": 1, "settings": fields}))
    return folder


def awkward_classes(folder):
    """With copies, and with images that were passed over or refused."""
    write_classes(folder, 20, {"blue": (40, 60, 200), "red": (200, 50, 40)})
    for number in range(10):
        shutil.copy(folder / f"red/{number:02}.jpg", folder / f"red/copy{number}.jpg")
    (metadata := PngImagePlugin.PngInfo()).add_text("XMP", " " * 2_000_000, zip=True)
    with Image.open(folder / "blue/00.jpg") as picture:
        picture.save(folder / "blue/a.gif"), picture.save(folder / "blue/bare", "PNG")
        picture.save(folder / "red/a.png", pnginfo=metadata)
    (folder / "red/cut.jpg").write_bytes((folder / "red/19.jpg").read_bytes()[:-3])
    return folder


def awkward_objects(folder):
    """With copies, boxes as corners, CVAT's marks, a GIF, and a JPEG that lacks only its end marker."""
    scenes = [((96, 96), [(WEDGE, (30 + number % 6, 30, 62, 60))]) for number in range(12)]
    file = write_shapes(folder, scenes, ["labels.json"]) / "labels.json"
    Image.new("P", (96, 96)).save(folder / "3.jpg", "GIF")
    (folder / "7.jpg").write_bytes((folder / "7.jpg").read_bytes()[:-2])
    corners = {"bbox": [30, 30, 62, 60], "area": 480, "attributes": {"occluded": False, "rotation": 0}}
    edit(file, lambda content: [each.update(corners) for each in content["annotations"]])
    return edit(file, lambda content: content["annotations"][0]["attributes"].update(rotation=45))


def test_a_classifier_keeps_its_images_and_its_split(tmp_path, caplog):
    settings = small(data := awkward_classes(tmp_path / "data"), epochs=1)
    with caplog.at_level("INFO", "dcformer"):
        train(settings, run := begun(tmp_path / "run", settings), resume=True)
    assert [path.relative_to(data).as_posix() for path in load_validation(run)] == [
        "blue/04.jpg",
        "blue/12.jpg",
        "red/13.jpg",
        "red/copy1.jpg",
        "red/copy5.jpg",
    ]
    assert "45 images to train on" in caplog.text


def test_a_detector_keeps_its_labels_and_its_split_and_is_told_what_is_wrong_with_them(tmp_path, caplog):
    began_on = "1ed31e5d90482001fd1d4f6b446ecb80975f3de4698c5d4707b4b4cdef23fa5d"
    settings = reduced(awkward_objects(tmp_path), val_share=0.3, format1=True)
    with patch.object(coco, "read", wraps=coco.read) as decode:
        rest, held = read_splits(settings, began_on.__eq__)
    assert decode.call_count == 12
    assert (fingerprint(rest), [each.name for each in held.pictures]) == (began_on, ["7.jpg", "11.jpg", "0.jpg"])
    assert "corner form" in caplog.text
