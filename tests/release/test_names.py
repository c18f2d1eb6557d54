"""The names in the first release's README and docs still work."""

import asyncio
import importlib.util
import json
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import typer.main
from service import serving

import dcformer
from dcformer.cli.main import app
from dcformer.models.presets import PRESETS
from dcformer.runtime.backends.table import BACKENDS
from dcformer.training.classification.recipes import RECIPES
from dcformer.training.detection.recipes import find_recipe

ROOT, FILES = Path(__file__).parents[2], Path(__file__).with_name("files")
OPTIONS = json.loads((FILES / "options.json").read_text())
PHOTO = FILES / "photos/red/00.jpg"
OPEN = "/ /healthz /readyz /docs /openapi.json /v2/health/live /v2/health/ready"
KEYED = "/models /metrics /v2 /v2/models /v2/models/swin /v2/models/swin/config /v2/models/swin/versions/1/ready"
METRICS = """requests_total errors_total images_total request_seconds stage_seconds batch_size queue_depth upload_bytes
    swaps_total ready model_info"""


@pytest.mark.parametrize("command", OPTIONS)
def test_a_command_has_its_options_and_their_variables(command):
    parameters = typer.main.get_command(app).commands[command].params
    found = {word: each.envvar for each in parameters for word in each.opts + each.secondary_opts}
    assert set(OPTIONS[command]) <= set(found)
    assert {word: variable for word, variable in OPTIONS[command].items() if variable}.items() <= found.items()


def test_presets_backends_and_recipes():
    classifiers = "swin-t-fast swin-t swin-s swin-b vit-b nat-t nat-b"
    rcnns = [f"swin-{size}-{kind}mask-rcnn" for size in "ts" for kind in ("", "cascade-")]
    presets = {f"dcformer-{name}" for name in classifiers.split() + rcnns}
    assert presets | {"densedct-swin-t", "densedct-focal-t", "dct-detr-r50"} <= set(PRESETS)
    backends = "numba openvino onnxruntime tensorrt tensorrt-rtx torch onnxruntime-cuda"
    assert set(backends.split()) <= set(BACKENDS)
    recipes = """fine-tune fine-tune-long paper dense cifar-10 cifar-100 quick all-channels no-decoder no-embedding
        convolutional half-rgb full-rgb idct"""
    assert set(recipes.split()) <= set(RECIPES)
    assert [find_recipe(name).size for name in ("paper", "paper-1.5x", "overfit")] == [800, 1200, 384]


def test_routes_with_settings_from_the_environment(masked_detector):
    models = f"{FILES / 'swin'},{masked_detector}"
    with serving(DCFORMER_MODEL=models, DCFORMER_BACKEND="onnxruntime", DCFORMER_API_KEYS="one,two") as service:
        client, image = service.client, PHOTO.read_bytes()
        assert {path: client.get(path).status_code for path in OPEN.split()} == dict.fromkeys(OPEN.split(), 200)
        assert client.post("/classify", content=image).json()["code"] == "unauthorized"
        client.headers["Authorization"] = "Bearer two"

        size = {"model", "width", "height"}
        for path, query, fields in (
            ("/classify", "model=swin&top_k=2", {"predictions"}),
            ("/detect", "model=masked&threshold=0.1&masks=true", {"detections"}),
            ("/view", "model=swin", {"png", "rows", "columns", "drafts", "kept"}),
        ):
            assert size | fields <= set(client.post(f"{path}?{query}", content=image).json())
        for task, name, fields in (
            ("classify", "predictions", {"index", "label", "score"}),
            ("detect", "detections", {"index", "label", "score", "box"}),
        ):
            reply = client.post(f"/{task}/batch", files=[("file", image)])
            assert fields <= set(reply.json()["results"][0][name][0])
            assert "infer;" in reply.headers["Server-Timing"] and reply.headers["X-Request-ID"]
        raw = {"Inference-Header-Content-Length": "0"}
        assert client.post("/v2/models/swin/infer", content=image, headers=raw).status_code == 200
        assert {each["name"] for each in client.post("/v2/repository/index").json()} == {"swin", "masked"}

        replies = {path: client.get(path) for path in KEYED.split()}
        assert {path: reply.status_code for path, reply in replies.items()} == dict.fromkeys(replies, 200)
        listed = replies["/models"].json()
        fields = {"name", "task", "classes", "masks", "weights", "backend", "precision", "device"}
        assert fields <= set(listed["models"][0]) and "standby" in listed
        declared = re.findall(r"^# TYPE dcformer_(\w+)", replies["/metrics"].text, re.MULTILINE)
        assert set(METRICS.split()) <= set(declared)


def test_python_members(masked_detector):
    async def awaited(future):
        return await asyncio.wrap_future(future)

    with dcformer.load(FILES / "swin", backend="onnxruntime", precision="float32") as model:
        answer = model.classify(PHOTO, top_k=2)
        assert isinstance(answer, dcformer.Classification) and isinstance(answer.predictions[0], dcformer.Prediction)
        assert set(answer.timings) == {"queue", "probe", "read", "resample", "infer", "decode"} and answer.passes
        assert asyncio.run(awaited(model.start_classify(PHOTO, top_k=2))).predictions == answer.predictions
        good, bad = model.classify_each([PHOTO.read_bytes(), b""], top_k=2)
        assert good.predictions == answer.predictions
        assert isinstance(bad, dcformer.ImageError) and bad.code == "empty_image"
        assert list(model.labels) == ["blue", "green", "red"] and model.info.task == "classify"
        model.abandon(model.start_classify(PHOTO))
        with pytest.raises(dcformer.DCFormerError) as refused:
            model.detect(PHOTO)
        assert refused.value.code == "wrong_task"

    detector = dcformer.load(masked_detector, backend="onnxruntime")
    found = detector.detect(PHOTO, threshold=0.1, masks=True)
    assert isinstance(found, dcformer.Detections) and isinstance(found.detections[0], dcformer.Detection)
    assert set(found.detections[0].mask.model_dump()) == {"size", "counts"}
    (each,), started = detector.detect_each([PHOTO], 0.1, True), detector.start_detect(PHOTO, 0.1, True)
    assert each.detections == started.result().detections == found.detections
    detector.close()


def test_the_front_ends_example():
    from dcformer.frontend.image import probe, read, resample, warm_up

    warm_up()
    header = probe(data := PHOTO.read_bytes())
    spec = PRESETS["dcformer-swin-t"].spec.fitted(header.width, header.height)
    spectrum = read(data, header, spec, threads=2)
    assert [resample(spectrum, each).shape for each in (spec, spec.with_grid(40, 40))] == [(56, 56, 48), (40, 40, 48)]


@pytest.mark.parametrize(
    "module",
    [
        "cli.__main__",
        "export.tune",
        "pictures.chart",
        "server.probe",
        *(f"bench.{name}" for name in ("gpu_parts", "scale", "rcnn_overfit", "rcnn_masks")),
    ],
)
def test_a_module_that_is_run_is_where_it_was(module):
    source = Path(importlib.util.find_spec(f"dcformer.{module}").origin).read_text()
    assert re.search(r'^(if __name__ == "__main__"|main\(\))', source, re.MULTILINE)
    if module not in ("cli.__main__", "bench.gpu_parts"):  # importing the one runs it, and the other needs Triton
        importlib.import_module(f"dcformer.{module}")


@pytest.mark.parametrize(("module", "name"), [("runtime.backend", "Backend"), ("server.scale.deployment", "build")])
def test_a_name_that_is_imported_is_where_it_was(module, name):
    assert callable(getattr(importlib.import_module(f"dcformer.{module}"), name))


@pytest.mark.parametrize("target", ["install", "serve", "test", "lint", "gpu-check"])
def test_a_make_target(target):
    done = subprocess.run(["make", "--dry-run", "--always-make", target], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and "install" in done.stdout, done.stderr


def test_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {"heic", "bench", "ray", "tensorrt", "tensorrt-rtx"} <= set(extras)
