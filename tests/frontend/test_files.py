"""Files as people save them, and as they break."""

import csv
import io
import struct
import sys
import tracemalloc

import numpy as np
import pillow_heif
import pytest
from jpeg_writer import Pass, segment, write_jpeg
from PIL import Image
from plain_frontend import SPEC, chunk, distance, encode, front_end, make_spec, picture, twin

from dcformer.common import errors
from dcformer.frontend import limits
from dcformer.frontend.dct import block_matrix
from dcformer.frontend.image import probe, read, resample

PICTURE = picture(120, 90)
BASELINE, PROGRESSIVE, PNG = encode(PICTURE), encode(PICTURE, progressive=True), encode(PICTURE, "PNG")
GIF, BMP = encode(PICTURE, "GIF"), encode(PICTURE.convert("P"), "BMP")
CAUSES = {
    "empty.jpg": "empty",
    "web-page.jpg": "HTML",
    "claims-65500x65500.jpg": "megapixels",
    "zero-width.jpg": "width is zero",
}


def patched(data, marker, offset, replacement):
    """`data` with other bytes at `offset` in the contents of its first segment with that marker."""
    at = data.index(bytes([0xFF, marker])) + 4 + offset
    return data[:at] + bytes(replacement) + data[at + len(replacement) :]


def with_segments(data, extra):
    return data[:2] + extra + data[2:]


def png_claiming(width, height):
    return PNG[:8] + chunk(b"IHDR", struct.pack(">II", width, height) + PNG[24:29]) + PNG[33:]


def heic(image, **options):
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, quality=95, **options)
    return file.getvalue()


def clipped_rgb(coefficients):
    """The suite is black on white, where the twin clips the filter's overshoot after each step."""
    matrix = block_matrix(SPEC.scales[0], 4).reshape(48, 48)
    return (coefficients @ np.linalg.inv(matrix).T).clip(-128, 127)


def test_forms(shared_data):
    folder = shared_data / "jpeg/forms"
    clean = (folder / "clean.jpg").read_bytes()
    rows = list(csv.reader((folder / "expected.csv").read_text().splitlines()))[1:]
    assert len(rows) > 50
    for name, expected in rows:
        data = (folder / name).read_bytes()
        if expected == "refuse":
            with pytest.raises(errors.ImageError, match=CAUSES.get(name, "truncated")):
                front_end(data)
        elif expected == "own":
            assert distance(front_end(data), twin(data)) < 1.3, name
        else:
            assert probe(data)[:2] == probe(clean)[:2], name
            assert distance(front_end(data), twin(clean)) < 4, name


def test_the_suite_is_answered_wherever_pillow_answers(shared_data):
    paths = sorted(shared_data.glob("jpeg/suite/*/*"))
    assert len(paths) > 200
    for path in paths:
        try:
            expected = twin(path.read_bytes())
        except OSError:
            cause = "12-bit" if "x12_" in path.name else "DNL" if "dnl" in path.name else "lossless"
            with pytest.raises(errors.UnsupportedImage, match=cause):
                front_end(path.read_bytes())
        else:
            assert distance(clipped_rgb(front_end(path.read_bytes())), clipped_rgb(expected)) < 7, path


def test_lossless_jpeg():
    frame, table = struct.pack(">BHHB3B", 8, 2000, 2000, 1, 1, 0x11, 0), [0, 1, *bytes(15), 0]
    data = b"\xff\xd8" + segment(0xC3, frame) + segment(0xC4, table) + segment(0xDA, [1, 1, 0, 1, 0, 0])
    assert not front_end(data + bytes(2000 * 2000 // 8) + b"\xff\xd9").any()  # mid gray


@pytest.mark.parametrize(
    "data",
    [
        *(encode(PICTURE.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGBA")),
        encode(Image.fromarray(np.asarray(PICTURE.convert("L"), np.uint16) * 257), "PNG"),
        encode(PICTURE, "WEBP", orientation=6),
        encode(PICTURE, "WEBP", lossless=True),
        encode(PICTURE, "WEBP", save_all=True, append_images=[picture(120, 90, 1)]),
        encode(PICTURE.convert("CMYK"), orientation=3, progressive=True),
        encode(PICTURE, keep_rgb=True),
    ],
    ids=lambda _: "",
)
def test_what_pillow_decodes(data):
    assert distance(front_end(data), twin(data)) < 0.7


def test_a_large_cmyk_jpeg_is_decoded_at_a_fraction_of_its_size():
    data = encode(picture(2105, 2003).convert("CMYK"), orientation=8)
    assert distance(front_end(data), twin(data)) < 1.2


def test_heic(monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = heic(PICTURE, exif=exif.tobytes())
    assert probe(data)[:2] == (90, 120)
    assert distance(front_end(data), twin(encode(PICTURE, "PNG", orientation=6))) < 3
    with pytest.raises(errors.TruncatedImage):
        front_end(data[: len(data) // 2])
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(errors.UnsupportedImage, match=r"dcformer\[heic\]"):
        probe(data)


def tiff(order, kind, value):
    return (
        (b"II" if order == "<" else b"MM") + struct.pack(order + "HIHHHI", 42, 8, 1, 0x0112, kind, 1) + value + bytes(4)
    )


XMP = segment(0xE1, b'http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation="8"/>')


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    ("data", "turned"),
    [
        (with_segments(BASELINE, segment(0xE1, b"Exif\0\0" + tiff(">", 3, b"\0\6\0\0"))), True),
        (with_segments(BASELINE, segment(0xE1, b"Exif\0\0" + tiff("<", 4, b"\5\0\0\0"))), True),
        (with_segments(BASELINE, segment(0xE1, b"Exif\0\0Exif\0\0" + tiff("<", 3, b"\7\0\0\0"))), True),
        (with_segments(BASELINE, segment(0xE1, b"Exif\0\0" + tiff("<", 3, b"\x09\0\0\0"))), False),
        (with_segments(BASELINE, segment(0xE1, b"Exif\0\0" + tiff("<", 3, b"\6\0\0\0")[:15])), False),
        (with_segments(BASELINE, XMP), True),
        (with_segments(BASELINE, XMP + segment(0xE1, b"Exif\0\0" + tiff("<", 3, b"\1\0\0\0"))), False),
        (PNG[:-12] + chunk(b"eXIf", tiff("<", 3, b"\6\0\0\0")) + PNG[-12:], True),
    ],
    ids=["big-endian", "long", "named-twice", "nine", "cut", "xmp", "exif-before-xmp", "after-png-pixels"],
)
def test_orientation_is_found_where_pillow_finds_it(data, turned):
    assert probe(data)[:2] == ((90, 120) if turned else (120, 90))
    assert distance(front_end(data), twin(data)) < 1.2


def without_huffman_tables(data):
    return data[: data.index(b"\xff\xc4")] + data[data.index(b"\xff\xda") :]


@pytest.mark.parametrize(
    "data",
    [
        BASELINE[:-2],
        PROGRESSIVE[:-2],
        BASELINE[:-2] + bytes(20_000),
        BASELINE + PROGRESSIVE,
        PROGRESSIVE + BASELINE[:300],
        b"\xff\xd8" + BASELINE,
        BASELINE.replace(b"\xff\xc0", b"stray\xff\xff\xff\xc0")[:-2] + b"\xff\xff\xff\xd9",
        without_huffman_tables(BASELINE),
        patched(BASELINE, 0xDA, 7, [0, 0, 0]),
        with_segments(BASELINE, segment(0xE1, b"Exif\0\0" + encode(picture(16, 16, 1)))),
        with_segments(BASELINE, segment(0xE2, b"ICC_PROFILE\0") + segment(0xED, b"Photoshop 3.0\08BIM\4\4")),
        bytearray(BASELINE),
        memoryview(bytearray(b"xx" + BASELINE))[2:],
    ],
    ids=lambda _: "",
)
@pytest.mark.parametrize("spec", [SPEC, make_spec(resize=100, crop=90)], ids=["pixels", "coefficients"])
def test_harmless_oddities_change_nothing(data, spec):
    before = bytes(data)
    assert np.array_equal(front_end(data, spec), front_end(BASELINE, spec))
    assert bytes(data) == before


TALL = picture(24, 200)  # its crop ends far above its last row


@pytest.mark.parametrize(
    "data",
    [
        encode(TALL),
        encode(TALL, restart_marker_blocks=3),
        encode(TALL, progressive=True),
        encode(TALL, progressive=True, restart_marker_rows=1),
        encode(TALL.convert("CMYK")),
        encode(TALL, "WEBP"),
        encode(TALL.resize((8, 60)), "PNG")[:-22],  # less the checksums and the end, which hold no pixels
    ],
    ids=["baseline", "restarts", "progressive", "progressive-restarts", "cmyk", "webp", "png"],
)
def test_a_file_that_lacks_more_than_a_hundredth_is_refused_wherever_it_is_cut(data):
    for length in range(12, len(data) - (len(data) // 80 + 2 if data[0] == 0xFF else 2)):
        with pytest.raises(errors.TruncatedImage):
            front_end(data[:length])


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}])
def test_a_cut_file_is_refused_even_with_an_end_marker(options):
    data = encode(PICTURE, **options)
    with pytest.raises(errors.TruncatedImage):
        front_end(data[: len(data) * 3 // 4] + b"\xff\xd9")


def test_a_cut_file_is_refused_even_when_filled_with_zeros():
    with pytest.raises(errors.TruncatedImage):
        front_end(BASELINE[: len(BASELINE) // 2] + bytes(20_000))


def many_scans(count):
    rng, passes = np.random.default_rng(0), [Pass((0,), 0, 0)] + [Pass((0,), 1, 63)] * (count - 1)
    return write_jpeg(rng, 8, 8, [(1, 1)], [np.zeros((1, 1, 64), int)], passes, 0, progressive=True)


def tiff_with_tiles(side):
    tags = {256: 16, 257: 16, 258: 8, 259: 8, 262: 1, 322: side, 323: side, 324: 8, 325: 8}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


LUMA_SCAN = segment(0xDA, [1, 1, 0, 0, 63, 0])
REFUSALS = {
    "empty": (b"", errors.EmptyImage),
    "JPEG 2000": (b"\0\0\0\x0cjP  ", errors.UnsupportedImage),
    "camera raw": (encode(PICTURE, "TIFF", tiffinfo={50706: b"\1\4\0\0"}), errors.UnsupportedImage),
    "tiles are far larger": (tiff_with_tiles(8192), errors.CorruptImage),
    "GIF file is truncated": (GIF[:6] + b"\x80\x3e" * 2 + GIF[10:], errors.TruncatedImage),
    "65535x65535, over": (GIF[:6] + b"\xff" * 4 + GIF[10:], errors.ImageTooLarge),
    "run-length": (BMP[:18] + struct.pack("<iiHHI", 5000, 5000, 1, 8, 1) + BMP[34:], errors.ImageTooLarge),
    "HTML": (b"\n<!doctype html>", errors.UnsupportedImage),
    "not a JPEG": (b"BMW, Audi and other makes", errors.UnsupportedImage),
    "12-bit": (patched(BASELINE, 0xC0, 0, [12]), errors.UnsupportedImage),
    "DNL": (patched(BASELINE, 0xC0, 1, [0, 0]), errors.UnsupportedImage),
    "hierarchical": (BASELINE.replace(b"\xff\xc0", b"\xff\xc5"), errors.UnsupportedImage),
    "fractional": (patched(BASELINE, 0xC0, 10, [0x31]), errors.UnsupportedImage),
    "width is zero": (patched(BASELINE, 0xC0, 3, [0, 0]), errors.CorruptImage),
    "sampling factor is": (patched(BASELINE, 0xC0, 7, [0x02]), errors.CorruptImage),
    "over 10 blocks": (patched(BASELINE, 0xC0, 7, [0x44]), errors.CorruptImage),
    "quantization table is missing": (patched(BASELINE, 0xC0, 8, [3]), errors.CorruptImage),
    "Huffman table is malformed": (patched(BASELINE, 0xC4, 1, [3, 1, 2]), errors.CorruptImage),
    "Huffman table is missing": (patched(BASELINE, 0xDA, 2, [0x33]), errors.CorruptImage),
    "component that the frame lacks": (patched(BASELINE, 0xDA, 1, [9]), errors.CorruptImage),
    "impossible range": (patched(PROGRESSIVE, 0xDA, 7, [5, 70]), errors.CorruptImage),
    "two scans": (BASELINE.replace(b"\xff\xda", 2 * LUMA_SCAN + b"\xff\xda"), errors.CorruptImage),
    "belong to no segment": (with_segments(BASELINE, b"\xff" * 2**21), errors.CorruptImage),
    "PNG file is corrupt": (PNG[:100] + bytes(50) + PNG[150:], errors.CorruptImage),
    "cannot hold 16000x16000": (patched(PROGRESSIVE, 0xC2, 1, b"\x3e\x80" * 2), errors.TruncatedImage),
    "PNG file is truncated": (png_claiming(16000, 16000)[:2000], errors.TruncatedImage),
    "32 MiB": (BASELINE + bytes(limits.MAX_BYTES), errors.ImageTooLarge),
    "16001x16000, over": (patched(BASELINE, 0xC0, 1, b"\x3e\x80\x3e\x81"), errors.ImageTooLarge),
    "90000x90000, over": (png_claiming(90000, 90000), errors.ImageTooLarge),
    "over 100 scans": (many_scans(limits.MAX_SCANS + 1), errors.ImageTooLarge),
    "too many scans": (patched(many_scans(90), 0xC2, 1, b"\x10\0" * 2) + bytes(40_000), errors.ImageTooLarge),
    "segments": (with_segments(BASELINE, segment(0xFE, b"") * limits.MAX_SEGMENTS), errors.ImageTooLarge),
    "chunks": (PNG[:33] + chunk(b"prVt", b"") * limits.MAX_CHUNKS + PNG[33:], errors.ImageTooLarge),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause_on_one_line(cause):
    data, error = REFUSALS[cause]
    with pytest.raises(error, match=cause) as raised:
        front_end(data)
    assert str(raised.value).isprintable()


def test_the_limit_on_scans_is_not_off_by_one():
    assert not front_end(many_scans(limits.MAX_SCANS)).any()


@pytest.mark.parametrize(("side", "mode", "format"), [(2000, "1", "PNG"), (100, "RGB", "AVIF")])
def test_pillows_own_pixel_limit_does_not_apply(monkeypatch, side, mode, format):
    data = encode(picture(side, side).convert(mode), format)
    expected = front_end(data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert np.array_equal(front_end(data), expected)


@pytest.mark.parametrize("size", [(1000, 1000), (6000, 5000), (65500, 8)], ids=str)
@pytest.mark.parametrize("options", [{"subsampling": 0, "restart_marker_blocks": 1}, {"progressive": True}], ids=str)
def test_memory_stays_under_the_estimate(size, options):
    data = encode(PICTURE.resize(size, Image.Resampling.NEAREST), **options)
    header, spec = probe(data), SPEC.with_grid(112, 112)
    front_end(data, spec)  # fills the caches that belong to the spec
    tracemalloc.start()
    try:
        resample(read(data, header, spec, threads=4), spec)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < header.memory
