import json

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapes import DISC, SCENES, WEDGE, edit, write_shapes

from dcformer.training.detection.coco import read_split, validation_split
from dcformer.training.detection.layouts import find_annotations
from dcformer.training.detection.regions import from_pixels, parse_region, to_pixels, to_rle
from dcformer.training.detection.scores import average_precision
from dcformer.training.errors import BadData


@pytest.fixture
def file(tmp_path):
    return write_shapes(tmp_path / "data", names=["train.json"]) / "train.json"


def pixels(picture, instance):
    return to_pixels(to_rle(instance.region, picture.width, picture.height))


def test_polygons_run_lengths_crowds_empty_images_and_gaps_in_ids(file):
    crowd = {"size": [96, 128], "counts": [96 * 2 + 1, 4, 96 * 126 - 5]}
    edit(
        file, lambda c: c["annotations"].append({"image_id": 0, "category_id": 3, "iscrowd": 1, "segmentation": crowd})
    )
    split = read_split(file)
    first, _, empty = split.pictures
    disc, wedge, crowd = first.instances
    assert split.categories == {DISC: "disc", 9: "never seen", WEDGE: "wedge"} and empty.instances == ()
    assert pixels(first, disc).sum() == disc.area == pytest.approx(np.pi * 24**2, rel=0.02)
    assert pixels(first, wedge).sum() == pytest.approx(56 * 60 / 2, rel=0.02)
    assert (crowd.crowd, crowd.box, crowd.area) == (True, (2, 1, 3, 5), 4)


@pytest.mark.parametrize(
    ("annotations", "images"),
    [
        ("annotations/instances_train2017.json", "train2017"),
        ("annotations/instances_Train.json", "images/Train"),
        ("train/_annotations.coco.json", "train"),
        ("result.json", "images"),
        ("labels.json", "data"),
        ("LABELS.JSON", "data"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_layouts_of_labelling_tools(tmp_path, annotations, images, encoding):
    written = write_shapes(tmp_path / images, names=["x"]) / "x"
    (file := tmp_path / annotations).parent.mkdir(exist_ok=True)
    file.write_text(written.read_text().replace('"file_name": "', '"file_name": "C:\\\\photos\\\\'), encoding)
    (tmp_path / "notes.json").write_text("{}")
    assert find_annotations(tmp_path, "train", "all") == file
    assert [each.path for each in read_split(file).pictures] == [tmp_path / images / f"{n}.jpg" for n in range(3)]


@pytest.mark.parametrize("as_stored", [False, True])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_end_up_on_the_upright_photo(tmp_path, orientation, as_stored):
    """The stated size shows whether the tool drew on the photo as it is stored, or as it is shown."""
    file = write_shapes(tmp_path, SCENES[:1]) / "train.json"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    undo = {5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}[orientation]
    with Image.open(tmp_path / "0.jpg") as drawn:
        stored = drawn.copy() if as_stored else drawn.transpose(Image.Transpose[undo])
    stored.save(tmp_path / "0.jpg", exif=exif, quality=95)
    (picture,) = read_split(file).pictures
    with Image.open(picture.path) as saved:
        upright = np.asarray(ImageOps.exif_transpose(saved))
    for instance, channel in zip(picture.instances, (0, 2), strict=True):
        mask = pixels(picture, instance) > 0
        assert (upright[mask, channel] > 150).mean() > 0.95
        rows, columns = np.nonzero(mask)
        assert instance.box == pytest.approx((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), abs=1.01)


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda c: c.pop("images"), "images: Field required"),
        (lambda c: c["images"][1].update(id=0), "2 images have the id 0"),
        (lambda c: c["annotations"][1].update(category_id=4), r"annotations\[1\] names the id 4"),
        (lambda c: c["annotations"][2].update(bbox=[1, 2, 3]), r"annotations\[2\].bbox"),
        (lambda c: c["annotations"][1].update(segmentation=[[1, 2, 3]]), "x and y in turn"),
        (lambda c: c["annotations"][0]["segmentation"].update(counts=[5, 5]), "to cover 12288 pixels, got 10"),
        (lambda c: c["annotations"][0]["segmentation"].update(size=[128, 96]), "its image's size"),
        (lambda c: [each.update(bbox=[0.1, 0.1, 0.5, 0.5]) for each in c["annotations"]], "boxes in pixels"),
        (lambda c: c["annotations"][1].update(attributes={"rotation": float("nan")}), "a rotation in degrees"),
        (lambda c: c["images"][0].update(file_name="gone.jpg"), "1 of the 3 images .* such as 'gone.jpg'"),
    ],
)
def test_a_fault_is_named(file, change, saying):
    with pytest.raises(BadData, match=saying):
        read_split(edit(file, change))


def test_one_broken_image_among_many_is_named_and_left_out(tmp_path, caplog):
    write_shapes(tmp_path, SCENES * 4)
    (tmp_path / "4.jpg").write_bytes((tmp_path / "4.jpg").read_bytes()[:900])
    assert len(validation_split(tmp_path).pictures) == 11
    assert "skipping '4.jpg'" in caplog.text


def test_compressed_run_lengths_come_back_as_they_were():
    for seed in range(20):
        random = np.random.default_rng(seed)
        rle = from_pixels((random.random((9, 7)) < seed / 19).repeat(40, 0).repeat(3, 1))
        assert parse_region(rle | {"counts": rle["counts"].decode()}, 21, 360) == rle


def test_scores_on_coco_are_those_of_pycocotools(shared_data):
    split, random = validation_split(shared_data / "coco"), np.random.default_rng(0)
    truth = COCO(split.file)
    truth.dataset["info"] = {}
    results = []
    for picture in split.pictures:
        for each in picture.instances[::2]:
            rle = to_rle(each.region, picture.width, picture.height)
            left, top, right, bottom = each.box + random.normal(0, 2, 4)
            box = [left, top, abs(right - left), abs(bottom - top)]
            found = {"category_id": each.category, "score": random.random(), "bbox": box}
            results.append(found | {"image_id": picture.id, "segmentation": rle | {"counts": rle["counts"].decode()}})
    ours = average_precision(split, results, masks=True)
    for name, kind, other in ("box", "bbox", "segmentation"), ("mask", "segm", "bbox"):
        own = [{key: value for key, value in each.items() if key != other} for each in json.loads(json.dumps(results))]
        theirs = COCOeval(truth, truth.loadRes(own), kind)
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
        assert list(ours[name].values()) == pytest.approx(theirs.stats[:6])
        assert 0.2 < ours[name]["AP"] < 0.9
    assert average_precision(split, [], masks=True)["mask"]["AP"] == 0
