"""A TIFF's first page. Pillow turns it upright as it decodes."""

import io
import operator

from PIL import ExifTags, Image, TiffImagePlugin

from ...common.errors import CorruptImage, UnsupportedImage, cut_short

_Tag = ExifTags.Base
_USUAL_TILE = 2048**2


def open_tiff(data: memoryview) -> Image.Image:
    """Refuses from the header what would be decoded in part, or in more memory than its size accounts for."""
    file = io.BytesIO(data)
    tags = TiffImagePlugin.ImageFileDirectory_v2(bytes(data[: 16 if b"+" in bytes(data[:4]) else 8]))
    if tags.next + 2 > len(data):  # the directory often comes last
        raise cut_short("TIFF")
    file.seek(tags.next)
    tags.load(file)
    is_preview = tags.get(_Tag.NewSubfileType) == 1 and _Tag.SubIFDs in tags
    if is_preview or _Tag.DNGVersion in tags or data[8:11] == b"CR\2":
        raise UnsupportedImage("the file is a camera raw image; export it as JPEG")
    for starts, lengths in (_Tag.StripOffsets, _Tag.StripByteCounts), (_Tag.TileOffsets, _Tag.TileByteCounts):
        if max(map(operator.add, tags.get(starts, ()), tags.get(lengths, ())), default=0) > len(data):
            raise cut_short("TIFF")
    file.seek(0)
    image = TiffImagePlugin.TiffImageFile(file)
    pixels = image.width * image.height
    if image.info["compression"] == "raw" and pixels > 8 * len(data):
        raise cut_short("TIFF")
    if tags.get(_Tag.TileWidth, 0) * tags.get(_Tag.TileLength, 0) > max(2 * pixels, _USUAL_TILE):
        raise CorruptImage("the TIFF file is corrupt (its tiles are far larger than its picture); save it again")
    return image
