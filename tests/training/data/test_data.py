import os
import re
import shutil
import unicodedata
from collections import Counter
from unittest.mock import patch

import numpy as np
import pillow_heif
import pytest
import torch
from lessons import COLOURS, picture, small, write_classes
from PIL import ExifTags, Image, ImageOps

from dcformer.frontend import decoding
from dcformer.models.presets import PRESETS
from dcformer.models.transform import to_coefficients
from dcformer.training.classification.augment import Augmentation
from dcformer.training.classification.cache import ImageCache
from dcformer.training.classification.examples import gather_examples
from dcformer.training.data.folders import class_folders
from dcformer.training.distributed import find_distributed
from dcformer.training.errors import BadData
from dcformer.training.tasks import train

SPEC = PRESETS["dcformer-swin-t"].spec


@pytest.fixture
def gather(tmp_path_factory):
    cache = ImageCache(tmp_path_factory.mktemp("cache"), SPEC.with_grid(4, 4))
    return lambda data, **changes: gather_examples(small(data, **changes), cache, find_distributed("float32"))


def names(examples):
    return [f"{path.parent.name}/{path.name}" for path, _ in examples]


def test_class_folders_get_a_seeded_split_with_the_same_share_of_each(tmp_path, gather):
    write_classes(tmp_path / "a", 40, {"many": (0, 0, 0)})
    write_classes(tmp_path / "a", 20, {"some": (99, 0, 0)})
    write_classes(tmp_path / "a", 2, {"two": (0, 99, 0)})
    write_classes(tmp_path / "a", 1, {"one": (0, 0, 99)})
    found = gather(tmp_path / "a")
    assert found.labels == ["many", "one", "some", "two"]
    assert np.bincount([label for _, label in found.val]).tolist() == [4, 0, 2, 1]
    assert len(set(names(found.train + found.val))) == len(found.train + found.val) == 63
    assert all(found.labels[label] == path.parent.name for path, label in found.train + found.val)

    moved = gather(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert (names(moved.val), moved.fingerprint) == (names(found.val), found.fingerprint)
    assert names(gather(tmp_path / "a", seed=1).val) != names(found.val)


def test_copies_stay_on_one_side_and_one_file_under_two_labels_is_named(tmp_path, gather, caplog):
    write_classes(tmp_path, 4)
    for file in list(tmp_path.glob("*/*")):
        shutil.copy(file, file.with_name(f"copy of {file.name}"))
    shutil.copy(tmp_path / "red/00.jpg", tmp_path / "blue/misplaced.jpg")
    for seed in range(6):
        found = gather(tmp_path, seed=seed)
        train_on, held = ({path.read_bytes() for path, _ in side} for side in (found.train, found.val))
        assert (len(found.train), len(found.val), len(held), train_on & held) == (19, 6, 3, set())
        assert (tmp_path / "red/00.jpg").read_bytes() in train_on
    assert len(set(messages := [each for each in caplog.messages if "conflict" in each])) == 1
    assert re.search(r"blue/misplaced.jpg' \('blue'\) and .*red/00.jpg' \('red'\)", messages[0])


def test_a_given_validation_set_loses_its_copies_of_training_images(tmp_path, gather, caplog):
    write_classes(tmp_path / "train", 2), write_classes(tmp_path / "val", 3)
    assert names(gather(tmp_path).val) == [f"{label}/02.jpg" for label in COLOURS]
    assert caplog.text.count("copy of a training image") == 6


def test_a_run_among_the_classes_does_not_become_one(tmp_path, gather):
    write_classes(tmp_path, 2), write_classes(tmp_path, 1, {"runs/first": (0, 0, 0), "red/@eaDir": (9, 9, 9)})
    (tmp_path / "runs/first/run.json").touch()
    found = gather(tmp_path)
    assert (found.labels, len(found.train + found.val)) == (list(COLOURS), 6)


@pytest.mark.parametrize("name", ["val", "valid", "Validation"])
def test_a_given_split_is_kept_and_a_test_folder_is_left_alone(tmp_path, gather, name):
    write_classes(tmp_path / "train", 3)
    write_classes(tmp_path / name, 2, {"red": COLOURS["red"]})
    write_classes(tmp_path / "test", 1)
    found = gather(tmp_path)
    assert {path.parent.parent.name for path, _ in found.train} == {"train"}
    assert found.val == [(tmp_path / name / "red" / file, 2) for file in ("00.jpg", "01.jpg")]


def test_train_alone_is_split_but_a_class_may_be_named_train(tmp_path, gather):
    write_classes(tmp_path / "a" / "train", 3)
    assert gather(tmp_path / "a").labels == list(COLOURS)
    write_classes(tmp_path / "b", 3, {"bus": (0, 0, 0), "train": (9, 9, 9)})
    write_classes(tmp_path / "b" / "train", 1, {"steam": (0, 0, 0)})
    found = gather(tmp_path / "b")
    assert (found.labels, len(found.train + found.val)) == (["bus", "train"], 7)


def test_an_accent_is_the_same_class_however_it_is_stored(tmp_path, gather):
    write_classes(tmp_path / "train", 2, {unicodedata.normalize("NFD", "café"): (0, 0, 0), "tea": (9, 9, 9)})
    write_classes(tmp_path / "val", 1, {"café": (0, 0, 0)})
    assert gather(tmp_path).labels == ["café", "tea"]


@pytest.mark.parametrize(
    ("folders", "saying"),
    [
        ([], "expected at least two class folders"),
        (["only"], "got ['only']"),
        (["train", "val"], "train/CLASS/image.jpg"),
        (["train/a", "train/b", "val"], "has no class folder"),
        (["train/a", "train/b", "val/c"], "the class 'c', which train/ lacks"),
        (["a", "b"], "no image to validate on"),
        (["a", os.fsdecode(b"\xe9")], "UTF-8"),
    ],
)
def test_a_layout_that_cannot_work_says_why(tmp_path, gather, folders, saying):
    write_classes(tmp_path, 1, dict.fromkeys(folders, (0, 0, 0)))
    with pytest.raises(BadData, match=re.escape(saying)):
        gather(tmp_path)


def test_broken_and_stray_files_are_named_and_skipped(tmp_path, gather, caplog):
    write_classes(tmp_path, 9)
    whole = (tmp_path / "red/00.jpg").read_bytes()
    bad = {
        "red/cut.jpg": whole[:-150],
        "green/empty.png": b"",
        "blue/old.gif": b"GIF89a",
        "blue/notes.txt": b"no image, so no loss to its class",
        "blue/._00.jpg": b"\0\5\26\7",
        "blue/two\nlines\x1b[2J.db": b"",
        "README.md": b"",
    }
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "unused").mkdir()
    write_classes(tmp_path, 1, {"chosen": (0, 0, 0)})
    (tmp_path / "chosen/run.json").touch()
    (tmp_path / "red/loop").symlink_to(tmp_path)
    found = gather(tmp_path)
    assert (found.labels, len(found.train), len(found.val)) == (list(COLOURS), 24, 3)
    assert sorted(message.split(": ")[0] for message in caplog.messages if "skipped" in message) == sorted(
        f"skipped {str(tmp_path / name)!r}" for name in [*bad, "unused", "chosen", "red/loop"]
    )
    assert re.search("cut.jpg': .*truncated", caplog.text)


def test_each_folder_of_a_class_is_listed_once_and_one_without_images_is_named_once(tmp_path):
    write_classes(tmp_path, 1, {"red": (9, 0, 0), "red/deeper": (0, 9, 0), "red/__MACOSX": (0, 0, 9)})
    (tmp_path / "red/notes/old").mkdir(parents=True)
    (tmp_path / "red/notes/a.txt").write_text("a"), (tmp_path / "red/notes/old/b.txt").write_text("b")
    with patch("os.scandir", wraps=os.scandir) as listed:
        classes = class_folders(tmp_path, strays := {})
    assert classes == {"red": [tmp_path / "red/00.jpg", tmp_path / "red/deeper/00.jpg"]}
    assert set(strays) == {tmp_path / "red/__MACOSX", tmp_path / "red/notes"}
    assert set(Counter(str(call.args[0]) for call in listed.call_args_list).values()) == {1}


def test_a_broken_image_gives_its_place_in_the_validation_set_to_another(tmp_path, gather):
    first = gather(write_classes(tmp_path)).val[0].path
    first.write_bytes(b"")
    found = gather(tmp_path)
    assert [label for _, label in found.val] == [0, 1, 2]
    assert first not in [path for path, _ in found.train + found.val]


def test_a_class_that_loses_over_a_tenth_stops_the_run_and_leaves_its_folder_free(tmp_path):
    data = write_classes(tmp_path / "data", 8)
    (data / "green/bad.jpg").write_bytes(b"<html>")
    with pytest.raises(BadData, match="'green' loses 1 of its 9 images"):
        train(small(data), tmp_path / "run")
    (data / "green/bad.jpg").unlink()
    assert train(small(data), tmp_path / "run")


@pytest.mark.parametrize("short_side", [50, 5000])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_come_upright_and_reduced(tmp_path, orientation, short_side):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture((128, 128, 128), 0, (603, 402)).save(tmp_path / "a.jpg", exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))
    decoded, size = decoding.decode(tmp_path / "a.jpg", short_side)
    assert (size, min(decoded.size)) == (upright.size, min(short_side, 402))
    assert np.abs(np.asarray(decoded, float) - np.asarray(upright.resize(decoded.size))).mean() < 1


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_heic_photo_on_its_side_is_upright_in_training_as_in_serving(tmp_path, orientation):
    stored = picture((128, 128, 128), 0, (300, 200))
    heif = pillow_heif.from_pillow(stored)
    stored.getexif()[ExifTags.Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(stored)
    upright.save(tmp_path / "a.png")
    heif.save(tmp_path / "a.heic", exif=stored.getexif().tobytes(), quality=90)
    assert b"irot" in (tmp_path / "a.heic").read_bytes()
    decoded, size = decoding.decode(tmp_path / "a.heic", 100)
    assert size == upright.size
    assert np.abs(np.asarray(decoded, float) - np.asarray(upright.resize(decoded.size))).mean() < 2
    heic, png = (decoding.served(tmp_path / name, SPEC) for name in ("a.heic", "a.png"))
    assert np.linalg.norm(heic - png) < 0.15 * np.linalg.norm(png)


def test_phone_photos_are_decoded_once(tmp_path, shared_data, monkeypatch):
    """12 MP JPEGs that are stored on their side, and HEIC."""
    photos = sorted(shared_data.glob("photos/12mp/*"))
    for split in "train", "val":
        write_classes(tmp_path / "data" / split, 1)
        shutil.copy(photos[split == "val"], tmp_path / "data" / split / "red/IMG_1.JPG")
        pillow_heif.from_pillow(picture((0, 200, 0), 0, (300, 200))).save(
            tmp_path / "data" / split / "green/IMG_2.HEIC"
        )
    reads = []
    monkeypatch.setattr(decoding, "encoded", lambda path: reads.append(path.name) or path.read_bytes())
    train(small(tmp_path / "data", epochs=3), tmp_path / "run")
    assert (reads.count("IMG_1.JPG"), reads.count("IMG_2.HEIC")) == (2, 2)  # one in each split
    assert not (tmp_path / "run/cache").exists()

    cache, upright = ImageCache(tmp_path / "cache", SPEC), ImageOps.exif_transpose(Image.open(photos[0]))
    assert upright.size != Image.open(photos[0]).size
    assert cache.admit(photos[0], validation=False) is cache.admit(photos[0], validation=True) is None
    assert cache.picture(photos[0]).size == (336, 448)
    assert np.abs(np.asarray(cache.picture(photos[0]), float) - np.asarray(upright.resize((336, 448)))).mean() < 2
    assert np.array_equal(cache.coefficients(photos[0]), decoding.served(photos[0], SPEC))


def test_training_input_has_the_fine_colour_noise_that_serving_adds(tmp_path):
    """An enlarged picture has nothing but noise in its highest chroma frequencies, and Swin depends on its strength."""
    picture((128, 128, 128), 0, (32, 32)).save(tmp_path / "a.jpg")
    pixels = Augmentation(area=0.8).of_picture(SPEC)(decoding.decode(tmp_path / "a.jpg", 336)[0])
    trained_on, served = (
        to_coefficients(pixels[None], SPEC)[0],
        torch.from_numpy(decoding.served(tmp_path / "a.jpg", SPEC)),
    )
    finest = [n for n, (plane, v, u) in enumerate(SPEC.scales[0].selection) if plane and min(v, u) >= 2]
    assert trained_on[..., finest].std() / served[..., finest].std() == pytest.approx(1, abs=0.25)
