"""Our coefficients are exactly libjpeg's."""

import jpeglib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jpeg_writer import Pass, random_jpeg, write_jpeg
from plain_frontend import SPEC, distance, encode, front_end, make_spec, picture, read_any_size

from dcformer.frontend.image import probe
from dcformer.frontend.jpeg import progressive
from dcformer.frontend.jpeg import reader as jpeg
from dcformer.frontend.jpeg.band import Band
from dcformer.frontend.spec import Scale, low_square

SEEDS = st.integers(0, 2**32)


@pytest.fixture(autouse=True, scope="module")
def split_even_small_files():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jpeg, "_BYTES_A_PART", 1)
        yield


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    path = tmp_path_factory.mktemp("oracle") / "image.jpg"

    def planes(data):
        path.write_bytes(data)
        image = jpeglib.read_dct(str(path))
        return [image.Y, image.Cb, image.Cr][: image.num_components]

    return planes


def assert_band(data, spec, planes, threads=1):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jpeg, "_NEGLIGIBLE_STEP", 0)
        band = read_any_size(data, spec, threads)
    assert isinstance(band, Band)
    for axes, values, plane in zip(band.axes.tolist(), band.values, planes, strict=True):
        (top, rows, down, *_), (left, columns, across, *_) = axes
        expected = plane[top : top + rows, left : left + columns, :down, :across].swapaxes(1, 2)
        assert np.array_equal(values[: rows * down, : columns * across], expected.reshape(rows * down, -1))
    return band


def all_frequencies(side):
    """The largest crop, at a scale that needs everything in a picture whose shorter side this is."""
    return make_spec(Scale(8, 8, (side // 4 + 1,) * 2, low_square(1)), resize=side, crop=side)


@st.composite
def specs(draw):
    grid = draw(st.tuples(st.integers(1, 12), st.integers(1, 12)))
    return make_spec(Scale(8, draw(st.sampled_from([1, 4, 8])), grid, low_square(1)), crop=draw(st.integers(60, 248)))


@settings(max_examples=250)
@given(SEEDS, st.integers(1, 90), st.integers(1, 90), st.booleans(), specs(), st.integers(1, 4), st.booleans())
def test_any_sampling_scans_and_tables(oracle, seed, height, width, is_progressive, spec, threads, ended):
    data, planes = random_jpeg(np.random.default_rng(seed), height, width, is_progressive)
    assert_band(data if ended else data[:-2], spec, planes, threads)
    assert_band(data, all_frequencies(min(height, width)), oracle(data))


@settings(max_examples=80)
@given(
    st.tuples(st.integers(1, 500), st.integers(1, 500)),
    st.fixed_dictionaries(
        {
            "quality": st.integers(1, 100),
            "subsampling": st.integers(0, 2),
            "progressive": st.booleans(),
            "optimize": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 0, 1, 5, 100]),
            "orientation": st.integers(1, 8),
        }
    ),
    specs(),
    st.integers(1, 4),
)
def test_any_size_and_quality(oracle, size, options, spec, threads):
    data = encode(picture(*size), **options)
    planes = oracle(data)
    assert_band(data, spec, planes, threads)
    assert_band(data, SPEC, planes)


def test_suite(shared_data, oracle):
    folders = [shared_data / "jpeg/suite" / name for name in ("baseline", "extended_huffman", "progressive_huffman")]
    others = ("x12_", "dnl", "cmyk", "rgb")
    paths = [path for folder in folders for path in folder.iterdir() if not any(word in path.name for word in others)]
    assert len(paths) > 100
    for path in paths:
        data = path.read_bytes()
        planes = oracle(data)
        band = assert_band(data, all_frequencies(probe(data).width), planes)
        assert [plane.size for plane in planes] == (band.axes["blocks"] * band.axes["frequencies"]).prod(1).tolist()


def test_photos(shared_data, oracle):
    paths = sorted(shared_data.glob("photos/*/*.jpg"))
    assert len(paths) == 12
    for path in paths:
        data = path.read_bytes()
        header, planes = probe(data), oracle(data)
        assert_band(data, SPEC, planes, threads=2)
        assert_band(data, all_frequencies(min(header.width, header.height)), planes)


@pytest.mark.parametrize("colour", [(128, 128, 128), (255, 0, 0)])
@pytest.mark.parametrize("subsampling", [0, 2])
def test_a_flat_picture_on_which_guesses_never_resynchronise(oracle, colour, subsampling):
    flat = picture(400, 400)
    flat.paste(colour, (0, 16, 400, 400))
    for optimize in False, True:
        data = encode(flat, subsampling=subsampling, optimize=optimize)
        assert_band(data, SPEC, oracle(data), threads=3)


def test_a_block_with_63_correction_bits(oracle):
    rng = np.random.default_rng(0)
    planes = [rng.integers(2, 8, (4, 4, 64))]
    planes[0][::2, :, 63] = 1
    passes = [Pass((0,), 0, 0), Pass((0,), 1, 63, False, 1), Pass((0,), 1, 63, True, 0)]
    data = write_jpeg(rng, 32, 32, [(1, 1)], planes, passes, 0, progressive=True)
    assert_band(data, SPEC, oracle(data))


def test_fine_refinements_are_skipped_and_hardly_matter(monkeypatch):
    image, scans, read_ac = picture(1400, 1100), [], progressive.read_ac
    monkeypatch.setattr(progressive, "read_ac", lambda *arguments: scans.append(1) or read_ac(*arguments))
    result = front_end(encode(image, quality=95, progressive=True))
    assert len(scans) < 8
    assert distance(result, front_end(encode(image, quality=95))) < 1


@pytest.mark.parametrize("is_progressive", [False, True])
def test_a_lost_restart_interval_spoils_only_itself(is_progressive):
    data = encode(picture(256, 256), restart_marker_rows=1, progressive=is_progressive)
    damaged = data[: data.index(b"\xff\xd3")] + data[data.index(b"\xff\xd4") :]
    changed = np.abs(front_end(damaged) - front_end(data)).max(axis=(1, 2)) > 0
    assert 0 < changed.sum() < 9
