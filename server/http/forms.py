"""A multipart body's files and options, kept in memory. Starlette's parser would spool them to disk."""

from collections.abc import AsyncIterable, Callable
from typing import Any, NamedTuple

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from ..errors import BadQuery, BadUpload

MAX_OTHER_FIELDS = 256  # each costs time on the event loop
MAX_VALUE = 1024  # bytes, of such a field
_DISPOSITION = b"content-disposition"


class FormParts(NamedTuple):
    files: list[memoryview]  # the fields named `file`
    fields: list[tuple[str, str]]  # the others, by name


def form_boundary(content_type: bytes) -> bytes | None:
    if content_type[:19].lower() != b"multipart/form-data":
        return None
    return parse_options_header(content_type)[1].get(b"boundary")


class Form:
    def __init__(self, boundary: bytes, check_count: Callable[[int], None]) -> None:
        """`check_count` is told how many files there are as each begins, and may refuse."""
        self._boundary = boundary
        self._check_count = check_count
        self._files: list[bytearray] = []
        self._others: list[tuple[str, bytearray]] = []
        self._header = bytearray()
        self._name = b""
        self._ended = False

    async def read(self, chunks: AsyncIterable[bytes]) -> FormParts:
        callbacks: Any = {
            "on_part_begin": self._begin_part,
            "on_header_field": self._add_to_header,
            "on_header_value": self._add_to_header,
            "on_header_end": self._end_header,
            "on_headers_finished": self._end_headers,
            "on_part_data": self._add_to_part,
            "on_end": self._end,
        }
        try:
            parser = MultipartParser(self._boundary, callbacks)
            async for chunk in chunks:
                parser.write(chunk)
        except FormParserError:
            raise BadUpload("the body does not match its multipart Content-Type; let the client set that") from None
        if not self._ended:
            raise BadUpload("the multipart body ends before its closing boundary; send it again")
        if not self._files:
            raise BadUpload("the form has no field named 'file'; send each image under that name")
        for name, value in self._others:
            if len(value) > MAX_VALUE:
                raise BadQuery(f"the field {name[:40]!r} is too long for an option; send each image as 'file'")
        files = [memoryview(file).toreadonly() for file in self._files]
        return FormParts(files, [(name, value.decode(errors="replace").strip("\r\n")) for name, value in self._others])

    def _begin_part(self) -> None:
        self._name = b""

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _end_header(self) -> None:
        name, value = self._header[: len(_DISPOSITION)], bytes(self._header[len(_DISPOSITION) :])
        if name.lower() == _DISPOSITION:
            self._name = parse_options_header(value)[1].get(b"name", b"")
        self._header.clear()

    def _end_headers(self) -> None:
        if self._name != b"file":
            self._others.append((self._name.decode(errors="replace"), bytearray()))
            if len(self._others) > MAX_OTHER_FIELDS:
                raise BadUpload("the form has too many fields that are not named 'file'; leave them out")
        else:
            self._check_count(len(self._files) + 1)
            self._files.append(bytearray())

    def _add_to_part(self, data: bytes, start: int, end: int) -> None:
        if self._name == b"file":
            self._files[-1] += memoryview(data)[start:end]
        else:
            value = self._others[-1][1]
            value += data[start : min(end, start + MAX_VALUE + 1 - len(value))]

    def _end(self) -> None:
        self._ended = True
