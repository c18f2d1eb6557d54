"""Embeddings through each interface, and the gate on them."""

import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
import tritonclient.http as triton
from PIL import Image, ImageOps
from service import assert_error, jpeg, serving
from tiny import SHAPE
from tiny_embedder import VIT, tiny_embedder, write_tiny_embedder
from typer.testing import CliRunner

import dcformer
from dcformer.cli.main import app
from dcformer.common.errors import BackendUnavailable, ExportFailed, ImageError, WrongTask
from dcformer.common.files import checksum
from dcformer.export.embedding import export_embedder
from dcformer.frontend.decoding import served
from dcformer.models.presets import DEFAULT_EMBEDDER, PRESETS
from dcformer.runtime.bundle.folder import MANIFEST, Bundle
from dcformer.runtime.bundle.parity import KNOWN_ANSWERS, mean_cosine


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return write_tiny_embedder(tmp_path_factory.mktemp("bundles") / "vectors")


@pytest.fixture(scope="module")
def model(bundle):
    with dcformer.load(bundle) as model:
        yield model


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(3):
        (folder / f"{seed}.jpg").write_bytes(jpeg(seed))
    return sorted(folder.iterdir())


def vectors(answers):
    return np.array([answer.embedding for answer in answers])


def from_torch(network, files):
    found = network(torch.from_numpy(np.stack([served(file, network.spec) for file in files])))
    return torch.nn.functional.normalize(found).numpy()


@pytest.mark.parametrize(("shape", "projection", "size"), [(VIT, 0, 64), (VIT, 24, 24), (SHAPE, 0, 64)])
def test_it_is_the_networks_output_at_length_1(shape, projection, size, photos, tmp_path):
    network = tiny_embedder(shape, projection)
    with dcformer.load(write_tiny_embedder(tmp_path / "a", network), backend="numba") as model:
        assert (model.info.task, model.info.dimensions, model.info.classes) == ("embed", size, 0)
        found, expected = vectors(model.embed(photos)), from_torch(network, photos)
    assert np.linalg.norm(found, axis=1) == pytest.approx(1, abs=1e-6)
    assert mean_cosine(found, expected) > 0.999
    assert (found @ expected.T).argmax(1).tolist() == [0, 1, 2]


def test_each_form_gives_the_same(model):
    one, (listed, error) = model.embed(jpeg()), model.embed([jpeg(), b"not a picture"])
    assert one == listed == model.start_embed(jpeg()).result() == next(model.embed_each(iter([jpeg()])))
    assert isinstance(error, ImageError) and (one.model, one.width, one.height) == ("vectors", 96, 80)
    part = model.embed(jpeg(), box=(0, 0, 40, 30), fit="whole")
    assert part.region == (0, 0, 40, 30) and part.embedding != one.embedding
    with pytest.raises(WrongTask, match="vectors is an embedding model, not a classifier; use embed"):
        model.classify(jpeg())


def test_the_routes_the_protocol_and_the_metrics(bundle, model):
    images = [jpeg(1), jpeg(2)]
    expected = model.embed(images)
    with serving("--model", bundle) as service, triton.InferenceServerClient(f"127.0.0.1:{service.port}") as client:
        assert service.client.post("/embed", content=images[0]).json() == expected[0].model_dump(mode="json")
        batch = service.client.post("/embed/batch", files=[("file", image) for image in images]).json()
        assert [each["embedding"] for each in batch["results"]] == vectors(expected).tolist()
        assert client.get_model_metadata("vectors")["outputs"] == [
            {"name": "embedding", "datatype": "FP32", "shape": [-1, 64]}
        ]
        sent = triton.InferInput("image", [2], "BYTES").set_data_from_numpy(np.array(images, object))
        assert client.infer("vectors", [sent]).as_numpy("embedding") == pytest.approx(vectors(expected))
        assert service.metric("images_total", model="vectors") == 5
        assert_error(service.classify(jpeg(), params={"model": "vectors"}), 400, "wrong_task", "use embed")


def test_the_command_writes_json_parquet_and_csv(bundle, model, photos, tmp_path):
    (tmp_path / "empty.jpg").touch()
    expected = vectors(model.embed(photos))

    def run(*options):
        words = ["embed", *photos, tmp_path / "empty.jpg", "--model", bundle, *options]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    assert [json.loads(line).get("embedding") for line in run("--json").splitlines()] == [*expected.tolist(), None]
    assert f"[{expected[0, 0]:.4f}, " in run()
    run("--out", tmp_path / "a.parquet")
    column = pq.read_table(tmp_path / "a.parquet")["embedding"]
    assert (column.type.value_type, column.null_count) == (pa.float32(), 1)
    assert np.array(column.drop_null().to_pylist()) == pytest.approx(expected)
    run("--out", tmp_path / "a.csv")
    rows = [row for row in csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()) if not row["code"]]
    assert [[float(row[f"embedding_{n}"]) for n in range(64)] for row in rows] == expected.tolist()


def test_a_precision_whose_cosine_is_too_low_is_not_served(bundle, tmp_path):
    folder = shutil.copytree(bundle, tmp_path / "copy")
    answers, manifest = safetensors.numpy.load_file(folder / KNOWN_ANSWERS), json.loads((folder / MANIFEST).read_text())
    answers["coefficients/embedding"][:, :4] *= -1
    safetensors.numpy.save_file(answers, folder / KNOWN_ANSWERS)
    manifest["checksums"][KNOWN_ANSWERS] = checksum(folder / KNOWN_ANSWERS)
    (folder / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(BackendUnavailable, match="does not pass the gate"):
        dcformer.load(folder, backend="numba")


def test_an_export_runs_on_the_onnx_backends(photos, tmp_path):
    export_embedder(network := tiny_embedder(), "seeded", tmp_path, files=photos)
    assert "passed" in Bundle.open(tmp_path).manifest.gate.values()
    for backend in "onnxruntime", "openvino":
        with dcformer.load(tmp_path, backend=backend, precision="float32") as model:
            assert vectors(model.embed(photos)) == pytest.approx(from_torch(network, photos), abs=1e-4)


def test_an_export_that_is_not_the_original_fails(photos, tmp_path):
    with pytest.raises(ExportFailed, match=r"expected a mean cosine of 0\.99"):
        export_embedder(tiny_embedder(), "seeded", tmp_path, files=photos, original=lambda _: torch.ones(64))


def test_the_default_preset_gives_the_originals_embeddings(shared_data):
    from transformers import AutoImageProcessor, AutoModel

    source = PRESETS[DEFAULT_EMBEDDER].source
    processor, original = (
        kind.from_pretrained(source.repository, revision=source.revision) for kind in (AutoImageProcessor, AutoModel)
    )

    @torch.inference_mode()
    def pooler_output(file):
        with Image.open(file) as picture:
            inputs = processor(ImageOps.exif_transpose(picture).convert("RGB"), return_tensors="pt")
        return original(**inputs).pooler_output[0].numpy()

    with dcformer.load(DEFAULT_EMBEDDER, backend="numba") as model:
        for pattern, step in ("imagenet/val-227/*/*", 220), ("photos/1080p/*", 4), ("photos/12mp/*", 2):
            files = sorted(shared_data.glob(pattern))[::step]
            assert mean_cosine(vectors(model.embed(files)), np.stack(list(map(pooler_output, files)))) >= 0.99
