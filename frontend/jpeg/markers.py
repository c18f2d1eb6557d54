"""A JPEG's segments (ITU-T T.81, annex B), with every field checked that a kernel relies on."""

import copy
import functools
import io
import operator
import re
import struct
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...common.errors import CorruptImage, ImageTooLarge, TruncatedImage, UnsupportedImage, cut_short
from ..limits import MAX_SCANS, MAX_SEGMENTS, MAX_STRAY_BYTES, check_pixels
from .exif import find_orientation
from .huffman import TABLE_BYTES
from .stream import PADDING, unstuff

_DHT, _SOI, _EOI, _SOS, _DQT, _DRI, _APP0, _APP1, _APP14 = 0xC4, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD, 0xE0, 0xE1, 0xEE
_METADATA = frozenset([*range(_APP1, _APP14), 0xEF, 0xFE])  # not JFIF and Adobe, which name the colour space
_FRAMES = frozenset(range(0xC0, 0xD0)) - {_DHT, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # a search steps over fill bytes, stray bytes and restart markers
_CODE_SPACE = tuple(1 << (16 - length) for length in range(1, 17))
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_MAX_SIDE = 65500  # libjpeg's
# A few bytes make a scan that visits every block. A blank picture with the usual scans takes about 20 visits a byte.
_FREE_VISITS, _VISITS_A_BYTE = 2**23, 64


class Component(NamedTuple):
    identifier: int
    down: int  # blocks in one MCU
    across: int
    quantizer: int


class Frame(NamedTuple):
    marker: int
    height: int
    width: int
    components: tuple[Component, ...]
    down: int  # the largest of the components'
    across: int

    @property
    def progressive(self) -> bool:
        return self.marker & 3 == 2

    @property
    def lossless(self) -> bool:
        return self.marker & 3 == 3

    @property
    def arithmetic(self) -> bool:
        return self.marker >= 0xC8

    def grid(self, down: int = 1, across: int = 1) -> tuple[int, int]:
        """Rows and columns of MCUs; or, given a component's sampling, of its blocks."""
        return -(-self.height * down // (8 * self.down)), -(-self.width * across // (8 * self.across))

    def blocks(self) -> int:
        return sum(operator.mul(*self.grid(each.down, each.across)) for each in self.components)


class Scan(NamedTuple):
    planes: tuple[int, ...]  # indices into the frame's components
    tables: tuple[bytes, ...]  # for each of those, its DC and then its AC Huffman table
    first: int  # zigzag positions, both included
    last: int
    refines: bool
    shift: int  # the lowest bit that the scan carries
    rows: int  # of MCUs
    columns: int
    interval: int  # MCUs between restarts
    bounds: np.ndarray  # see `unstuff`

    @property
    def positions(self) -> int:
        """As a mask."""
        return (2 << self.last) - (1 << self.first)


class Body(NamedTuple):
    stream: np.ndarray
    scans: list[Scan]
    quantizers: dict[int, np.ndarray]  # by plane, in zigzag order
    ended: bool  # the end marker is there


def _damaged(cause: str) -> CorruptImage:
    return CorruptImage(f"the JPEG is corrupt: {cause}; save it again from its source")


def _unsupported(kind: str) -> UnsupportedImage:
    return UnsupportedImage(f"{kind} is not supported; save the image as an ordinary 8-bit JPEG or as PNG")


class Segments:
    """The state of a walk through a file. It starts by reading up to the first scan."""

    frame: Frame

    def __init__(self, data: memoryview) -> None:
        self.position = 2
        self.count = self.stray = self.interval = 0
        self.huffman: dict[int, bytes] = {}  # by class and slot, as DHT numbers them
        self.quantizers: dict[int, np.ndarray] = {}
        self.jfif = False
        self.adobe_transform: int | None = None
        exif = xmp = frame = None
        while True:
            marker, start, body = self._next(data)
            if marker == _SOS:
                self.position = start
                break
            if marker is None:
                raise cut_short()
            if marker == _EOI and frame:
                raise _damaged("it ends without any picture data")
            if marker in _FRAMES:
                if frame:
                    raise _damaged("it has two frame headers")
                frame = _frame(marker, body)
            elif marker == _APP0:
                self.jfif |= body[:5] == b"JFIF\0"
            elif marker == _APP1 and exif is None and body[:6] == b"Exif\0\0":
                exif = body[6:]
            elif marker == _APP1 and body[: len(_XMP)] == _XMP:
                xmp = body
            elif marker == _APP14 and len(body) >= 12 and body[:5] == b"Adobe":
                self.adobe_transform = body[11]
        if frame is None:
            raise _damaged("it has no frame header")
        self.frame = frame
        self.orientation = find_orientation(exif, xmp)
        _check_length(frame, len(data) - self.position)

    @property
    def readable(self) -> bool:
        """Whether this is Huffman-coded DCT of gray or YCbCr. The colour space is guessed as libjpeg guesses it."""
        components = self.frame.components
        if self.frame.arithmetic or self.frame.lossless or len(components) == 4:
            return False
        if len(components) == 1 or self.jfif:
            return True
        if self.adobe_transform is not None:
            return self.adobe_transform != 0
        return bytes(each.identifier for each in components) != b"RGB"

    def body(self, data: memoryview) -> Body:
        """Find and unstuff every scan."""
        walk = copy.copy(self)
        walk.huffman, walk.quantizers = _standard_tables() | self.huffman, dict(self.quantizers)
        source, stream = np.frombuffer(data, np.uint8), np.empty(len(data) + PADDING, np.uint8)
        scans: list[Scan] = []
        quantizers: dict[int, np.ndarray] = {}
        while True:
            marker, _, header = walk._next(data)
            if marker in (None, _SOI, _EOI):
                break
            if marker != _SOS:
                continue
            if len(scans) == MAX_SCANS:
                raise ImageTooLarge(f"the JPEG has over {MAX_SCANS} scans; save it again with fewer, or as baseline")
            scans.append(walk._scan(header, source, stream))
            for plane in scans[-1].planes:
                if plane not in quantizers:
                    quantizers[plane] = walk._quantizer(plane)
                elif not self.frame.progressive:
                    raise _damaged("it has two scans of one component")
            if not self.frame.progressive and len(quantizers) == len(self.frame.components):
                marker = data[walk.position + 1] if walk.position < len(data) else None
                break
        if len(quantizers) < len(self.frame.components):
            raise cut_short()
        if sum(scan.rows * scan.columns for scan in scans) > _FREE_VISITS + _VISITS_A_BYTE * len(data):
            raise ImageTooLarge("the JPEG has too many scans for so little data; save it again as baseline")
        return Body(stream, scans, quantizers, ended=marker == _EOI)

    def bare(self, data: memoryview) -> bytes:
        """The file without the metadata and stray bytes before its first scan, for which Pillow may refuse it."""
        walk, kept = copy.copy(self), [data[:2]]
        walk.position, walk.count, walk.stray, walk.huffman, walk.quantizers = 2, 0, 0, {}, {}
        while True:
            marker, start, _ = walk._next(data)
            if marker == _SOS:
                return b"".join([*kept, data[start:]])
            if marker not in _METADATA and marker not in (_SOI, _EOI):
                kept.append(data[start : walk.position])

    def _next(self, data: memoryview) -> tuple[int | None, int, memoryview]:
        """The next marker (None where the file stops), its position and its contents. Tables take effect here."""
        self._count_one()
        horizon = self.position + 2 + MAX_STRAY_BYTES - self.stray
        match = _MARKER.search(data, self.position, horizon)
        if match is None:
            if horizon < len(data):
                raise _damaged(f"over {MAX_STRAY_BYTES} bytes belong to no segment")
            return None, len(data), data[:0]
        self.stray += match.start() - self.position
        start, self.position = match.span()
        marker = data[start + 1]
        if marker in (_SOI, _EOI):
            return marker, start, data[:0]
        self.position += max(int.from_bytes(data[start + 2 : start + 4]), 2)
        if self.position > len(data):
            return None, len(data), data[:0]
        body = data[start + 4 : self.position]
        if marker == _DHT:
            self._define_huffman(body)
        elif marker == _DQT:
            self._define_quantizers(body)
        elif marker == _DRI:
            if len(body) != 2:
                raise _damaged("its restart interval is malformed")
            self.interval = int.from_bytes(body)
        return marker, start, body

    def _count_one(self) -> None:
        self.count += 1
        if self.count > MAX_SEGMENTS:
            raise ImageTooLarge(f"the JPEG has over {MAX_SEGMENTS} segments; save it again without its metadata")

    def _define_huffman(self, body: memoryview) -> None:
        while len(body) > 16:
            self._count_one()
            counts = bytes(body[1:17])
            end = 17 + sum(counts)
            if end > min(len(body), 1 + TABLE_BYTES) or sum(map(operator.mul, counts, _CODE_SPACE)) > 1 << 16:
                raise _damaged("a Huffman table is malformed")
            self.huffman[body[0]] = bytes(body[1:end]).ljust(TABLE_BYTES, b"\0")
            body = body[end:]

    def _define_quantizers(self, body: memoryview) -> None:
        while body:
            self._count_one()
            end, kind = (129, ">u2") if body[0] >> 4 else (65, "u1")
            if end > len(body):
                raise _damaged("a quantization table is malformed")
            self.quantizers[body[0] & 15] = np.frombuffer(bytes(body[1:end]), kind)
            body = body[end:]

    def _quantizer(self, plane: int) -> np.ndarray:
        table = np.ones(64) if self.frame.lossless else self.quantizers.get(self.frame.components[plane].quantizer)
        if table is None:
            raise _damaged("a quantization table is missing")
        return table

    def _scan(self, header: memoryview, source: np.ndarray, stream: np.ndarray) -> Scan:
        frame = self.frame
        if not header or not header[0] or len(header) != 4 + 2 * header[0]:
            raise _damaged("a scan header is malformed")
        first, last, refines, shift = 0, 63, False, 0  # some phones leave these fields of a sequential scan at zero
        if frame.progressive:
            first, last, refines, shift = header[-3], header[-2], header[-1] > 15, header[-1] & 15
            if not (last == 0 if first == 0 else first <= last < 64 and header[0] == 1) or shift > 13:
                raise _damaged("a progressive scan has an impossible range")

        unused: list[int | None] = [each.identifier for each in frame.components]  # some writers number them all alike
        planes, tables = [], []
        for identifier, slots in zip(header[1:-3:2], header[2:-3:2], strict=True):
            if identifier not in unused:
                raise _damaged("a scan names a component that the frame lacks")
            planes.append(unused.index(identifier))
            unused[planes[-1]] = None
            dc = self._table(slots >> 4, needed=first == 0 and not refines)
            tables.append(dc + self._table(0x10 | slots & 15, needed=last > 0))

        members = [frame.components[plane] for plane in planes]
        if len(members) > 1 and sum(each.down * each.across for each in members) > 10:
            raise _damaged("its sampling factors make an MCU of over 10 blocks")
        rows, columns = frame.grid() if len(members) > 1 else frame.grid(members[0].down, members[0].across)
        interval = self.interval or rows * columns
        bounds = np.empty(-(-rows * columns // interval) + 1, np.int32)
        intervals, self.position = unstuff(source, self.position, stream, bounds)
        bounds.resize(intervals + 1, refcheck=False)
        return Scan(tuple(planes), tuple(tables), first, last, refines, shift, rows, columns, interval, bounds)

    def _table(self, slot: int, needed: bool) -> bytes:
        if not needed or self.frame.arithmetic or self.frame.lossless:
            return bytes(TABLE_BYTES)
        if slot not in self.huffman:
            raise _damaged("a Huffman table is missing")
        return self.huffman[slot]


def _frame(marker: int, body: memoryview) -> Frame:
    if len(body) < 6 or len(body) != 6 + 3 * body[5]:
        raise _damaged("its frame header is malformed")
    precision, height, width, count = struct.unpack_from(">BHHB", body)
    if marker & 4:
        raise _unsupported("hierarchical JPEG")
    if precision != 8:
        raise _unsupported(f"{precision}-bit JPEG")
    if width == 0:
        raise _damaged("its width is zero")
    if height == 0:
        raise _unsupported("a JPEG whose height is zero, or comes later in a DNL marker,")
    check_pixels(width, height)
    if max(width, height) > _MAX_SIDE:
        raise ImageTooLarge(f"the JPEG is {width}x{height}, over the limit of {_MAX_SIDE} pixels a side; scale it down")
    if count not in (1, 3, 4):
        raise _unsupported(f"a JPEG with {count} components")
    components = [
        Component(name, both & 15, both >> 4, slot) for name, both, slot in struct.iter_unpack("3B", body[6:])
    ]
    down, across = max(each.down for each in components), max(each.across for each in components)
    for each in components:
        if not (1 <= each.down <= 4 and 1 <= each.across <= 4):
            raise _damaged("a sampling factor is outside 1 to 4")
        if down % each.down or across % each.across:
            raise _unsupported("a JPEG with fractional subsampling")
    return Frame(marker, height, width, tuple(components), down, across)


def _check_length(frame: Frame, length: int) -> None:
    """Refuse a small file that claims a huge picture, so that work is bounded by what was sent."""
    most = length * (8 if frame.progressive else 4)  # a block takes a DC code and, in a sequential scan, an AC code
    if frame.arithmetic:  # it has no least cost a block, so allow blank pictures up to a camera's size
        most = 2**20 + 64 * length
    if frame.blocks() > most:
        raise TruncatedImage(
            f"the JPEG is truncated: {length} bytes of data cannot hold {frame.width}x{frame.height} pixels; "
            "send the whole file"
        )


@functools.cache
def _standard_tables() -> dict[int, bytes]:
    """The Huffman tables of annex K, which webcams leave out and which libjpeg writes by default."""
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "JPEG")
    return Segments(file.getbuffer()).huffman
