import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from service import jpeg

import dcformer
from dcformer.common.errors import ImageTooLarge
from dcformer.runtime.tasks import rle
from dcformer.runtime.tasks.detect import decode
from dcformer.training.detection.regions import from_pixels, to_pixels


def pasted(cells, box, width, height):
    """The plain twin: every pixel's value, from tent weights on the cells' centres."""
    left, top, right, bottom = box

    def weights(pixels, start, stop, count):
        places = (np.arange(pixels) + 0.5 - start) / (stop - start) * count - 0.5
        return np.maximum(1 - np.abs(places[:, None] - np.arange(count)), 0)

    return weights(height, top, bottom, len(cells)) @ cells @ weights(width, left, right, cells.shape[1]).T > 0.5


@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 300), st.sampled_from([1, 2, 7, 28]))
def test_the_text_is_what_pycocotools_writes_for_the_pasted_mask(seed, width, height, side):
    random = np.random.default_rng(seed)
    cells = random.random((side, side)) ** random.choice([0.05, 0.5, 1, 3])
    box = np.sort(random.uniform(-0.2, 1.2, (2, 2)), axis=0).ravel() * (width, height, width, height)
    mask = rle.encode(cells, box, width, height)
    assert mask.size == (height, width)
    assert mask.counts == from_pixels(pasted(cells, box, width, height))["counts"].decode()


@pytest.mark.parametrize(
    ("cells", "box", "area"),
    [
        (np.ones((28, 28)), (0, 0, 9, 6), 54),  # one run goes on through every column
        (np.ones((28, 28)), (2, 1, 5, 6), 15),
        (np.zeros((28, 28)), (0, 0, 9, 6), 0),
        (np.ones((28, 28)), (4, 2, 4, 5), 0),
        (np.ones((28, 28)), (9, 6, 9, 6), 0),
        (np.ones((28, 28)), (np.nan,) * 4, 0),
        (np.full((28, 28), np.nan), (0, 0, 9, 6), 0),
    ],
)
def test_full_empty_and_degenerate_masks(cells, box, area):
    assert to_pixels(rle.encode(cells, box, 9, 6).model_dump()).sum() == area


def test_many_masks_of_noise_over_a_whole_photo_stay_small():
    random = np.random.default_rng(0)
    outputs = {
        "scores": random.uniform(0.1, 1, (120, 1)),
        "boxes": np.tile([0.0, 0, 1, 1], (120, 1)),
        "masks": random.random((120, 28, 28)),
    }
    rle.warm_up()
    tracemalloc.start()
    found = decode(outputs, ["thing"], (), 4032, 3024, 0, masks=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(found) == 100
    assert peak < 20_000_000  # the text itself is 12 MB, as is one mask at full size
    best = outputs["masks"][outputs["scores"].argmax()]
    assert np.array_equal(to_pixels(found[0].mask.model_dump()), pasted(best, (0, 0, 4032, 3024), 4032, 3024))


def test_a_strip_of_millions_of_pixels_is_refused():
    with pytest.raises(ImageTooLarge, match="65535"):
        rle.encode(np.ones((28, 28)), (0, 0, 10**7, 1), 10**7, 1)


def test_a_model_gives_masks_in_the_upright_image_only_when_asked(masked_detector):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with dcformer.load(masked_detector) as model:
        assert [found.mask for found in model.detect(jpeg()).detections] == [None, None]
        disc, half = model.detect(jpeg(size=(300, 200), exif=exif), masks=True).detections
    assert to_pixels(disc.mask.model_dump()).sum() == pytest.approx(np.pi * 40 * 75, rel=0.02)
    rows, columns = np.nonzero(to_pixels(half.mask.model_dump()))
    assert (half.mask.size, rows.min(), rows.max(), columns.min(), columns.max()) == ((300, 200), 120, 209, 100, 199)
