"""On a GPU, a file gives what the host's reader and resampler give, or is left to them."""

import io
from dataclasses import replace

import numpy as np
import pytest
from jpeg_writer import random_jpeg
from PIL import Image
from plain_frontend import SPEC, encode, picture
from service import serving

import dcformer
from dcformer.frontend.errors import ImageError
from dcformer.runtime.cuda.devices import find_gpus, has_gpu

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not has_gpu() or find_gpus()[0].capability < (8, 0), reason="needs an Ampere GPU or later"),
]
PLAIN = replace(SPEC, grain=False)  # grain sets in at a threshold, and so would hide how close the rest is
PASSES = PLAIN.with_grid(40, 40), PLAIN


def errors(files, specs=PASSES):
    from gpu_front_end import errors

    return errors(files, specs, "cuda", find_gpus()[0].multiprocessors)


def turned(size, orientation):
    return encode(picture(*size), orientation=orientation)


def scores(model, files):
    outcomes = [model.start_scores(data) for data in files]
    return [outcome.exception() or outcome.result().scores for outcome in outcomes]


def test_any_size_quality_sampling_and_orientation():
    random = np.random.default_rng(0)
    files = [
        encode(
            picture(*random.integers(1, 900, 2).tolist()).convert("L" if n % 7 == 0 else "RGB"),
            quality=int(random.integers(5, 96)),
            subsampling=n % 3,
            optimize=n % 2 == 0,
            restart_marker_blocks=int(random.choice([0, 0, 1, 7, 100])),
        )
        for n in range(24)
    ]
    found = errors([*files, *(turned((700, 300), orientation) for orientation in range(1, 9))])
    assert None not in found and max(found) < 0.05


def test_random_sampling_factors_and_tables():
    files = [random_jpeg(np.random.default_rng(n), 10 + n, 160 - n, False)[0] for n in range(150)]
    found = [error for n in range(0, 150, 30) for error in errors(files[n : n + 30]) if error is not None]
    assert len(found) > 15 and max(found) < 0.5


def test_other_filters_blocks_and_grain():
    data = [turned((640, 480), 6)]
    assert errors(data, [replace(PLAIN, filter="bilinear", stretch=True)])[0] < 0.05
    assert errors(data, [replace(PLAIN, scales=(replace(PLAIN.scales[0], samples=8, grid=(20, 20)),))])[0] < 0.05
    from gpu_front_end import grids

    ((grainy,),), ((plain,),) = grids(data, [SPEC], "cuda"), grids(data, [PLAIN], "cuda")
    assert 0.1 < (grainy - plain).std() < 1


def test_real_photos_are_read_on_the_gpu(shared_data):
    paths = [*sorted(shared_data.glob("photos/*/*")), *sorted(shared_data.glob("imagenet/native/*/*"))[:100]]
    files = [path.read_bytes() for path in paths if "progressive" not in Image.open(path).info]
    found = [error for n in range(0, len(files), 32) for error in errors(files[n : n + 32]) if error is not None]
    assert len(found) >= 0.97 * len(files) and max(found) < 0.1


def test_damaged_and_flat_files_get_the_hosts_answer_or_its_error(tiny_bundle):
    random, files = np.random.default_rng(0), [encode(Image.new("RGB", (3000, 2000), (200, 30, 90)))]
    for n in range(200):
        data = bytearray(encode(picture(300, 200), restart_marker_rows=n % 2))
        start = int(random.integers(700, len(data) - 10))
        data[start : start + int(random.choice([1, 50, 3000]))] = random.bytes(n % 3)
        files.append(bytes(data).removesuffix(b"\xff\xd9") + b"\xff\xd9")
    with dcformer.load(tiny_bundle, backend="torch") as model:
        found = scores(model, files)
        model.device.reads_jpeg = False
        expected = scores(model, files)
    assert 10 < sum(isinstance(each, ImageError) for each in expected) < 190
    for ours, hosts in zip(found, expected, strict=True):
        assert str(ours) == str(hosts) if isinstance(hosts, ImageError) else abs(ours - hosts).max() < 0.05


def test_a_batch_of_files_too_large_for_one_upload_and_through_other_processes(tiny_bundle):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3000, 4000, 3), np.uint8))
    Image.blend(picture(4000, 3000), noise, 0.6).save(file := io.BytesIO(), "JPEG", quality=93)
    files = [file.getvalue(), turned((300, 200), 3)] * 8
    assert len(files[0]) > 6 << 20
    with dcformer.load(tiny_bundle, backend="torch") as model:
        together, alone = scores(model, files), [scores(model, [data])[0] for data in files[:2]]
    np.testing.assert_allclose(together, alone * 8, atol=0.01)
    with serving("--model", tiny_bundle, "--backend", "torch", "--workers", 2) as service:
        for data, expected in zip(files[:4], alone * 2, strict=True):
            reply = service.classify(data)
            assert reply.json()["predictions"][0]["score"] == pytest.approx(expected.max(), abs=0.01)
            assert "resample" not in reply.headers["server-timing"]
