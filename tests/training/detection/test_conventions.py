"""Files as labelling tools write them, and numbers in other formats' conventions."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from shapes import DISC, SCENES, WEDGE, edit, write_shapes

from dcformer.training.detection.coco import read_split
from dcformer.training.detection.coordinates import UNKNOWN, Stated, wrong_convention
from dcformer.training.detection.regions import extent
from dcformer.training.errors import BadData

STORED = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}
FORMS = {
    "corner form, [left": lambda x, y, w, h, *_: [x, y, x + w, y + h],
    "centre form": lambda x, y, w, h, *_: [x + w / 2, y + h / 2, w, h],
    "y first": lambda x, y, w, h, *_: [y, x, y + h, x + w],
    "shares of the image;": lambda x, y, w, h, W, H: [x / W, y / H, w / W, h / H],
    "shares of the image, and in centre": lambda x, y, w, h, W, H: [(x + w / 2) / W, (y + h / 2) / H, w / W, h / H],
    "per cent": lambda x, y, w, h, W, H: [100 * x / W, 100 * y / H, 100 * w / W, 100 * h / H],
}


@pytest.fixture
def file(tmp_path):
    return write_shapes(tmp_path, names=["train.json"]) / "train.json"


def objects(file):
    return [each for picture in read_split(file).pictures for each in picture.instances]


@pytest.mark.parametrize("opened", [True, False], ids=["stored size", "upright size"])
@pytest.mark.parametrize("orientation", STORED)
def test_label_studio_draws_on_the_upright_photo_whatever_size_it_states(tmp_path, orientation, opened):
    """It states the upright size only where it could not open the file. The second photo lies on its side."""
    file = write_shapes(tmp_path, SCENES[:1] * 2, ["result.json"]) / "result.json"
    content = json.loads(file.read_text()) | {"info": {"contributor": "Label Studio"}, "annotations": []}
    for image, turn in zip(content["images"], (orientation, 6), strict=True):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = turn
        with Image.open(path := tmp_path / image["file_name"]) as upright:
            stored = upright.transpose(Image.Transpose[STORED[turn]])
        stored.save(path, exif=exif)
        image["width"], image["height"] = stored.size if opened else (128, 96)
        points = np.array([(66, 30), (122, 90), (66, 90)]) / (128, 96) * (image["width"], image["height"])
        polygon = {"segmentation": [points.ravel().tolist()], "bbox": [*points.min(0), *np.ptp(points, axis=0)]}
        for category, shape in (DISC, {"segmentation": [], "bbox": [8, 10, 48, 48]}), (WEDGE, polygon):
            content["annotations"].append(shape | {"image_id": image["id"], "category_id": category})
    file.write_text(json.dumps(content))
    for picture in read_split(file).pictures:
        disc, wedge = picture.instances
        assert (*disc.box, disc.area) == pytest.approx((8, 10, 56, 58, 48 * 48))
        assert wedge.box == pytest.approx((66, 30, 122, 90))
        assert wedge.region[0] == pytest.approx(np.array([(66, 30), (122, 90), (66, 90)]))


@pytest.mark.parametrize(
    ("header", "fields", "crowd"),
    [
        ({}, {"attributes": {"occluded": False}}, False),
        ({"licenses": [{"name": "", "id": 0, "url": ""}]}, {}, False),
        ({}, {"attributes": {"occluded": False, "is_crowd": True}}, True),
        ({}, {}, True),
    ],
)
def test_a_brush_mask_from_cvat_is_an_object(file, header, fields, crowd):
    edit(file, lambda c: (c.update(header), c["annotations"][0].update(fields, iscrowd=1)))
    assert [each.crowd for each in objects(file)] == [crowd, False, False, False]


def test_another_tools_masks_that_are_all_crowds_stop_the_reading(file):
    with pytest.raises(BadData, match="4 of the 4 annotations have iscrowd 1"):
        objects(edit(file, lambda c: [each.update(iscrowd=1) for each in c["annotations"]]))


@pytest.mark.parametrize(
    ("degrees", "box"),
    [
        (0.0, (40, 10, 80, 30)),
        (180, (40, 10, 80, 30)),
        ("270", (50, 0, 70, 40)),
        (30, (37.68, 1.34, 82.32, 38.66)),
        (60, (41.34, 0, 78.66, 42.32)),
    ],
)
def test_a_rotated_box_from_cvat_becomes_the_box_around_it(file, degrees, box):
    turned = {"bbox": [40, 10, 40, 20], "segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
    assert objects(edit(file, lambda c: c["annotations"][0].update(turned)))[0].box == pytest.approx(box, abs=0.01)


@pytest.mark.parametrize(
    "fields",
    [
        {"attributes": {"occluded": False, "rotation": 40}},  # the outline has been rotated already
        {"segmentation": [[66, 30], [122, 90], [66, 90]]},
        {"bbox": [0, 0, 0, 0]},
    ],
)
def test_other_ways_to_write_the_same_polygon(file, fields):
    wedge = objects(edit(file, lambda c: c["annotations"][1].update(fields)))[1]
    assert (*wedge.box, *extent(wedge.region)) == pytest.approx((66, 30, 122, 90) * 2, abs=1)


def test_placeholders_for_an_outline_and_a_size_count_as_missing(file):
    edit(file, lambda c: (c["annotations"][1].update(segmentation=[[0] * 8]), c["images"][0].update(width=0, height=0)))
    wedge = objects(file)[1]
    assert (wedge.box, wedge.region) == ((66, 30, 122, 90), None)


@pytest.mark.parametrize(("scale", "saying"), [(1, "polygons seem to be in shares"), (100, "polygons .* per cent")])
def test_polygons_in_other_units_stop_the_reading(tmp_path, scale, saying):
    file = write_shapes(tmp_path, [((400, 400), [(WEDGE, (100, 120, 300, 380))])]) / "train.json"
    polygon = [number * scale for number in (0.25, 0.3, 0.75, 0.95, 0.25, 0.95)]
    with pytest.raises(BadData, match=saying):
        objects(edit(file, lambda c: c["annotations"][0].update(segmentation=[polygon])))


def test_a_file_of_corners_stops_the_reading_and_names_a_place(file):
    edit(file, lambda c: [each.update(bbox=FORMS["corner form, [left"](*each["bbox"])) for each in c["annotations"]])
    with pytest.raises(BadData, match=r"train\.json: .* corner form, .*annotations\[0\]"):
        objects(file)


@pytest.fixture(scope="module")
def coco(shared_data):
    split = read_split(shared_data / "coco/annotations/instances_val2017.json")
    return [(each, picture) for picture in split.pictures for each in picture.instances]


def stated(coco, form, outlined):
    rows = []
    for number, (each, picture) in enumerate(coco):
        left, top, right, bottom = each.box
        size = picture.width, picture.height
        box = form(left, top, right - left, bottom - top, *size)
        rows.append(Stated(number, *size, np.nan, box, extent(each.region) if outlined else UNKNOWN))
    return rows


@pytest.mark.parametrize("outlined", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_real_boxes_is_named(coco, form, outlined):
    assert form in wrong_convention(stated(coco, FORMS[form], outlined))


@pytest.mark.parametrize("outlined", [True, False])
@pytest.mark.parametrize("margin", [0, 0.1, 0.25])
def test_loose_boxes_that_reach_out_of_their_image_pass(coco, margin, outlined):
    def loose(x, y, w, h, *_):
        return x - margin * w, y - margin * h, w + 2 * margin * w, h + 2 * margin * h

    assert wrong_convention(stated(coco, loose, outlined)) is None


def test_corners_that_stay_within_the_image_are_known_by_their_area():
    assert "corner form" in wrong_convention([Stated(0, 640, 480, 50 * 40, (100, 120, 150, 160), UNKNOWN)])
    assert wrong_convention([Stated(0, 640, 480, 150 * 160, (100, 120, 150, 160), UNKNOWN)]) is None
