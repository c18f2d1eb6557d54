import json
import shutil
import subprocess
import sys

import psutil
import pytest
import torch
from PIL import Image
from service import dcformer, jpeg
from tiny import LABELS
from tiny_timm import VIT, fine_tuned
from typer.testing import CliRunner

from dcformer import load
from dcformer.bench.baselines import baseline
from dcformer.bench.baselines.runtimes import RUNTIMES
from dcformer.bench.race.report import Report
from dcformer.cli.main import app
from dcformer.common.files import cache_folder
from dcformer.training.data.copies import file_digest
from dcformer.training.data.seen import save_seen


@pytest.fixture(scope="module")
def data(tiny_bundle, tmp_path_factory):
    """Four images in the folder of the model's best class, one in its second's, one in its last's, and a broken one."""
    folder = tmp_path_factory.mktemp("data")
    with load(tiny_bundle, backend="onnxruntime") as model:
        for seed, rank in enumerate([0, 0, 0, 0, 1, 9]):
            image = jpeg(seed, progressive=seed == 0)
            file = folder / str(model.classify(image, 10).predictions[rank].index) / f"{seed}.jpg"
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(image)
    file.with_name("broken\x1b[31m|.jpg").write_bytes(b"not an image")
    return folder


def test_eval_counts_and_names_a_broken_image_without_importing_torch(tiny_bundle, data):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "dcformer.cli", "eval", data, "--json"]
    done = subprocess.run(
        [*command, "--model", tiny_bundle, "--backend", "onnxruntime"], capture_output=True, text=True
    )
    result = json.loads(done.stdout)
    assert (result["format_version"], result["images"], result["top1"], result["top5"]) == (1, 6, 4 / 6, 5 / 6)
    assert 0 <= result["sent_on"] <= 1
    assert sum(row["images"] * row["top1"] for row in result["classes"]) == pytest.approx(4)
    assert all(row["label"] == LABELS[row["index"]] for row in result["classes"])
    assert [file["path"] for file in result["skipped"]] == [str(path) for path in data.glob("*/broken*")]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and "torch" not in imported


def test_eval_prints_names_as_text(tiny_bundle, data):
    done = CliRunner().invoke(app, ["eval", str(data), f"--model={tiny_bundle}", "--backend=onnxruntime"], color=True)
    assert done.exit_code == 0 and "66.7%" in done.stdout
    assert r"broken\x1b[31m\|.jpg" in done.stdout and "\x1b" not in done.stdout + done.stderr


def test_bench_races_every_row_and_a_users_weights_and_service(tiny_bundle, data, their_service, tmp_path, monkeypatch):
    theirs = fine_tuned(VIT, num_classes=10)
    theirs.head.bias[3] = 50  # so it always says 3, as their service does
    torch.save({"state_dict": theirs.state_dict()}, tmp_path / "theirs.pt")
    their_service.reply = json.dumps({"predictions": [{"index": 3, "score": 1}]}).encode()
    bundle = shutil.copytree(tiny_bundle, tmp_path / "tiny")
    save_seen(bundle, map(file_digest, data.glob("*/[45].jpg")))  # the two that it gets wrong
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/kernels").symlink_to(cache_folder() / "kernels")
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DCFORMER_API_KEYS", "meant-for-their-own-service")
    monkeypatch.setattr(baseline, "MADE_UP_SEEDS", baseline.MADE_UP_SEEDS[:2])
    monkeypatch.setattr("signal.signal", lambda *_: None)

    words = (
        *("bench", data, "--model", bundle, "--baseline", tmp_path / "theirs.pt", "--architecture", VIT),
        *("--against", their_service.url, "--rounds", 2, "--seconds", 0, "--clients", 3),
        *("--json", "--out", tmp_path / "out"),
    )
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    assert json.loads(done.stdout) == json.loads((tmp_path / "out/report.json").read_text())
    report = Report.model_validate_json(done.stdout)
    (race,) = report.races
    usual, tuned, same_backend, ours, service = race.rows
    assert [row.role for row in race.rows] == ["reference", "rival", "twin", "ours", "rival"]
    assert [each.obstacle for each in report.candidates] == [runtime.obstacle() for runtime in RUNTIMES.values()]
    chosen = [each for each in report.candidates if each.chosen_for]
    assert chosen and all(each.check.passes and each.runtime in tuned.runs_on for each in chosen)
    assert (race.images, len(race.skipped)) == (6, 1)
    assert [(side.coding, side.images) for side in race.front_end] == [("baseline", 5), ("progressive", 1)]
    for row in race.rows:
        assert [(speed.clients, speed.requests) for speed in row.http] == [(1, 12), (3, 12)]
    for row in (usual, tuned, same_backend, ours):
        assert len(row.in_process) == 2 and row.stages_ms["infer"] > 0 and row.memory_mib > 20
    assert tuned.agreement.same_top_class == service.agreement.same_top_class == 1
    assert service.accuracy.top1 == usual.accuracy.top1 == len([*data.glob("3/[0-3].jpg")]) / 4
    assert ours.accuracy.top1 == 1 and "leaves out the 2" in race.note
    assert (
        ours.full_model_share is not None
        and same_backend.full_model_share is not None
        and usual.full_model_share is None
    )
    with load(tiny_bundle, backend="cpu") as model:
        differing = [
            str(file) for file in sorted(data.glob("*/?.jpg")) if model.classify(file).predictions[0].index != 3
        ]
    assert differing and [difference.path for difference in ours.differences] == differing
    text = (tmp_path / "out/report.md").read_text()
    assert differing[0] in text and "all that reading coefficients buys" in text and "\x1b" not in text
    assert Image.open(tmp_path / "out/chart.png").width > 1000
    left = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    assert not [line for line in left if str(tmp_path) in line]


def test_bench_stops_at_once_where_their_service_refuses(their_service, tmp_path):
    their_service.status, their_service.reply = 401, b"no key"
    done = dcformer("bench", "--against", their_service.url, "--out", tmp_path)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "401: no key" in done.stderr


@pytest.mark.slow
def test_bench_races_a_model_of_transformers_against_its_own_original(data, tmp_path, monkeypatch):
    from tiny_transformers import saved

    saved("vit", tmp_path / "pets")
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/kernels").symlink_to(cache_folder() / "kernels")
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(baseline, "MADE_UP_SEEDS", baseline.MADE_UP_SEEDS[:2])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    words = "bench", data, "--model", tmp_path / "pets", "--out", tmp_path, "--device=cpu", "--clients=1"
    done = CliRunner().invoke(app, [*map(str, words), "--rounds=1", "--seconds=0"], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    (race,) = Report.model_validate_json((tmp_path / "report.json").read_bytes()).races
    theirs, tuned, _, ours = race.rows
    assert (theirs.name, tuned.name, ours.name) == ("pets in transformers", "tuned RGB pets", "pets")
    assert ours.agreement and tuned.agreement
