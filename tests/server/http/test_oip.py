"""The Open Inference Protocol, through Triton's own client wherever that can send the request."""

import base64
import contextlib
import gzip
import json
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as rle
from service import jpeg
from tritonclient.utils import InferenceServerException

from dcformer.server.errors import Refusal
from dcformer.server.http.oip.request import parse

IMAGES = [jpeg(1), jpeg(2, (70, 130)), jpeg(3, progressive=True)]
LENGTH = "Inference-Header-Content-Length"


@pytest.fixture
def stranger(keyed):
    with triton.InferenceServerClient(f"127.0.0.1:{keyed.port}", network_timeout=120) as client:
        yield client


@pytest.fixture
def client(keyed, stranger):
    stranger.register_plugin(lambda request: request.headers.update(authorization=f"Bearer {keyed.key}"))
    return stranger


def inputs(images, binary=True, shape=(-1,)):
    array = np.array(images if binary else [base64.b64encode(image) for image in images], object).reshape(shape)
    return [triton.InferInput("image", list(array.shape), "BYTES").set_data_from_numpy(array, binary_data=binary)]


def own_scores(keyed, image):
    predictions = keyed.classify(image, params={"top_k": 10}).json()["predictions"]
    return [one["score"] for one in sorted(predictions, key=lambda one: one["index"])]


def refusal(call, *arguments, **options):
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    return caught.value.status(), caught.value.message()


def head(**fields):
    return json.dumps({"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], **fields}]}).encode()


def framed(binary, **fields):
    text = head(parameters={"binary_data_size": len(binary)}, **fields)
    return text + binary, {LENGTH: str(len(text))}


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data", "classification"]
    assert client.is_model_ready("tiny") and client.is_model_ready("<i>zwei & ü", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("tiny", "2")
    assert client.get_model_metadata("tiny", "1") == {
        "name": "tiny",
        "versions": ["1"],
        "platform": "dcformer",
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [-1]}],
        "outputs": [{"name": "scores", "datatype": "FP32", "shape": [-1, 10]}],
    }
    assert client.get_model_config("tiny")["input"] == [{"name": "image", "data_type": "TYPE_STRING", "dims": [-1]}]
    assert [one["name"] for one in client.get_model_repository_index()][::2] == ["tiny", "tiny-detr"]


def test_the_bodies_that_kserve_reads(keyed):
    assert keyed.client.get("/v2/health/live").json() == {"live": True}
    assert keyed.client.get("/v2/health/ready").json() == {"ready": True}
    assert keyed.client.get("/v2/models/tiny/ready").json() == {"name": "tiny", "ready": True}
    assert keyed.client.get("/v2/models").json()["models"][0] == "tiny"
    reply = keyed.client.post("/v2/models/tiny/infer", content=head(data=[base64.encodebytes(IMAGES[0]).decode()]))
    assert reply.headers["content-type"] == "application/json" and LENGTH not in reply.headers
    assert reply.json()["outputs"][0]["data"] == pytest.approx(own_scores(keyed, IMAGES[0]), abs=1e-5)


def test_only_health_is_open_without_a_key(stranger):
    assert stranger.is_server_live() and stranger.is_server_ready()
    assert not stranger.is_model_ready("tiny")
    for call, *arguments in [
        (stranger.infer, "tiny", inputs(IMAGES)),
        (stranger.infer, "absent", inputs(IMAGES)),
        (stranger.get_model_metadata, "tiny"),
        (stranger.get_model_config, "tiny"),
        (stranger.get_model_repository_index,),
    ]:
        status, message = refusal(call, *arguments)
        assert status == "401" and "API key" in message


@pytest.mark.parametrize("binary_in", [True, False])
@pytest.mark.parametrize("binary_out", [True, False, None])
def test_scores_are_those_of_classify(keyed, client, binary_in, binary_out):
    outputs = None if binary_out is None else [triton.InferRequestedOutput("scores", binary_out)]
    result = client.infer("tiny", inputs(IMAGES, binary_in), outputs=outputs, request_id="é42")
    scores = result.as_numpy("scores")
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, [own_scores(keyed, image) for image in IMAGES], atol=1e-5)
    assert ("data" in result.get_output("scores")) == (binary_out is False)
    assert [result.get_response()[key] for key in ("model_name", "model_version", "id")] == ["tiny", "1", "é42"]


def test_a_batch_axis_a_version_and_the_largest_batch(keyed, client):
    scores = client.infer("tiny", inputs(IMAGES[:2] * 64, shape=(-1, 1)), model_version="1").as_numpy("scores")
    np.testing.assert_allclose(scores, [own_scores(keyed, image) for image in IMAGES[:2]] * 64, atol=1e-5)
    assert refusal(client.infer, "tiny", inputs(IMAGES[:1] * 129))[0] == "413"


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("count", [2, 99])
def test_classification_gives_value_index_and_label(keyed, client, binary, count):
    outputs = [triton.InferRequestedOutput("scores", binary, class_count=count)]
    rows = client.infer("tiny", inputs(IMAGES), outputs=outputs).as_numpy("scores")
    assert rows.shape == (3, min(count, 10))
    for image, row in zip(IMAGES, rows, strict=True):
        for text, own in zip(row, keyed.classify(image, params={"top_k": count}).json()["predictions"], strict=True):
            value, index, label = (text.decode() if binary else text).split(":", 2)
            assert (float(value), int(index), label) == (
                pytest.approx(own["score"], abs=1e-5),
                own["index"],
                own["label"],
            )


@pytest.mark.parametrize("binary", [True, False])
def test_detections_are_those_of_detect(keyed, client, binary):
    def own(threshold):
        replies = [keyed.client.post("/detect", params={"threshold": threshold}, content=image) for image in IMAGES]
        return [reply.json()["detections"] for reply in replies]

    best = sorted(one["score"] for found in own(0) for one in found)
    threshold = (best[-4] + best[-5]) / 2  # four objects over three images, so some row is padded
    names = [output["name"] for output in client.get_model_metadata("tiny-detr")["outputs"]]
    outputs = [triton.InferRequestedOutput(name, binary) for name in names]
    result = client.infer("tiny-detr", inputs(IMAGES), outputs=outputs, parameters={"threshold": threshold})
    assert "masks" not in names
    assert result.as_numpy("size").tolist() == [[80, 96], [130, 70], [80, 96]]
    assert result.as_numpy("count").sum() == 4
    for row, found in enumerate(own(threshold)):
        boxes, scores, classes, labels = (
            result.as_numpy(name)[row] for name in ("boxes", "scores", "classes", "labels")
        )
        count, padding = len(found), len(scores) - len(found)
        assert result.as_numpy("count")[row] == count
        np.testing.assert_allclose(boxes, [one["box"] for one in found] + [[0] * 4] * padding, atol=0.02)
        np.testing.assert_allclose(scores, [one["score"] for one in found] + [0] * padding, atol=1e-5)
        assert classes.tolist() == [one["index"] for one in found] + [-1] * padding
        assert [text.decode() if binary else text for text in labels[:count]] == [one["label"] for one in found]


def test_a_parameter_that_would_have_no_effect_is_refused_by_name(client):
    for model, name in ("tiny", "top_k"), ("tiny", "threshold"), ("tiny-detr", "treshold"):
        assert name in refusal(client.infer, model, inputs(IMAGES), parameters={name: 1})[1]
    shared = triton.InferRequestedOutput("scores")
    shared.set_shared_memory("region", 120)
    assert "shared_memory" in refusal(client.infer, "tiny", inputs(IMAGES), outputs=[shared])[1]
    assert client.infer("tiny", inputs(IMAGES), priority=1, sequence_id=7).as_numpy("scores").shape == (3, 10)


def test_the_tasks_options_are_parameters_and_the_reply_names_the_revision(keyed, client):
    options = {"box": "0,0,40,30", "fit": "whole"}
    result, own = (
        client.infer("tiny", inputs(IMAGES[:1]), parameters=options),
        keyed.classify(IMAGES[0], params=options),
    )
    best = own.json()["predictions"][0]
    assert result.as_numpy("scores")[0, best["index"]] == pytest.approx(best["score"], abs=1e-5)
    assert result.get_response()["parameters"] == {"revision": own.json()["revision"]}


def test_nothing_found_is_an_empty_tensor(client):
    result = client.infer("masked", inputs(IMAGES), parameters={"threshold": 0.95})
    assert result.as_numpy("boxes").shape == (3, 0, 4) and result.as_numpy("masks").shape == (3, 0)


def test_masks_decode(client):
    result = client.infer("masked", inputs([jpeg(size=(200, 100))]))
    assert result.as_numpy("labels").tolist() == [[b"disc", b"top half"]]
    mask = {"size": result.as_numpy("size")[0].tolist(), "counts": result.as_numpy("masks")[0, 1]}
    assert rle.toBbox(mask).tolist() == [100, 40, 100, 30]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_compression(keyed, client, algorithm, binary):
    long = IMAGES[0] + np.random.default_rng(0).bytes(1 << 20) + bytes(3 << 20)  # several steps, in and out
    options = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    scores = client.infer("tiny", inputs([long, IMAGES[1]], binary), **options).as_numpy("scores")
    np.testing.assert_allclose(scores, [own_scores(keyed, image) for image in IMAGES[:2]], atol=1e-5)


def test_the_raw_form_and_a_compressed_reply(keyed):
    reply = keyed.client.post(
        "/v2/models/tiny/infer", content=IMAGES[0], headers={LENGTH: "0", "accept-encoding": "gzip"}
    )
    assert reply.headers["content-encoding"] == "gzip"
    scores = np.frombuffer(reply.content[int(reply.headers[LENGTH]) :], "<f4")
    np.testing.assert_allclose(scores, own_scores(keyed, IMAGES[0]), atol=1e-5)


def test_the_inflated_size_is_bounded_and_its_memory_comes_back(keyed):
    stream = zlib.compressobj(1)
    body = b"".join([*(stream.compress(bytes(1 << 20)) for _ in range(129)), stream.flush()])
    for _ in range(3):  # together, more than the service's whole budget
        reply = keyed.client.post("/v2/models/tiny/infer", content=body, headers={"content-encoding": "deflate"})
        assert (reply.status_code, reply.json()["code"]) == (413, "upload_too_large")


def test_the_client_reads_errors(client):
    status, message = refusal(client.infer, "tiny", inputs([IMAGES[0], IMAGES[1][:-200]]))
    assert status == "400" and message.startswith("image 1: ") and "truncated" in message
    assert refusal(client.infer, "absent", inputs(IMAGES))[0] == "404"
    assert refusal(client.infer, "tiny", inputs(IMAGES), model_version="7")[0] == "404"
    assert refusal(client.infer, "tiny", inputs(IMAGES * 40), timeout=1)[0] == "504"
    pixels = triton.InferInput("image", [1, 3, 4, 4], "FP32").set_data_from_numpy(np.zeros((1, 3, 4, 4), np.float32))
    assert "of type BYTES" in refusal(client.infer, "tiny", [pixels])[1]
    for model, output, words in [
        ("tiny-detr", triton.InferRequestedOutput("masks"), "got 'masks'"),
        ("tiny-detr", triton.InferRequestedOutput("scores", class_count=1), "is a detector"),
    ]:
        status, message = refusal(client.infer, model, inputs(IMAGES), outputs=[output])
        assert status == "400" and words in message
    assert "threshold" in refusal(client.infer, "tiny-detr", inputs(IMAGES), parameters={"threshold": 2})[1]


MISTAKES = {
    "no JSON": (IMAGES[0], {}, 400, LENGTH),
    "no inputs": (b"{}", {}, 400, "inputs: field required"),
    "no data": (head(), {}, 400, "either data or binary_data_size"),
    "a URL": (head(data=["http://localhost/a.jpg"]), {}, 400, "base64"),
    "a number": (head(data=[7]), {}, 400, "base64"),
    "pixels": (head(data=[0] * 5000), {}, 400, "not pixels"),
    "too few": (head(data=["AAAA"], shape=[2]), {}, 400, "shape [2], got 1"),
    "none": (head(data=[], shape=[0]), {}, 400, "at least one"),
    "a header past the body": (b"{}", {LENGTH: "3"}, 400, "from 0 to the body's 2 bytes"),
    "a negative header": (b"{}", {LENGTH: "-1"}, 400, "got '-1'"),
    "no length before the image": (*framed(IMAGES[0]), 400, "ends early"),
    "bytes left over": (*framed(b"\1\0\0\0ab"), 400, "goes on after"),
    "a wrong size": (framed(b"abcd")[0] + b"e", framed(b"abcd")[1], 400, "expected 4 bytes"),
    "a cut stream": (gzip.compress(b"{}")[:-3], {"content-encoding": "gzip"}, 400, "whole gzip stream"),
    "no stream": (b"{}", {"content-encoding": "deflate"}, 400, "whole deflate stream"),
    "another encoding": (b"{}", {"content-encoding": "br"}, 415, "gzip or deflate"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(keyed, mistake):
    body, headers, status, words = MISTAKES[mistake]
    reply = keyed.client.post("/v2/models/tiny/infer", content=body, headers=headers)
    assert reply.status_code == status and words in reply.json()["error"]


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=9), min_size=1, max_size=4), st.booleans(), st.data())
def test_parsing_inverts_the_client_and_a_damaged_body_is_only_refused(images, binary, data):
    body, length = triton.InferenceServerClient.generate_request_body(inputs(images, binary))
    length = length or len(body)
    assert [bytes(image) for image in parse(memoryview(body), length).images] == images
    damaged = bytearray(body)
    damaged[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(Refusal):
        parse(memoryview(damaged), length)
