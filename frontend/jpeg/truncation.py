"""Whether a JPEG that ends early still holds enough of its picture. The blocks that it lacks are left gray."""

import numpy as np

from ...common.errors import cut_short
from ..formats.pillow import open_image, translated_errors
from .markers import Body, Frame, Scan

ENOUGH = -1  # what a reader returns when the data lasts as far as it is needed
END_MARKER = b"\xff\xd9"
_MOST_MISSING = 0.01
_FILLER = bytes(range(1, 255)) * 8  # any data that holds no marker


def has_every_scan(frame: Frame, body: Body) -> bool:
    """Whether the scans go down to the last bit of every coefficient."""
    done = dict.fromkeys(range(len(frame.components)), 0)
    for scan in body.scans:
        for plane in scan.planes:
            done[plane] |= scan.positions if scan.shift == 0 else 0
    return all(positions == 2**64 - 1 for positions in done.values())


def check_reach(frame: Frame, body: Body, scan: Scan, reached: int) -> None:
    """Refuse a file whose `scan` ends at MCU `reached`, unless it lacks under 1% of its picture."""
    if scan is not body.scans[-1] or not has_every_scan(frame, body):
        raise cut_short()
    height, width = _mcu_size(frame, scan)
    top, left = reached // scan.columns * height, reached % scan.columns * width
    area = top * frame.width + min(height, frame.height - top) * left
    held = min(area / (frame.height * frame.width), 1)
    if scan.first or scan.refines:  # it only adds detail, so it counts for its share of the data
        *others, last = (int(each.bounds[-1] - each.bounds[0]) for each in body.scans)
        held = (sum(others) + last) / (sum(others) + last / held) if held and last else 0
    if held <= 1 - _MOST_MISSING:
        raise cut_short()


def check_by_decoding(frame: Frame, body: Body, file: bytes) -> None:
    """For what our reader does not take: the data ends at the first MCU that changes when more is appended."""
    if not has_every_scan(frame, body):
        raise cut_short()
    scan, file = body.scans[-1], file.rstrip(b"\0\xff")  # a download that stopped may be filled with zeros
    height, width = _mcu_size(frame, scan)
    middles = np.minimum(
        np.arange(scan.rows) * height + height // 2, frame.height - 1
    )  # clear of the next MCU's chroma

    def decoded(ending: bytes) -> np.ndarray:
        with translated_errors("JPEG"):
            image = open_image(file + ending + END_MARKER, "JPEG")
            return np.concatenate([np.asarray(image.crop((0, y, frame.width, y + 1))) for y in middles.tolist()])

    changed = np.atleast_3d(decoded(b"") != decoded(_FILLER)).any(2)
    row, column = divmod(int(changed.argmax()), frame.width)
    check_reach(
        frame, body, scan, row * scan.columns + (column + 1) // width if changed.any() else scan.rows * scan.columns
    )


def _mcu_size(frame: Frame, scan: Scan) -> tuple[int, int]:
    """Height and width in pixels."""
    _, down, across, _ = frame.components[scan.planes[0]] if len(scan.planes) == 1 else (0, 1, 1, 0)
    return 8 * frame.down // down, 8 * frame.across // across
