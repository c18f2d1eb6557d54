"""JSON, compressed bodies, and Hugging Face's client."""

import base64
import gzip
import json
import zlib

import httpx
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError
from service import assert_error, jpeg

TEXT = base64.b64encode(jpeg()).decode()
GZIP = {"content-encoding": "gzip"}


@pytest.mark.parametrize("image", [TEXT, f"data:image/jpeg;base64,{TEXT}", base64.encodebytes(jpeg()).decode()])
@pytest.mark.parametrize("kind", ["application/json; charset=utf-8", "application/x-www-form-urlencoded"])
def test_an_image_in_json_is_the_same_as_a_raw_body(service, image, kind):
    body = json.dumps({"image": image, "model": "my twin", "top_k": 2, "box": [0, 0, 40, 30], "fit": None})
    expected = service.classify(jpeg(), params={"model": "my twin", "top_k": 2, "box": "0,0,40,30"}).raise_for_status()
    assert service.classify(body, params={"top_k": 2}, headers={"content-type": kind}).json() == expected.json()


def test_a_batch_in_json_keeps_its_order(service):
    images = [jpeg(1), b"", jpeg(2)]
    reply = service.client.post("/classify/batch", json={"images": [base64.b64encode(one).decode() for one in images]})
    assert reply.json() == service.batch(images).raise_for_status().json()


@pytest.mark.parametrize(
    ("body", "status", "code", "saying"),
    [
        ({}, 400, "bad_upload", "no 'image'"),
        ({"image": "http://localhost/a.jpg"}, 400, "bad_upload", "base64"),
        ({"image": 7}, 400, "bad_upload", "base64"),
        ({"image": [0] * 5000}, 400, "bad_upload", "not pixels"),
        ({"image": [TEXT, TEXT]}, 413, "too_many_files", "/classify/batch"),
        ({"image": TEXT, "topk": 1}, 422, "bad_query", "'topk'"),
        ({"image": TEXT, "top_k": {}}, 422, "bad_query", "top_k"),
        ({"image": TEXT, "model": [1]}, 404, "unknown_model", "[1]"),
        ({"image": TEXT, "model": "masked"}, 400, "wrong_task", "is a detector"),
        ({"image": TEXT, "box": [500, 500, 600, 600]}, 400, "box_outside_image", "96x80"),
        ('{"image": "', 400, "bad_upload", "not valid JSON"),
    ],
)
def test_a_mistake_in_json_is_named(service, body, status, code, saying):
    text = body if isinstance(body, str) else json.dumps(body)
    assert_error(service.classify(text, headers={"content-type": "application/json"}), status, code, saying)


def test_json_holds_the_largest_image_and_no_larger(service):
    largest = jpeg().ljust(32 << 20, b"\0")
    fits, over = (
        service.client.post("/classify", json={"image": base64.b64encode(image).decode()})
        for image in (largest, largest + b"\0")
    )
    assert fits.json() == service.classify(jpeg()).json()
    assert_error(over, 413, "image_too_large")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/classify", {"content": jpeg() + bytes(3 << 20)}),
        ("/detect", {"json": {"image": TEXT}}),
        ("/classify/batch", {"files": [("file", jpeg())] * 2}),
        ("/view", {"content": jpeg()}),
        ("/preview", {"files": {"file": jpeg()}}),
        ("/hf/tiny", {"json": {"inputs": TEXT}}),
    ],
)
def test_any_body_may_be_compressed(service, path, body):
    plain = httpx.Request("POST", path, **body)
    headers = GZIP | {"content-type": plain.headers.get("content-type", "")}
    reply = service.client.post(path, content=gzip.compress(plain.read()), headers=headers)
    assert reply.json() == service.client.post(path, **body).raise_for_status().json()


def test_a_compressed_body_has_the_same_limit_and_has_to_be_whole(service):
    assert_error(service.classify(zlib.compress(bytes(33 << 20), 1, 31), headers=GZIP), 413, "upload_too_large", "32")
    for damaged in jpeg(), gzip.compress(jpeg())[:-1], gzip.compress(jpeg()) + b"x":
        assert_error(service.classify(damaged, headers=GZIP), 400, "bad_upload", "whole gzip stream")
    assert service.metric("upload_bytes") == 0


def hugging_face(service, model):
    return InferenceClient(f"http://127.0.0.1:{service.port}/hf/{model}", api_key="unused")


@pytest.mark.parametrize("options", [{}, {"top_k": 2, "function_to_apply": "softmax"}])
def test_hugging_faces_client_classifies(service, options):
    own = service.classify(jpeg(), params={"top_k": options.get("top_k", 5)}).json()["predictions"]
    found = hugging_face(service, "my twin").image_classification(jpeg(), **options)
    assert [(one.label, one.score) for one in found] == [(one["label"], one["score"]) for one in own]


@pytest.mark.parametrize(("threshold", "count"), [(None, 2), (0.8, 1), (1, 0)])
def test_hugging_faces_client_detects(service, threshold, count):
    own = service.detect(jpeg(), params={"model": "masked"}).json()["detections"][:count]
    found = hugging_face(service, "masked").object_detection(jpeg(), threshold=threshold)
    assert [(one.label, [one.box.xmin, one.box.ymin, one.box.xmax, one.box.ymax]) for one in found] == [
        (one["label"], [round(edge) for edge in one["box"]]) for one in own
    ]


def test_hugging_faces_client_reads_errors(service):
    for model, image, options, saying in [
        ("absent", jpeg(), {}, "expected one of the models"),
        ("tiny", jpeg()[:-200], {}, "truncated"),
        ("tiny", jpeg(), {"function_to_apply": "none"}, "after a softmax"),
    ]:
        with pytest.raises(HfHubHTTPError, match=saying):
            hugging_face(service, model).image_classification(image, **options)
