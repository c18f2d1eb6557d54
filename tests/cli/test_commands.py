import json
import os
import subprocess
import sys

import pytest
import typer
from service import dcformer, jpeg

from dcformer import load
from dcformer.cli.main import app


def classify(bundle, *arguments):
    return dcformer("classify", "--model", bundle, "--backend", "onnxruntime", *arguments)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-P", "-m", "dcformer.cli", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "typer" in imported and "serve" in shown.stdout
    assert not imported & {"numba", "torch", "fastapi", "uvicorn", "PIL"}


def test_every_option_of_serve_is_a_variable():
    for option in typer.main.get_command(app).commands["serve"].params:
        variable = "DCFORMER_" + option.opts[0].removeprefix("--").upper().replace("-", "_")
        assert option.envvar == variable or variable in option.help


def test_classify_answers_in_order_and_a_bad_file_fails_alone(tiny_bundle, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tmp_path / "nothing").mkdir()
    for name, content in {
        "a.jpg": jpeg(1),
        "b.jpg": b"",
        "sub/c.JPG": jpeg(2),
        "notes.txt": b"",
        "._a.jpg": b"",
    }.items():
        (tmp_path / "in" / name).write_bytes(content)
    ended = classify(tiny_bundle, "--json", "--top-k", 2, *(tmp_path / name for name in ("nothing", "in", "lost.jpg")))
    lines = [json.loads(line) for line in ended.stdout.splitlines()]
    assert (ended.returncode, ended.stderr) == (1, "skipped 2: 1 hidden, 1 not an image\n")
    assert [(os.path.relpath(line.pop("path"), tmp_path), line.get("code")) for line in lines] == [
        ("nothing", "unreadable_file"),
        ("in/a.jpg", None),
        ("in/b.jpg", "empty_image"),
        ("in/sub/c.JPG", None),
        ("lost.jpg", "unreadable_file"),
    ]
    with load(tiny_bundle, backend="onnxruntime") as model:
        assert lines[3] == model.classify(jpeg(2), top_k=2).model_dump(mode="json")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_and_labels_stay_text(tiny_bundle, tmp_path):
    path = tmp_path / os.fsdecode(b"[red]\x1b[2J\n\xff \xc3\xa9.jpg")
    path.write_bytes(jpeg())
    ended = classify(tiny_bundle, "--top-k", 10, tmp_path)
    assert ended.returncode == 0
    assert ended.stdout.splitlines()[0] == rf"{tmp_path}/[red]\x1b[2J\n\udcff é.jpg"
    assert r'<b>"zèbre", \x1b[31m' in ended.stdout
    assert json.loads(classify(tiny_bundle, "--json", tmp_path).stdout)["path"] == str(path)


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["classify", "a.jpg", "--model", "swin"], "dcformer-swin-t"),
        (["classify", "a.jpg", "--model", "{tmp}"], "is not a bundle"),
        (["classify", "a.jpg", "--model", "{tiny}", "--backend", "abacus"], "onnxruntime"),
        (["serve", "--port", "0", "--model", "{tiny}", "--backend", "onnxruntime", "--precision", "int3"], "float32"),
        (["export", "swin", "--out", "{tmp}/out"], "dcformer-swin-t"),
    ],
)
def test_an_error_is_one_line(tiny_bundle, tmp_path, arguments, saying):
    ended = dcformer(*(word.format(tmp=tmp_path, tiny=tiny_bundle) for word in arguments))
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr.count("\n") == 1 and saying in ended.stderr


def test_models_lists_the_presets_as_converted(tmp_path):
    listed = json.loads(dcformer("models", "--json", DCFORMER_CACHE=str(tmp_path)).stdout)["models"]
    assert [model["name"] for model in listed if model["default"]] == ["dcformer-swin-t-fast"]
    assert all(model["weights"].startswith("converted") == model["pretrained"] for model in listed)
    assert all(model["parameters"] > 1e7 and model["gflops"] > 1 and model["folder"] is None for model in listed)
    assert "dcformer-swin-t-fast (default)" in dcformer("models").stdout
