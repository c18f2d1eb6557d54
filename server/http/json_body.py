"""Images and options in JSON."""

import asyncio
import binascii
import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from ..errors import BadUpload, UploadTooLarge
from .route import HttpRequest

MAX_JSON = 48 << 20  # holds the largest image, as base64
MAX_JSON_VALUES = 4096  # parsed, each takes a hundred bytes and its share of the event loop's time
BOM = b"\xef\xbb\xbf"
_SMALL_JSON = 1 << 20  # more is decoded on a thread
_OBJECT = re.compile(rb"(?:%s)?\s{0,256}\{" % BOM)
_DATA_URL = re.compile(r"data:[^,]{0,256};base64,", re.IGNORECASE)


def is_object(body: memoryview) -> bool:
    """No image format starts so, and clients often declare the wrong type."""
    return bool(_OBJECT.match(body))


async def decoded[T](http: HttpRequest, length: int, decode: Callable[[], T]) -> T:
    """Run `decode` on `length` bytes of JSON, within the limits."""
    if length > MAX_JSON:
        raise UploadTooLarge(f"the request's JSON is larger than {MAX_JSON >> 20} MiB; send binary data, or split it")
    http.request.reservation.add_bytes(2 * length)  # its strings, and what they decode to
    return await asyncio.to_thread(decode) if length > _SMALL_JSON else decode()


def has_too_many_values(text: bytes) -> bool:
    return text.count(b",") > MAX_JSON_VALUES or text.count(b"[") > MAX_JSON_VALUES


def parse_object(body: memoryview) -> dict[str, Any]:
    text = bytes(body).removeprefix(BOM)
    if has_too_many_values(text):
        raise BadUpload(f"the JSON has over {MAX_JSON_VALUES} values; send files in base64, not pixels")
    try:
        return from_json(text)
    except ValueError as error:
        raise BadUpload(f"the body is not valid JSON ({error}); let a library write it") from None


def image_from(text: object) -> bytes:
    """Raises `ValueError` for anything but base64 or a data URL."""
    if not isinstance(text, str):
        raise ValueError("not a string")
    if prefix := _DATA_URL.match(text):
        text = text[prefix.end() :]
    return binascii.a2b_base64(text.replace("\n", "").replace("\r", ""), strict_mode=True)
