"""`eval` and `bench` on data in COCO's format."""

import json
import shutil
from dataclasses import replace

import pytest
from masked import BOXES, INDICES, LABELS
from pycocotools.coco import COCO
from service import dcformer, jpeg
from typer.testing import CliRunner

from dcformer import Detection
from dcformer.bench.race.report import Report
from dcformer.bench.race.workloads import from_objects
from dcformer.cli.main import app
from dcformer.export.detection.agreement import same_objects
from dcformer.frontend.image import probe
from dcformer.runtime.bundle.folder import Bundle
from dcformer.training.data.copies import file_digest
from dcformer.training.data.seen import save_seen

IDS = range(5, 16)


@pytest.fixture
def data(tmp_path):
    """Images with the fixed detector's second object, a rectangle of which it masks the top half."""
    width, height, *_ = probe(jpeg())
    left, top, right, bottom = (share * side for share, side in zip(BOXES[1], (width, height) * 2, strict=True))
    middle = (top + bottom) / 2
    thing = {
        "category_id": INDICES[1],
        "bbox": [left, top, right - left, bottom - top],
        "segmentation": [[left, top, right, top, right, middle, left, middle]],
    }
    (tmp_path / "val2017").mkdir()
    (tmp_path / "annotations").mkdir()
    for number in IDS:
        (tmp_path / f"val2017/{number}.jpg").write_bytes(jpeg())
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": width, "height": height} for n in IDS],
        "annotations": [{"id": n, "image_id": n, **thing} for n in IDS],
        "categories": [{"id": index, "name": label} for index, label in zip(INDICES, LABELS, strict=True)],
    }
    (tmp_path / "annotations/instances_val2017.json").write_text(json.dumps(content))
    return tmp_path


def evaluate(bundle, data, *arguments):
    return CliRunner().invoke(
        app, ["eval", *map(str, (data, "--model", bundle, "--backend", "onnxruntime", *arguments))]
    )


def test_eval_gives_box_and_mask_ap_and_results_that_pycocotools_reads(masked_detector, data):
    result = json.loads(evaluate(masked_detector, data, "--json", "--results", data / "results.json").stdout)
    assert result["precision"]["box"]["AP"] == pytest.approx(1) and result["precision"]["mask"]["AP75"] > 0.99
    truth = COCO(data / "annotations/instances_val2017.json")
    truth.dataset["info"] = {}
    found = truth.loadRes(str(data / "results.json")).anns.values()
    assert sorted((each["image_id"], each["category_id"]) for each in found) == [(n, i) for n in IDS for i in INDICES]


def test_a_broken_image_is_named_and_left_out(masked_detector, data):
    (data / "val2017/9.jpg").write_bytes(b"")
    ended = evaluate(masked_detector, data)
    assert ended.exit_code == 0 and "9.jpg" in ended.stdout and "| box  | 100.0% |" in ended.stdout


def test_categories_go_by_name_whatever_their_ids(masked_detector, data):
    file = data / "annotations/instances_val2017.json"
    content = json.loads(file.read_text())
    content["categories"] = [{"id": INDICES[1], "name": "widget"}, {"id": 0, "name": "Top_Half"}]
    content["annotations"] += [each | {"id": -each["id"], "category_id": 0} for each in content["annotations"]]
    file.write_text(json.dumps(content))
    result = json.loads(evaluate(masked_detector, data, "--json").stdout)
    assert result["unknown"] == ["widget"] and result["precision"]["box"]["AP"] == pytest.approx(0.5)


def test_results_never_overwrite_annotations(masked_detector, data):
    file = data / "annotations/instances_val2017.json"
    before = file.read_bytes()
    assert "holds a data set's annotations" in str(evaluate(masked_detector, data, "--results", file).exception)
    assert file.read_bytes() == before


def test_a_race_scores_no_training_image_and_leaves_the_other_split_spare(masked_detector, data):
    (data / "val2017/5.jpg").write_bytes(jpeg(1))
    (data / "train2017").mkdir()
    (data / "train2017/1.jpg").write_bytes(jpeg(2))
    save_seen(data, [file_digest(data / "val2017/5.jpg")])
    workload = from_objects(data, 200, 32, [replace(Bundle.open(masked_detector), folder=data)])
    assert {*workload.files} - {each.path for each in workload.split.pictures} == {data / "val2017/5.jpg"}
    assert (len(workload.files), workload.spare) == (len(IDS), [data / "train2017/1.jpg"])


def test_objects_are_the_same_by_label_and_overlap_and_only_sure_ones_count():
    def answer(*objects):
        return [[Detection(index=i, label="", score=score, box=(x, 0, x + 10, 10)) for i, score, x in objects]]

    one = answer((1, 0.9, 0), (1, 0.9, 30), (2, 0.9, 60), (3, 0.6, 80))
    assert same_objects(one, answer((1, 0.6, 2), (1, 0.6, 35), (1, 0.6, 60))) == 1 / 3
    assert same_objects(answer(), answer((1, 0.6, 0))) is None


@pytest.mark.slow
def test_bench_races_the_detector_against_rgb_detr(shared_data, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(shared_data / "coco/val2017/000000005001.jpg", tmp_path / "in")
    done = dcformer(
        *("bench", tmp_path / "in", "--model", "dct-detr-r50", "--rounds", 1, "--seconds", 0, "--clients", 1),
        *("--json", "--out", tmp_path / "out"),
    )
    assert done.returncode == 0, done.stderr
    (race,) = Report.model_validate_json(done.stdout).races
    usual, tuned, ours = race.rows
    assert all(row.http[0].requests > 0 and row.stages_ms["infer"] > 0 for row in race.rows)
    assert usual.same_objects is None and tuned.same_objects > 0.8 and ours.same_objects > 0.8
