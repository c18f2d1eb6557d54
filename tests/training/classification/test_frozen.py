"""The recipe `head`, on DINOv2's real weights."""

import json
import shutil

import pytest
import torch
from lessons import COLOURS, picture, write_classes

from dcformer.frontend.decoding import served
from dcformer.models.weights.checkpoints import Hints
from dcformer.models.weights.load import open_classifier
from dcformer.training.errors import BadRun
from dcformer.training.settings import RunSettings
from dcformer.training.tasks import train

PRESET = "dcformer-dinov2-s"


def logits(run, file):
    """As export reads the run."""
    opened = open_classifier(str(run), Hints())
    with torch.inference_mode():
        return opened, opened.model(torch.from_numpy(served(file, opened.model.spec))[None])[0]


def test_an_embedding_model_gets_a_head_and_keeps_its_own_weights(tmp_path):
    data, run = write_classes(tmp_path / "data", 4), tmp_path / "run"
    lines = train(RunSettings(preset=PRESET, data=data), run)
    assert lines[4].split()[2:] == ["100.0%", "3/3"] and lines[-1].startswith("dcformer export")
    picture(COLOURS["green"], 99).save(tmp_path / "new.jpg")
    opened, found = logits(run, tmp_path / "new.jpg")
    assert (opened.labels[found.argmax()], opened.activation, len(opened.validation)) == ("green", "softmax", 3)
    assert not (run / "cache").exists()


def test_a_csv_with_several_labels_gives_a_multi_label_model(tmp_path):
    write_classes(tmp_path, 4)
    labels = {"red": "warm|red", "green": "", "blue": "blue"}
    rows = [f"{name}/0{n}.jpg,{own},{'train' if n else 'val'}" for name, own in labels.items() for n in range(4)]
    shutil.copy(tmp_path / "red/01.jpg", tmp_path / "copy.jpg")
    (tmp_path / "a.csv").write_text("\n".join(["path,labels,split", *rows, "copy.jpg,warm|red,val"]))
    train(RunSettings(preset=PRESET, data=tmp_path / "a.csv"), tmp_path / "run")
    report = json.loads((tmp_path / "run/report.json").read_text())
    assert report["accuracy"] == 1 and [each["images"] for each in report["labels"]] == [1, 1, 1]
    opened, found = logits(tmp_path / "run", tmp_path / "red/00.jpg")
    assert opened.activation == "sigmoid"
    assert dict(zip(opened.labels, (found > 0).tolist(), strict=True)) == {"blue": False, "red": True, "warm": True}


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"preset": PRESET, "epochs": 3}, "unlike --recipe fine-tune, does not take --epochs"),
        ({"preset": "dcformer-nat-t", "recipe": "head"}, "needs a preset with weights"),
    ],
)
def test_options_that_a_head_cannot_use_are_refused(options, saying, colours, tmp_path):
    with pytest.raises(BadRun, match=saying):
        train(RunSettings(data=colours, **options), tmp_path)
