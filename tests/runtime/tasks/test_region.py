import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

import dcformer
from dcformer.common.errors import BadOption
from dcformer.export.samples import dead_leaves
from dcformer.frontend import image as front_end
from dcformer.models.presets import DEFAULT, PRESETS
from dcformer.runtime.tasks.region import RegionOptions

SPEC = PRESETS[DEFAULT].spec
PICTURE = dead_leaves(900, 600, 1)


def saved(picture, kind="JPEG", orientation=1, **options):
    exif = Image.Exif()
    exif[0x112] = orientation
    picture.save(file := io.BytesIO(), kind, exif=exif, **options)
    return file.getvalue()


def read(data, spec=SPEC, **options):
    header = front_end.probe(data)
    spec = RegionOptions.of(**options).spec_for(spec, header.width, header.height)
    return front_end.read(data, header, spec), spec


def served(data, spec=SPEC, **options):
    return front_end.resample(*read(data, spec, **options))


@pytest.fixture(scope="module")
def model(tiny_bundle):
    with dcformer.load(tiny_bundle, backend="onnxruntime") as model:
        yield model


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("box", [(33, 101, 560, 397), (450, 13, 521, 130)], ids=["large", "small"])
@pytest.mark.parametrize("fit", ["crop", "whole"])
def test_a_box_gives_the_input_of_the_picture_cut_to_it(orientation, kind, box, fit):
    data = saved(PICTURE, kind, orientation, quality=90, compress_level=0, progressive=orientation % 2)
    cut = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).crop(box)
    expected = served(saved(cut.resize((224, 224), Image.BICUBIC) if fit == "whole" else cut, "BMP"), fit=fit)
    assert np.linalg.norm(served(data, box=box, fit=fit) - expected) < 0.03 * np.linalg.norm(expected)


def test_an_exact_model_gets_the_cut_picture_to_the_bit():
    spec, box = replace(SPEC, exact=True), (33, 101, 560, 397)
    data = saved(PICTURE, orientation=6)
    cut = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).crop(box)
    assert np.array_equal(served(data, spec, box=box), served(saved(cut, "BMP"), spec))


def test_a_box_reads_only_its_own_blocks():
    data = saved(PICTURE)
    band, _ = read(data, box=(600, 300, 856, 556), fit="whole")
    assert band.axes["blocks"][0].max() <= 256 // 8 + 3
    pixels, _ = read(data, box=(600, 300, 640, 360))
    assert max(pixels.picture.size) <= 60


def test_the_region_is_what_the_model_saw(model):
    wide = saved(PICTURE.resize((1200, 400)))
    left, top, right, bottom = model.classify(wide).region
    side = 400 * model.spec.crop / model.spec.resize
    assert (left + right, top + bottom, right - left) == pytest.approx(
        (1200, 400, side), abs=400 / model.spec.resize + 0.1
    )
    assert model.classify(wide, fit="whole").region == (0, 0, 1200, 400)
    for image in wide, Image.open(io.BytesIO(wide)):
        assert model.classify(image, box=np.array([-20, 10.2, 300, 999]), fit="whole").region == (0, 10, 300, 400)


@pytest.mark.parametrize("box", ["0.1,0.1,0.9,0.9", "1,2,3", (50, 50, 20, 90), "a,b,c,d", (0, 0, 9, float("inf"))])
def test_what_is_no_box_is_refused(model, box):
    with pytest.raises(BadOption, match=r"^box: "):
        model.classify(saved(PICTURE), box=box)


def test_a_box_outside_one_image_fails_that_image_alone(model):
    inside, outside = model.classify([saved(PICTURE), saved(PICTURE.resize((90, 60)))], box=(100, 100, 300, 300))
    assert inside.predictions and outside.code == "box_outside_image" and "90x60" in str(outside)


def test_the_revision_tells_bundles_apart(model, tiny_detector):
    with dcformer.load(tiny_detector, backend="onnxruntime") as other:
        assert model.classify(saved(PICTURE)).revision == model.info.revision != other.info.revision
