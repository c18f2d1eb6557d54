"""The result is that of decoding, resizing and transforming."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jpeg_writer import SAMPLINGS, Pass, write_jpeg
from PIL import Image
from plain_frontend import SPEC, distance, encode, front_end, make_spec, picture, read_any_size, twin

from dcformer.frontend.image import probe, resample
from dcformer.frontend.spec import Scale, low_square, zigzag

FORMATS = pytest.mark.parametrize("format", ["JPEG", "PNG"])


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 700), st.integers(1, 700)),
    st.integers(1, 8),
    st.integers(0, 2),
    st.sampled_from(["bicubic", "bilinear"]),
    st.sampled_from(["JPEG", "JPEG", "PNG"]),
    st.tuples(st.integers(28, 56), st.integers(28, 56)),
)
def test_any_size_orientation_and_coarser_grid(size, orientation, subsampling, filter, format, grid):
    data = encode(picture(*size), format, orientation, subsampling=subsampling, quality=90)
    header, spec = probe(data), make_spec(filter=filter)
    assert (header.width, header.height) == (size if orientation < 5 else size[::-1])
    spectrum = read_any_size(data, spec)
    for each in spec.with_grid(*grid), spec:
        result = resample(spectrum, each)
        assert (result.shape, result.dtype, result.flags.c_contiguous) == (each.shape, np.float32, True)
        assert distance(result, twin(data, each)) < 1.2


@FORMATS
@pytest.mark.parametrize("size", [(1920, 1080), (2100, 2800), (8000, 40), (65500, 1), (1, 65500)])
def test_large_and_thin_pictures(size, format):
    data = encode(picture(*size), format, orientation=7, compress_level=0)
    assert distance(resample(read_any_size(data), SPEC), twin(data)) < 1.2
    assert distance(front_end(data), twin(data)) < 1.2


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
@pytest.mark.parametrize("size", [(48, 48), (37, 35), (9, 4), (3, 5)], ids=str)
def test_chroma_is_upsampled_as_libjpeg_does(sampling, size):
    rng = np.random.default_rng(0)
    planes = [rng.integers(-2, 3, (6 * down, 6 * across, 64)) * (np.arange(64) < 20) for down, across in sampling]
    data = write_jpeg(rng, *size, sampling, planes, [Pass(tuple(range(len(planes))))], 0, progressive=False)
    spec = make_spec(crop=248)
    assert distance(resample(read_any_size(data, spec), spec), twin(data, spec)) < 1.2


@FORMATS
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    "scales",
    [
        [Scale(8, 8, (56, 56), zigzag(16))],
        [Scale(6, 6, (21, 37), zigzag(7, 6))],
        [Scale(32, 20, (7, 7), low_square(20))],
        [Scale(4, 1, (9, 9), ((0, 0, 0),))],
        [Scale(8, 8, (28, 28), zigzag(5)), Scale(4, 4, (28, 28), low_square(2))],
    ],
    ids=["zigzag", "block-6", "block-32", "one-channel", "two-scales"],
)
def test_other_specs(scales, orientation, format):
    data, spec = encode(picture(333, 250), format, orientation), make_spec(*scales)
    assert distance(front_end(data, spec), twin(data, spec)) < 0.8 * scales[0].block / scales[0].samples


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (251, 248), (253, 248), (97, 131)])
def test_the_twin_crops_as_torchvision_does(size):
    transforms = pytest.importorskip("torchvision.transforms.functional")
    image = picture(*size)
    crop = transforms.center_crop(transforms.resize(image, 248, Image.Resampling.BICUBIC), 224)
    assert distance(twin(encode(image, "PNG")), twin(encode(crop, "PNG"), make_spec(resize=224))) < 0.7  # rounding


def test_photos_are_within_rounding_of_the_twin(shared_data):
    paths = [*shared_data.glob("photos/*/[07].jpg"), *shared_data.glob("jpeg/orientation/*")]
    assert len(paths) == 12
    for path in paths:
        assert distance(front_end(path.read_bytes()), twin(path.read_bytes())) < 1.3, path


def test_smooth_colour_has_the_grain_of_8_bit_pixels():
    data = encode(picture(60, 50))
    finest = [channel for channel, (plane, v, u) in enumerate(SPEC.scales[0].selection) if plane and v + u > 4]
    assert 0.8 < resample(read_any_size(data), SPEC)[..., finest].std() / twin(data)[..., finest].std() < 1.6


def test_gray_and_flat_pictures_have_no_grain_where_pixels_have_none():
    gray = picture(300, 200).convert("L")
    for image in gray, gray.convert("RGB"):
        assert not front_end(encode(image))[..., 16:].any()
    assert front_end(encode(Image.new("RGB", (300, 200), "white")))[..., 1:16].std() < 0.05


def test_threads_share_nothing():
    files = [encode(picture(600 + n, 700, n), quality=100, progressive=n % 2, subsampling=0) for n in range(4)]
    alone = [front_end(data) for data in files]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda data: front_end(data, SPEC, threads=4), files * 6))
    assert all(np.array_equal(a, b) for a, b in zip(together, alone * 6, strict=True))
