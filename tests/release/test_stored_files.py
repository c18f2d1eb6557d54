"""What users stored with the first release still opens, and still works."""

import json
import os
import runpy
import time
from pathlib import Path

import pytest
import torch
from folders import read_rows
from lessons import checkpoint
from PIL import Image
from typer.testing import CliRunner

import dcformer
from dcformer.bench.race.report import Report
from dcformer.bench.race.tables import of_report
from dcformer.bench.tables import markdown
from dcformer.cli.main import app
from dcformer.export.run import export
from dcformer.frontend.decoding import served
from dcformer.models.weights.trained import Trained

pytestmark = pytest.mark.usefixtures("released")


def run(command):
    done = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def scores(predictions):
    return {each["label"]: each["score"] for each in map(dict, predictions)}


@pytest.mark.parametrize(
    ("bundle", "backend", "precision", "error"),
    [
        ("swin", "onnxruntime", "float32", 0.005),
        ("swin", "openvino", "float32", 0.005),
        ("swin", "cpu", None, 0.1),
        ("vit", "onnxruntime", "float32", 0.005),
        ("vit", "cpu", None, 0.01),
    ],
)
def test_a_bundle_gives_the_answers_that_it_gave(bundle, backend, precision, error):
    """Not to the last digit, since the front end's resampling may improve."""
    rows = list(map(json.loads, Path(f"{bundle}.jsonl").read_text().splitlines()))
    with dcformer.load(bundle, backend=backend, precision=precision) as model:
        answers = model.classify([row["path"] for row in rows])
    assert len(rows) == 12
    for row, answer in zip(rows, answers, strict=True):
        assert scores(answer.predictions) == pytest.approx(scores(row["predictions"]), abs=error)
    assert {answer.passes for answer in answers} == ({1, 2} if bundle == "swin" else {1})


def test_a_finished_run_exports():
    export("finished", Path("bundle"))
    network, photo = Trained.load(Path("finished")).classifier(), Path("photos/red/00.jpg")
    expected = network(torch.from_numpy(served(photo, network.spec))[None])[0].softmax(0).tolist()
    with dcformer.load("bundle", backend="onnxruntime", precision="float32") as model:
        found = scores(model.classify(photo).predictions)
    assert found == pytest.approx(dict(zip(("blue", "green", "red"), expected, strict=True)), abs=1e-4)


def test_a_checkpoint_resumes_to_the_weights_that_the_release_reached():
    before = {name.removeprefix("model."): each for name, each in checkpoint(Path("stopped"))["network"].items()}
    run("train dcformer-swin-t --data photos --out stopped --resume")
    expected, found = (Trained.load(Path(name)).state for name in ("finished", "stopped"))

    def distance(state):
        return sum((state[name] - each).abs().sum() for name, each in expected.items())

    assert distance(found) < 0.05 * distance(before)  # another processor rounds in another way


def test_a_selection_is_trained_on_and_its_run_gives_another():
    stored = json.loads(Path("channels/selection-24.json").read_text())["channels"]
    small = "--recipe quick --size 32 --width 8 --depths 1 --epochs 1"
    run(f"train dcformer-swin-t {small} --selection channels/selection-24.json --data photos --out selected")
    assert Trained.load(Path("selected")).classifier().spec.scales[0].selection == tuple(map(tuple, stored))
    run("select --data photos --out channels --resume --keep 5")
    fewer = json.loads(Path("channels/selection-5.json").read_text())["channels"]
    assert len(fewer) == 5 and all(channel in stored for channel in fewer)


def test_a_job_keeps_its_rows_and_answers_the_rest(released):
    os.utime("job/_job.json", (time.time() + 1,) * 2)  # the job began after its photos were written
    part = Path("job/part-000001.jsonl").read_bytes()
    run("classify photos --model swin --backend onnxruntime --precision float32 --out job")
    assert Path("job/part-000001.jsonl").read_bytes() == part and part.count(b"\n") == 8
    assert [row["path"] for row in read_rows(Path("job"))] == sorted(map(str, released.glob("photos/*/*")))


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_a_benchmarks_report_opens_whole_and_is_drawn(monkeypatch):
    stored = json.loads(Path("bench/report.json").read_text())
    report = Report.model_validate(stored)
    assert json.loads(report.model_dump_json(exclude={"candidates"})) == stored
    assert (
        "| swin |" in " ".join(markdown(of_report(report)).split()) and report.races[0].ours.full_model_share == 1 / 3
    )
    monkeypatch.setattr("sys.argv", ["chart", "bench/report.json", "chart.png"])
    runpy.run_module("dcformer.pictures.chart", run_name="__main__")
    with Image.open("chart.png") as chart:
        assert chart.width > 1000
