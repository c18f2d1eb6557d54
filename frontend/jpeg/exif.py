"""A JPEG's orientation as Pillow's `exif_transpose` finds it, without the cost of parsing every other tag."""

import re
import struct

_ORIENTATION_TAG = 0x0112
_INTEGER_FORMATS = {3: "H", 4: "L", 6: "b", 8: "h", 9: "l"}  # by TIFF field type
_BYTE_ORDERS = {b"II": "<", b"MM": ">"}
_IN_XMP = re.compile(rb'tiff:Orientation(?:="|>)([0-9])')


def find_orientation(exif: memoryview | None, xmp: memoryview | None) -> int:
    """1 to 8. Metadata that is absent or damaged means upright."""
    value = _from_tiff(exif) if exif else None
    if value is None and xmp and (match := _IN_XMP.search(xmp)):
        value = int(match[1])
    return value if value is not None and 1 <= value <= 8 else 1


def _from_tiff(tiff: memoryview) -> int | None:
    if tiff[:6] == b"Exif\0\0":  # some writers repeat the segment's name
        tiff = tiff[6:]
    try:
        order = _BYTE_ORDERS[bytes(tiff[:2])]
        (directory,) = struct.unpack_from(order + "L", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
    except (KeyError, struct.error):
        return None
    entries = tiff[directory + 2 :]
    for tag, kind, _, value in struct.iter_unpack(order + "HHL4s", entries[: 12 * min(count, len(entries) // 12)]):
        if tag == _ORIENTATION_TAG and kind in _INTEGER_FORMATS:
            return struct.unpack_from(order + _INTEGER_FORMATS[kind], value)[0]
    return None
