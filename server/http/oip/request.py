"""The body of an inference request, in JSON or with binary tensors after it, to images and options."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...errors import Refusal, TooManyFiles
from ..json_body import BOM, MAX_JSON_VALUES, has_too_many_values, image_from
from ..uploads import MAX_BATCH_FILES

INPUT = "image"
_EXPECTED = f"expected one input, {INPUT!r} of type BYTES, whose elements are image files"


class BadInference(Refusal):
    code = "bad_inference_request"


class InputParameters(BaseModel):
    binary_data_size: int | None = Field(default=None, ge=0)


class Input(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=0, lt=2**64)]] = Field(max_length=8)
    datatype: str
    parameters: InputParameters | None = None
    data: list[Any] | None = None


class StrictFields(BaseModel):
    """A name that is not known is refused: passing over it would answer another question than was asked."""

    model_config = ConfigDict(extra="forbid")


class OutputParameters(StrictFields):
    binary_data: bool | None = None
    classification: int = Field(default=0, ge=0)


class RequestedOutput(StrictFields):
    name: str
    parameters: OutputParameters | None = None


class Parameters(BaseModel):
    """Any other name is one of the task's options."""

    model_config = ConfigDict(extra="allow")

    binary_data_output: bool = False
    timeout: int = Field(default=0, ge=0, lt=2**64)  # Triton's, in microseconds
    # Clients send these of their own accord, and none bears on the answer.
    priority: Any = None
    sequence_id: Any = None
    sequence_start: Any = None
    sequence_end: Any = None
    content_type: Any = None


class Head(StrictFields):
    model_name: Any = None  # KServe's client repeats the path's
    model_version: Any = None
    id: str | None = Field(default=None, max_length=1024)
    parameters: Parameters | None = None
    inputs: list[Input]
    outputs: list[RequestedOutput] | None = None


class Inference(NamedTuple):
    images: list[bytes | memoryview]
    id: str
    parameters: Parameters
    outputs: list[RequestedOutput]  # none: all


def json_length(header: bytes | None, body: memoryview) -> int:
    """Where the JSON ends, given the header `Inference-Header-Content-Length`."""
    if header is not None and not (header.isdigit() and len(header) < 20 and int(header) <= len(body)):
        raise BadInference(
            f"expected an Inference-Header-Content-Length from 0 to the body's {len(body)} bytes, "
            f"got {header[:40].decode('latin-1')!r}"
        )
    return len(body) if header is None else int(header)


def parse(body: memoryview, length: int) -> Inference:
    if body and not length:  # Triton's raw form: the body is the one element, and the outputs are binary
        return Inference([body], "", Parameters(binary_data_output=True), [])
    head = _head(bytes(body[:length]))
    if [(tensor.name, tensor.datatype) for tensor in head.inputs] != [(INPUT, "BYTES")]:
        got = ", ".join(f"{tensor.name[:40]!r} of type {tensor.datatype[:8]}" for tensor in head.inputs[:4])
        raise BadInference(f"{_EXPECTED}, got {got or 'none'}")
    return Inference(
        _images(head.inputs[0], body[length:]), head.id or "", head.parameters or Parameters(), head.outputs or []
    )


def _head(text: bytes) -> Head:
    if has_too_many_values(text):
        raise BadInference(f"{_EXPECTED}, got over {MAX_JSON_VALUES} values; send files in base64, not pixels")
    try:
        return Head.model_validate_json(text.removeprefix(BOM))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if first["type"] == "json_invalid":
            advice = "where binary data follows, give the JSON's length in Inference-Header-Content-Length"
            raise BadInference(f"{first['msg'].lower().replace('json', 'JSON')}; {advice}") from None
        cause = "unknown name; leave it out" if first["type"] == "extra_forbidden" else first["msg"].lower()
        raise BadInference(f"{'.'.join(map(str, first['loc']))[:80] or 'the request'}: {cause}") from None


def _images(tensor: Input, binary: memoryview) -> list[bytes | memoryview]:
    count = math.prod(tensor.shape)
    if count > MAX_BATCH_FILES:
        raise TooManyFiles(
            f"a request takes up to {MAX_BATCH_FILES} images, got the shape {tensor.shape}; each element is a file"
        )
    size = tensor.parameters and tensor.parameters.binary_data_size
    if (size is None) == (tensor.data is None):
        raise BadInference(f"the input {INPUT!r} needs either data or binary_data_size; shared memory is not offered")
    if (size or 0) != len(binary):
        raise BadInference(f"expected {size or 0} bytes of binary data after the JSON, got {len(binary)}")
    images = list(_prefixed(binary, count) if tensor.data is None else _decoded(tensor.data))
    if not images or len(images) != count:
        raise BadInference(f"expected at least one image, and as many as the shape {tensor.shape}, got {len(images)}")
    return images


def _prefixed(binary: memoryview, count: int) -> Iterator[bytes | memoryview]:
    for _ in range(count):
        end = 4 + int.from_bytes(binary[:4], "little")
        if end > len(binary):
            raise BadInference("the binary data ends early; put each image's length before it, as a uint32 (LE)")
        yield binary[4:end]
        binary = binary[end:]
    if binary:
        raise BadInference(f"the binary data goes on after the {count} images of its shape")


def _decoded(data: list[Any]) -> Iterator[bytes | memoryview]:
    for element in data:
        if isinstance(element, list):
            yield from _decoded(element)
            continue
        try:
            yield image_from(element)
        except ValueError:
            raise BadInference("in JSON, each image is a string of base64; no URL or path is opened") from None
