"""The model gets the picture that a person sees, in serving and in training."""

import io
import struct
import zlib
from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from plain_frontend import SPEC, chunk, distance, encode, front_end, make_spec, picture

from dcformer.common import errors
from dcformer.frontend.decoding import decode
from dcformer.frontend.image import needs_pixels, probe, read

PICTURE = picture(64, 48)
GRAY = PICTURE.convert("L")
LEVELS = np.asarray(GRAY)
FADE = Image.linear_gradient("L").resize(PICTURE.size)
HOLE = FADE.point(lambda level: 255 * (level > 100))
PNG = encode(PICTURE, "PNG")


@pytest.fixture
def check(tmp_path):
    def check(data, expected, within=0.0):
        assert probe(data)[:2] == expected.size
        assert (
            distance(front_end(data), front_end(encode(expected.convert("RGB"), "PNG"))) < 2 * within + 0.6
        )  # rounding
        (tmp_path / "image").write_bytes(data)
        trained_on, _ = decode(tmp_path / "image", 1000)
        assert distance(np.asarray(trained_on, float), np.asarray(expected.convert("RGB"), float)) <= within

    return check


def with_alpha(image, alpha):
    image = image.copy()
    image.putalpha(alpha)
    return image


def on_white(image, alpha):
    share = np.asarray(alpha)[..., None] / 255
    return Image.fromarray((np.asarray(image.convert("RGB")) * share + 255 * (1 - share)).round().astype(np.uint8))


def keyed(image, key):
    return Image.composite(image, Image.new(image.mode, image.size, key), HOLE)


def png_of_16_bit_rgb(values, key):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = chunk(b"IHDR", struct.pack(">IIB4B", *PICTURE.size, 16, 2, 0, 0, 0))
    return PNG[:8] + header + chunk(b"tRNS", struct.pack(">3H", *key)) + chunk(b"IDAT", zlib.compress(rows)) + PNG[-12:]


def heic(image):
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=95)
    return file.getvalue()


@pytest.mark.parametrize("format", ["PNG", "WEBP", "TIFF", "BMP", "AVIF", "HEIC"])
def test_alpha_is_flattened_on_white(check, format):
    image = with_alpha(PICTURE, FADE)
    data = (
        heic(image)
        if format == "HEIC"
        else encode(image, format, lossless=True, **{"AVIF": {"quality": 95}}.get(format, {}))
    )
    check(data, on_white(PICTURE, FADE), 3 if format in ("AVIF", "HEIC") else 0.5)


def test_other_forms_of_transparency_are_flattened_too(check):
    indexed = PICTURE.quantize(200)
    spare = indexed.copy()
    spare.putpalette([*indexed.getpalette()[:600], 1, 2, 3])
    spare.paste(200, mask=ImageOps.invert(HOLE))
    for format in "PNG", "TIFF":
        check(encode(with_alpha(GRAY, FADE), format), on_white(GRAY, FADE), 0.5)
    for format in "PNG", "GIF":
        check(
            encode(spare, format, transparency=200),
            on_white(indexed, HOLE),
        )
        check(encode(keyed(GRAY, 0), format, transparency=0), on_white(GRAY, HOLE))
    check(encode(with_alpha(indexed, FADE), "TIFF"), on_white(indexed, FADE), 0.5)
    check(
        encode(indexed, "PNG", transparency=bytes([128] * 200)), on_white(indexed, Image.new("L", GRAY.size, 128)), 0.5
    )
    check(encode(keyed(PICTURE, (1, 2, 3)), "PNG", transparency=(1, 2, 3)), on_white(PICTURE, HOLE))
    deep = np.where(np.asarray(HOLE), LEVELS.astype(np.uint16) * 257, 300).astype(np.uint16)
    check(encode(Image.fromarray(deep), "PNG", transparency=300), on_white(GRAY, HOLE))
    check(png_of_16_bit_rgb(np.stack([deep] * 3, 2), (300,) * 3), on_white(GRAY, HOLE))


def test_a_bmp_whose_fourth_bytes_are_all_zero_is_opaque(check):
    check(encode(with_alpha(PICTURE, 0), "BMP"), PICTURE)


def test_a_gif_is_white_around_a_small_first_frame(check):
    data, page = encode(GRAY, "GIF"), Image.new("L", (80, 60), 255)
    page.paste(GRAY)
    check(data[:6] + struct.pack("<HH", 80, 60) + data[10:], page)


@pytest.mark.parametrize("format", ["GIF", "TIFF", "AVIF", "PNG"])
def test_the_first_frame_is_answered(check, format):
    options = {"quality": 100} if format == "AVIF" else {}
    check(encode(GRAY, format, save_all=True, append_images=[FADE], **options), GRAY, format == "AVIF")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(check, orientation):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(encode(PICTURE, "PNG", orientation))))
    check(encode(PICTURE, "AVIF", orientation, quality=95, speed=10), upright, 3)
    for compression in "raw", "tiff_lzw":
        check(encode(PICTURE, "TIFF", orientation, compression=compression), upright)


def test_a_damaged_orientation_means_upright(check):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 1, 0x0112, 5, 0, 0) + bytes(4)
    check(encode(PICTURE, "WEBP", lossless=True, exif=exif), PICTURE)


DEPTHS = {
    "16": LEVELS.astype("<u2") * 257,
    "16-big-endian": (LEVELS.astype("u2") * 257).astype(">u2"),
    "32-of-8": LEVELS.astype("i4"),
    "32-of-16": LEVELS.astype("i4") * 257,
    "float": LEVELS.astype("f4") / 255,
    "float-of-8": LEVELS.astype("f4"),
}


@pytest.mark.parametrize("depth", DEPTHS)
def test_deep_samples_are_scaled(check, depth):
    check(encode(Image.fromarray(DEPTHS[depth]), "TIFF"), GRAY)


def test_samples_in_no_usual_range_span_black_to_white(check):
    data = encode(Image.fromarray(LEVELS.astype("i4") * 8 - 1000), "TIFF")
    check(data, ImageOps.autocontrast(GRAY), 1)


def test_other_kinds_of_tiff(check):
    check(encode(Image.fromarray(65535 - DEPTHS["16"]), "TIFF", tiffinfo={262: 0}), GRAY)  # zero is white
    check(encode(PICTURE, "TIFF", big_tiff=True), PICTURE)
    check(encode(PICTURE.convert("CMYK"), "TIFF"), PICTURE)
    check(encode(PICTURE.convert("LAB"), "TIFF"), PICTURE, 2)
    check(encode(GRAY.convert("1"), "TIFF", compression="group4"), GRAY.convert("1"))


@pytest.mark.parametrize(
    "options", [("GIF", {}), ("BMP", {}), ("AVIF", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"})], ids=str
)
def test_a_cut_file_of_any_format_is_refused(options):
    data = encode(PICTURE, options[0], **options[1])
    with pytest.raises(errors.TruncatedImage):
        front_end(data[: len(data) * 3 // 4])


LARGE = b" " * (3 << 20)
TURNED_XMP = zlib.compress(LARGE + b'<x tiff:Orientation="6"/>')
TURNED_EXIF = b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 1, 0x0112, 3, 1, 6) + bytes(4)


@pytest.mark.parametrize("at", [33, -12], ids=["before-the-pixels", "after-them"])
@pytest.mark.parametrize(
    ("extra", "turned"),
    [
        (chunk(b"iCCP", b"profile\0\0" + zlib.compress(LARGE)), False),
        (chunk(b"zTXt", b"workflow\0\0" + zlib.compress(LARGE)) * 30, False),
        (chunk(b"tEXt", b"Comment\0edited")[:-4] + bytes(4), False),
        (chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + TURNED_XMP), True),
        (
            chunk(
                b"zTXt",
                b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n32\n" + TURNED_EXIF.hex().encode() + LARGE),
            ),
            True,
        ),
    ],
    ids=["icc", "much-text", "bad-checksum", "xmp", "hexadecimal-exif"],
)
def test_a_pngs_metadata_never_has_it_refused(check, extra, turned, at):
    check(PNG[:at] + extra + PNG[at:], PICTURE.transpose(Image.Transpose.ROTATE_270) if turned else PICTURE)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"orientation": 6}], ids=str)
def test_a_thumbnail_gives_what_its_pixels_give(options):
    data = encode(picture(300, 191), **options)
    pixels = encode(Image.open(io.BytesIO(data)), "PNG", options.get("orientation"))
    assert np.array_equal(front_end(data), front_end(pixels))


def test_what_counts_as_a_thumbnail_follows_the_models_size():
    header = probe(encode(picture(300, 192)))
    assert not needs_pixels(header, SPEC)
    assert needs_pixels(header, make_spec(resize=384, crop=384))


def test_a_thumbnail_that_only_our_reader_takes_is_answered():
    data = encode(PICTURE)
    odd = data[:2] + b"\xff\xf0\0\2" + data[2:]  # a reserved marker
    assert distance(front_end(odd), front_end(data)) < 1.2


PHOTO = picture(320, 240)
CODINGS = {
    "baseline": encode(PHOTO),
    "restarts": encode(PHOTO, restart_marker_rows=1),
    "progressive": encode(PHOTO, progressive=True),
    "gray": encode(PHOTO.convert("L")),
    "low": encode(picture(900, 144)),
    "cmyk": encode(PHOTO.convert("CMYK")),
    "progressive-cmyk": encode(Image.merge("CMYK", [*PHOTO.split(), PHOTO.convert("L")]), progressive=True),
    "rgb": encode(PHOTO, keep_rgb=True),
}


def check_cuts(data, file):
    whole = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    for ending in b"", bytes(5000):
        for lost in 2, 10, len(data) // 200:
            assert distance(front_end(data[:-lost] + ending), front_end(data)) < 1
            file.write_bytes(data[:-lost] + ending)
            assert (np.asarray(decode(file, 1000)[0]) == whole)[:-32].all()
        file.write_bytes(data[: -len(data) // 60] + ending)
        for reader in (lambda: front_end(file.read_bytes())), (lambda: decode(file, 1000)):
            with pytest.raises(errors.TruncatedImage):
                reader()


@pytest.mark.parametrize("coding", CODINGS)
def test_a_jpeg_may_lack_under_a_hundredth(coding, tmp_path):
    check_cuts(CODINGS[coding], tmp_path / "cut.jpg")


def test_real_files_may_lack_their_last_bytes(shared_data):
    for path in shared_data / "jpeg/forms/arithmetic.jpg", min(shared_data.glob("photos/12mp/*")):
        data = path.read_bytes()
        assert np.array_equal(front_end(data[:-10]), front_end(data))
        with pytest.raises(errors.TruncatedImage):
            front_end(data[: len(data) * 97 // 100])


@pytest.mark.parametrize(("resize", "stretch"), [(37, False), (37, True), (29, False)])
@pytest.mark.parametrize(("size", "orientation"), [((900, 701), 1), ((333, 250), 6), ((20, 31), 3)], ids=str)
def test_an_exact_spec_gets_torchvisions_own_pixels(size, orientation, resize, stretch):
    from torchvision.transforms import functional

    spec = replace(SPEC, resize=resize, crop=32, stretch=stretch, exact=True)
    data = encode(picture(*size), orientation=orientation)
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    expected = functional.center_crop(functional.resize(image, [resize] * (1 + stretch), Image.Resampling.BICUBIC), 32)
    assert needs_pixels(probe(data), spec)
    assert np.array_equal(read(data, probe(data), spec).picture, expected)
