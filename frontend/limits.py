"""How much one image may ask for. Anything past these is refused before it is decoded."""

from ..common.errors import ImageTooLarge

MAX_BYTES = 32 * 2**20
MAX_PIXELS = 256_000_000
MAX_SCANS = 100  # encoders write about ten, and libjpeg's tools no more than this
MAX_SEGMENTS = 4096  # of a JPEG, tables included; 32 MiB of metadata fits in 512
MAX_STRAY_BYTES = 2**20  # between those segments
MAX_CHUNKS = 40_000  # of a PNG; libpng writes 32 MiB in 4,096
MAX_RLE_PIXELS = 16_000_000  # of a run-length coded BMP, which Pillow decodes in Python


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageTooLarge(
            f"the image is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
        )
