"""What a figure is measured on, and what is said of the mistakes."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from lessons import arguments, small, write_classes
from PIL import Image
from shapes import DISC, SCENES, WEDGE, edit, reduced, write_shapes
from typer.testing import CliRunner

from dcformer.bench.evaluation import classification
from dcformer.bench.evaluation.classes import true_classes
from dcformer.bench.evaluation.unseen import unseen_classes, unseen_objects
from dcformer.cli.main import app
from dcformer.models.weights.trained import Trained, load_validation
from dcformer.pictures.confusion import confusion_chart
from dcformer.runtime.results import Classification, ModelInfo, Prediction
from dcformer.training.data.copies import file_digest
from dcformer.training.data.seen import TRAINING_IMAGES, save_seen
from dcformer.training.detection.coco import read_split
from dcformer.training.detection.data import read_splits
from dcformer.training.detection.matching import review_objects
from dcformer.training.errors import BadRun
from dcformer.training.mistakes import Outcome, review
from dcformer.training.tasks import train

TWELVE = [((96, 96), [(WEDGE, (6 + number, 6, 62, 60))]) for number in range(12)]


def as_bundle(run):
    """What a bundle keeps of its run."""
    return SimpleNamespace(name="own", folder=run, manifest=SimpleNamespace(weights=Trained.load(run).provenance))


def test_a_detectors_copies_stay_together_and_conflicts_are_named(tmp_path, caplog):
    file = write_shapes(tmp_path, TWELVE[:6] * 2, ["labels.json"]) / "labels.json"
    edit(file, lambda content: content["annotations"][6].update(category_id=DISC))
    for seed in range(6):
        rest, held = ({int(each.path.stem) for each in s.pictures} for s in read_splits(reduced(file, seed=seed)))
        assert held in [{number, number + 6} for number in range(1, 6)] and rest == set(range(12)) - held
    assert f"{str(tmp_path / '0.jpg')!r} ('1 wedge') and {str(tmp_path / '6.jpg')!r} ('1 disc')" in caplog.text


def test_a_detector_is_not_validated_on_a_copy_of_a_training_image(tmp_path):
    write_shapes(tmp_path / "train", TWELVE[:3], ["a.json"]), write_shapes(tmp_path / "val", TWELVE[2:5], ["a.json"])
    assert [each.name for each in read_splits(reduced(tmp_path))[1].pictures] == ["1.jpg", "2.jpg"]
    with pytest.raises(BadRun, match="does not take --val-share"):
        read_splits(reduced(tmp_path, val_share=0.5))


@pytest.mark.parametrize("options", [{}, {"seed": 5, "val_share": 0.25}])
def test_eval_scores_what_a_detectors_run_held_out(tmp_path, caplog, options):
    data, run = write_shapes(tmp_path / "parts", TWELVE, ["labels.json"]), tmp_path / "run"
    train(settings := reduced(data, **options), run)
    held = {each.path for each in read_splits(settings)[1].pictures}
    split, left_out = unseen_objects(data, as_bundle(run))
    assert ({each.path for each in split.pictures}, left_out) == (held, 9 if options else 11)
    other = write_shapes(tmp_path / "other", SCENES, ["labels.json"])
    assert len(unseen_objects(other, as_bundle(run))[0].pictures) == 3
    assert json.loads((run / "report.json").read_text())["confusion"]["labels"][-1] == "(background)"

    (run / TRAINING_IMAGES).unlink()  # without the record, only the default split can be recognised
    scored = {each.path for each in unseen_objects(data, as_bundle(run))[0].pictures}
    assert (len(scored) == 12 and "too high" in caplog.text) if options else scored == held


def test_train_lists_and_draws_its_mistakes(tmp_path):
    data, run = write_classes(tmp_path / "data/train", 6).parent, tmp_path / "run"
    write_classes(data / "val", 2, seed=1)
    (data / "val/red/00.jpg").rename(data / "val/blue/stray.jpg")
    done = CliRunner().invoke(app, arguments(small(data, epochs=10, lr=3e-3, eval_every=10), run))
    assert "  val/blue/stray.jpg: blue, taken for red (" in done.stdout, done.exception
    report = json.loads((run / "report.json").read_text())
    assert [each["path"] for each in report["mistakes"]] == ["val/blue/stray.jpg"]
    assert report["confusion"]["counts"] == [[0, 0, 2], [0, 2, 1], [1, 1, 2], [2, 2, 1]]
    with Image.open(run / "confusion.png") as chart:
        assert chart.format == "PNG"
    assert unseen_classes(data, as_bundle(run)) == (data / "val", sorted(data.glob("val/*/*")), 0)


def test_eval_scores_what_a_classifiers_run_held_out(colours, tmp_path):
    data, run = shutil.copytree(colours, tmp_path / "data"), tmp_path / "run"
    train(small(data, epochs=1), run)
    held = load_validation(run)
    shutil.copy(min(set(data.glob("red/*")) - set(held)), data / "red/copy.jpg")
    assert unseen_classes(data, as_bundle(run)) == (data, held, 28)
    (data / "red/copy.jpg").unlink(), (run / TRAINING_IMAGES).unlink()
    assert unseen_classes(data, as_bundle(run)) == (data, held, 27)


def test_eval_takes_a_test_folder_only_if_it_has_classes(tmp_path):
    write_classes(tmp_path / "train", 1), write_classes(tmp_path, 1, {"test": (0, 0, 0)})
    assert unseen_classes(tmp_path, None)[0] == tmp_path / "train"
    write_classes(tmp_path / "test", 1)
    assert unseen_classes(tmp_path, None)[0] == tmp_path / "test"


def test_eval_leaves_out_training_images_and_shows_its_mistakes(tiny_bundle, tmp_path):
    data = write_classes(tmp_path / "data", 2, {"0": (200, 0, 0), "1": (0, 200, 0), "2": (0, 0, 200)})
    bundle = shutil.copytree(tiny_bundle, tmp_path / "bundle")
    save_seen(bundle, map(file_digest, data.glob("*/00.jpg")))

    def evaluate(*options):
        return CliRunner().invoke(app, ["eval", str(data), f"--model={bundle}", "--backend=onnxruntime", *options])

    result = json.loads(evaluate("--json", f"--confusion={tmp_path / 'c.png'}").stdout)
    assert (result["images"], result["trained_on"], (tmp_path / "c.png").exists()) == (3, 3, True)
    wrong = [str(data / str(truth) / "01.jpg") for truth, answer, _ in result["confusion"]["counts"] if truth != answer]
    assert sorted(each["path"] for each in result["mistakes"]) == wrong
    assert len(wrong) == round(3 * (1 - result["top1"])) > 0
    text = evaluate("--all").stdout
    assert "Confusion matrix" in text and wrong[0] in text and wrong[0].replace("01.jpg", "00.jpg") in text


def test_a_model_with_one_logit_is_right_where_its_score_falls_on_the_right_side_of_a_half():
    scores = {Path("Cracked/a"): 0.9, Path("Cracked/b"): 0.2, Path("whole/c"): 0.1, Path("0/d"): 0.4}
    replies = [[Prediction(index=0, label="cracked", score=score)] for score in scores.values()]
    model = SimpleNamespace(
        labels=["cracked"],
        info=ModelInfo(backend="", precision="", device="", name="", task="classify", classes=1, weights=""),
        classify_each=lambda _: (Classification(model="", width=1, height=1, predictions=each) for each in replies),
    )
    result = classification.evaluate(model, true_classes(Path(), scores, model.labels), lambda *_: None)
    assert result.top1 == 0.75
    assert [tuple(dict(each).values()) for each in result.mistakes] == [("Cracked/b", "cracked", "not cracked", 0.8)]


def test_a_detectors_mistakes_are_wrong_classes_missed_objects_and_false_ones(tmp_path):
    crowd = {"image_id": 20, "category_id": DISC, "iscrowd": 1, "bbox": [0, 0, 48, 96]}
    split = read_split(edit(write_shapes(tmp_path) / "val.json", lambda c: c["annotations"].append(crowd)))
    found = [
        (0, WEDGE, [8, 10, 48, 48], 0.95),  # surer than the right one on the same disc
        (0, DISC, [8, 10, 48, 48], 0.9),
        (0, DISC, [66, 30, 56, 60], 0.8),
        (10, WEDGE, [6, 6, 56, 54], 0.7),
        (10, DISC, [34, 70, 54, 54], 0.4),
        (20, DISC, [5, 5, 20, 20], 0.9),
    ]
    results = [dict(zip(("image_id", "category_id", "bbox", "score"), each, strict=True)) for each in found]
    reviewed = review_objects(split, results)
    assert [tuple(dict(each).values()) for each in reviewed.mistakes] == [
        ("0.jpg", "(background)", "wedge", 0.95),
        ("0.jpg", "wedge", "disc", 0.8),
        ("1.jpg", "disc", "(background)", None),
    ]
    assert reviewed.confusion.matrix(12) == (["disc", "wedge", "(background)"], [[1, 0, 1], [1, 1, 0], [0, 1, 0]])


def test_a_chart_keeps_the_most_confused_classes_and_shows_their_names_as_text():
    labels = [rf"$\frac{{{number}$" for number in range(100)]
    outcomes = [Outcome(Path("\udce9.jpg"), truth, 99 if truth == 70 else truth, 1) for truth in range(100)]
    reviewed = review(labels, outcomes)
    assert reviewed.confusion.matrix(3) == ([labels[70], labels[99], "(98 others)"], [[0, 1, 0], [0, 1, 0], [0, 0, 98]])
    assert json.loads(reviewed.model_dump_json())["mistakes"][0]["path"] == r"\xe9.jpg"
    confusion_chart(review(labels, []).confusion).draw_without_rendering()
    chart = confusion_chart(review(labels, outcomes[70:72]).confusion)
    chart.draw_without_rendering()  # as mathematics, these names would raise
    assert [(each.get_position(), each.get_text()) for each in chart.axes[0].texts] == [((2, 0), "1"), ((1, 1), "1")]
