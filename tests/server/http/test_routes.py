import base64
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urljoin

import grimp
import pytest
from fastapi import Depends
from fastapi.testclient import TestClient
from service import assert_error, jpeg

import dcformer
from dcformer.runtime.tasks.table import TASKS
from dcformer.server.core.service import ServiceState
from dcformer.server.errors import Forbidden
from dcformer.server.http.app import create_app
from dcformer.server.settings import Settings


def test_the_reply_is_the_python_result(service, tiny_bundle):
    with dcformer.load(tiny_bundle, backend="onnxruntime") as model:
        expected = model.classify(jpeg(), top_k=10)
    reply = service.classify(jpeg(), params={"top_k": 10}).json()
    assert reply == {
        "model": "tiny",
        "revision": expected.revision,
        "region": list(expected.region),
        "width": 96,
        "height": 80,
        "predictions": [
            {"index": p.index, "label": p.label, "score": pytest.approx(p.score, abs=1e-4)}
            for p in expected.predictions
        ],
    }


@pytest.mark.parametrize(
    "kind", ["image/jpeg", "image/png", "application/x-www-form-urlencoded", "application/json", "multipart/form-data"]
)
def test_a_raw_body_is_an_image_whatever_its_type(service, kind):
    assert service.classify(jpeg(), headers={"content-type": kind}).json() == service.classify(jpeg()).json()


@pytest.mark.parametrize("name", ["a.jpg", 'ü"; name="x.jpg', None])
def test_a_form_is_the_same_as_a_raw_body(service, name):
    reply = service.client.post("/classify", files={"file": (name, jpeg())})
    assert reply.json() == service.classify(jpeg()).json()


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("/classify", {"model": "my twin", "top_k": "1"}),
        ("/classify/batch", {"model": "my twin", "top_k": "1"}),
        ("/detect", {"model": "masked", "threshold": "0.1", "masks": "true"}),
        ("/detect/batch", {"model": "masked"}),
        ("/view", {"model": "tiny-detr"}),
        ("/view", {"box": "0,0,40,30", "fit": "whole"}),
        ("/classify", {"box": "0,0,40,30", "fit": "whole"}),
    ],
)
def test_options_in_a_form_or_in_json_count_as_in_the_query(service, path, options):
    file, fields = [("file", ("a.jpg", jpeg()))], [(name, (None, value)) for name, value in options.items()]
    expected = service.client.post(path, files=file, params=options).raise_for_status().json()
    assert expected != service.client.post(path, files=file).json()
    as_json = {"image": base64.b64encode(jpeg()).decode(), **options}
    assert service.client.post(path, json=as_json).json() == expected
    for parts, params in (fields + file, {}), (file + fields, {}), (file + fields[:1], options):
        assert service.client.post(path, files=parts, params=params).json() == expected


@pytest.mark.parametrize(
    ("path", "fields", "saying"),
    [
        ("/classify?model_name=tiny", {}, "'model_name'; this route takes model, box, fit, top_k"),
        ("/classify?verbose", {}, "'verbose'"),
        ("/classify/batch", {"topk": "1"}, "'topk'"),
        ("/classify", {"threshold": "0.1"}, "'threshold'"),
        ("/detect?top_k=1", {}, "'top_k'"),
        ("/view", {"top_k": "1"}, "'top_k'"),
        ("/classify", {"top_k": "0"}, "top_k"),
        ("/classify/batch", {"file2": "x" * 2000}, "'file2'"),
        ("/classify?top_k=1", {"top_k": "2"}, "top_k: expected one value"),
        ("/classify?model=tiny&model=other", {}, "model: expected one value"),
        ("/v2/models/tiny-detr/infer?threshold=0.9", {}, "'threshold'"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused_by_name(service, path, fields, saying):
    assert_error(service.client.post(path, data=fields, files={"file": jpeg()}), 422, "bad_query", saying)


def test_a_form_names_only_a_loaded_model_for_the_task(service):
    for name, status, code in ("birds", 404, "unknown_model"), ("masked", 400, "wrong_task"):
        assert_error(service.client.post("/classify", data={"model": name}, files={"file": jpeg()}), status, code, name)


def test_a_final_slash_is_answered_and_never_redirected(service):
    client, file = service.client, {"file": jpeg()}
    for path in "/classify", "/classify/batch", "/detect":
        assert client.post(f"{path}/", files=file).json() == client.post(path, files=file).raise_for_status().json()
    for path in "/", "/models/", "/readyz/", "/docs/", "/v2/", "/v2/models/tiny/ready//":
        assert client.get(path).status_code == 200
    assert_error(client.get("/classify/"), 405, "method_not_allowed")


def test_a_batch_keeps_its_order_and_a_bad_image_fails_alone(service):
    images = [jpeg(1), b"", jpeg(2, (64, 200)), b"<html>", jpeg(3)]
    reply = service.batch(images, params={"top_k": 2})
    assert reply.status_code == 200
    assert reply.json()["results"] == [service.classify(image, params={"top_k": 2}).json() for image in images]
    assert [result.get("code") for result in reply.json()["results"][1::2]] == ["empty_image", "unsupported_image"]


def test_concurrent_clients_get_their_own_answers(service):
    images = [jpeg(n, (64 + n, 70)) for n in range(40)]
    alone = [service.classify(image).json() for image in images]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda image: service.classify(image).json(), images)) == alone


def test_server_timing_names_each_stage(service):
    for reply in (service.classify(jpeg()), service.batch([jpeg()])):
        stages = dict(entry.split(";dur=") for entry in reply.headers["server-timing"].split(", "))
        assert list(stages) == ["upload", "queue", "probe", "read", "resample", "infer", "decode", "total"]
        assert 0 < float(stages["infer"]) < float(stages["total"])


def test_a_request_picks_a_loaded_model_and_never_a_path(service, tiny_bundle):
    listed = service.client.get("/models").json()["models"]
    assert [(model["name"], model["backend"]) for model in listed] == [
        ("tiny", "onnxruntime"),
        ("my twin", "onnxruntime"),
        ("tiny-detr", "onnxruntime"),
        ("masked", "onnxruntime"),
    ]
    assert service.classify(jpeg(), params={"model": "my twin"}).json()["model"] == "my twin"
    assert service.classify(jpeg(), params={"model": "", "top_k": ""}).json() == service.classify(jpeg()).json()
    assert_error(service.classify(jpeg(), params={"model": str(tiny_bundle)}), 404, "unknown_model", "tiny, my twin")


@pytest.mark.parametrize("top_k", ["0", "-1", "many", "1.5", "9" * 5000])
def test_a_bad_top_k_is_named(service, top_k):
    assert_error(service.classify(jpeg(), params={"top_k": top_k}), 422, "bad_query", "top_k")


def test_top_k_stops_at_the_number_of_classes(service):
    assert len(service.classify(jpeg(), params={"top_k": 10**30}).json()["predictions"]) == 10


def test_every_error_has_one_shape(service):
    client = service.client
    assert_error(client.get("/nothing"), 404, "not_found")
    assert_error(client.get("/classify"), 405, "method_not_allowed")
    assert client.get("/classify").headers["allow"] == "POST"
    assert_error(service.classify(b""), 400, "empty_image")
    assert_error(client.post("/classify", files={"image": jpeg()}), 400, "bad_upload", "named 'file'")
    assert_error(client.post("/classify", files=[("file", jpeg())] * 2), 413, "too_many_files", "/classify/batch")
    assert_error(client.post("/classify/batch", content=jpeg()), 400, "bad_upload", "multipart")
    assert_error(service.batch([b"x"] * 129), 413, "too_many_files", "128")
    fields = {f"field{n}": "" for n in range(300)}
    assert_error(client.post("/classify", data=fields, files={"file": jpeg()}), 400, "bad_upload", "too many fields")
    form = {"content-type": "multipart/form-data; boundary=b"}
    cut = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + jpeg()
    assert_error(service.classify(cut, headers=form), 400, "bad_upload", "closing boundary")
    assert_error(service.classify(b"--b\r\n\0\r\n", headers=form), 400, "bad_upload", "Content-Type")


def test_a_dependency_of_the_app_runs_on_every_route():
    def refuse():
        raise Forbidden("by the dependency")

    app = create_app(ServiceState(Settings()), dependencies=[Depends(refuse)])
    paths = app.openapi()["paths"]
    assert {f"/{task}{suffix}" for task in TASKS for suffix in ("", "/batch")} < paths.keys()
    with TestClient(app, "http://localhost") as client:
        for path, methods in paths.items():
            for method in methods:
                assert_error(client.request(method, path), 403, "forbidden", "by the dependency")


def test_the_core_knows_nothing_of_http():
    graph = grimp.build_graph("dcformer", include_external_packages=True, cache_dir=None)
    for layer in "dcformer.server.http", "starlette", "fastapi", "uvicorn":
        assert not graph.chain_exists("dcformer.server.core", layer, as_packages=True)


@pytest.mark.parametrize("path", ["/docs", "/docs/"])
def test_the_docs_page_needs_only_this_service_and_keeps_to_a_proxys_prefix(service, path):
    prefix = "https://proxy.example/vision"
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", service.client.get(path).text)
    assert len(links) == 4
    for link in (urljoin(prefix + path, link) for link in links):
        assert link.startswith(f"{prefix}/") and service.client.get(link.removeprefix(prefix)).status_code == 200
    (server,) = service.client.get("/openapi.json").json()["servers"]
    assert urljoin(f"{prefix}/openapi.json", server["url"]) == f"{prefix}/"


def test_the_docs_page_offers_an_upload(service):
    schema = service.client.get("/openapi.json").json()
    paths = schema["paths"]
    assert set(paths) >= {
        "/classify",
        "/classify/batch",
        "/detect",
        "/detect/batch",
        "/metrics",
        "/models",
        "/healthz",
        "/readyz",
    }
    classify = paths["/classify"]["post"]
    assert [parameter["name"] for parameter in classify["parameters"]] == ["model", "box", "fit", "top_k"]
    form = classify["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert form["properties"]["file"]["format"] == "binary"
    assert classify["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].endswith("/Classification")
    assert schema["security"] == [{"key": []}] and "security" not in classify
    assert paths["/healthz"]["get"]["security"] == []
