"""`--data` as a CSV."""

import json

import numpy as np
import pytest
from lessons import small

from dcformer.training.data.folders import list_data
from dcformer.training.data.label_file import read_label_file
from dcformer.training.errors import BadData
from dcformer.training.report import MultiLabelReport
from dcformer.training.tasks import train


@pytest.fixture
def written(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / f"in/{name}.jpg").touch()

    def write(text, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return tmp_path / "a.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nin/a.jpg,cat\nin/a.jpg,dög\nin/b.jpg,\n",
        "\ufeffMy pets\r\n\r\nLabel;Notes;File name\r\n cat | do\u0308g ;x;in\\a.jpg\r\n;;\r\n;;in/b.jpg",
        'image,tags,split\nin/a.jpg,"cat, dög",Train\nin/b.jpg,,\nin/b.jpg,bird,test\n',
        "path\tcat\tdög\nin/a.jpg\t1\tTRUE\nin/b.jpg\t0\t0\n",
    ],
)
def test_each_way_to_give_several_labels(written, text):
    found = read_label_file(written(text))
    assert {path.name: labels for path, labels in found.train.items()} == {"a.jpg": {"cat", "dög"}, "b.jpg": set()}
    assert found.why_multi_label and not found.val


@pytest.mark.parametrize(
    "text", ['path,label\nin/a.jpg,"a, b"\nin/b.jpg,c', 'path,"a, b",c\nin/a.jpg,1,0\nin/b.jpg,0,1']
)
def test_one_label_each_is_a_class_each(written, tmp_path, text):
    assert list_data(written(text)).train == {"a, b": [tmp_path / "in/a.jpg"], "c": [tmp_path / "in/b.jpg"]}


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("in/a.jpg,cat\nin/b.jpg,dog", "make its first line path,label"),
        ("path,label\nin/a.jpg,cat,dog", "line 2 of .* has more cells"),
        ("path,label\nin/a.jpg,cat\nb.jpg,dog", "1 of the 2 files .* 'b.jpg' on line 3"),
        ("path,label\nin/a.jpg,cat\nin/b.jpg,Cat", "both the labels 'Cat' and 'cat'"),
        ("path,label\nin/a.jpg,cat\nin/b.jpg,cat", "at least two labels"),
        ("path,breed\nin/a.jpg,cat", "under 'breed' on line 2 .* name it label"),
        ("path,label,class\nin/a.jpg,cat,0", "both the columns label and class"),
        ("path,label,split\nin/a.jpg,cat,dev", "train, val or test, got 'dev'"),
        ("path,label\nin/a.jpg,cat|dog", "multi-label, since 'in/a.jpg' has 2 labels on line 2; .* --recipe head"),
        ("path,label\nin/a.jpg,dög", "save it as CSV UTF-8"),
    ],
)
def test_what_is_unclear_is_refused(written, text, saying):
    with pytest.raises(BadData, match=saying):
        list_data(written(text, "latin-1"))


def test_any_recipe_takes_the_classes_from_the_csv(colours, tmp_path):
    rows = [f"{file},{'warm' if file.parent.name == 'red' else 'cool'}" for file in sorted(colours.glob("*/*"))]
    (tmp_path / "a.csv").write_text("\n".join(["path,label", *rows]))
    train(small(tmp_path / "a.csv", epochs=1), tmp_path / "run")
    classes = json.loads((tmp_path / "run/report.json").read_text())["classes"]
    assert [(each["label"], each["images"]) for each in classes] == [("cool", 2), ("warm", 1)]


def test_a_multi_label_report_counts_each_label(tmp_path):
    truths, scores = np.array([[1, 1], [0, 1], [0, 0]], bool), np.array([[0.9, 0.2], [0.7, 0.8], [0.1, 0.1]])
    report = MultiLabelReport.of(["cat", "dog"], [tmp_path / name for name in "abc"], truths, scores)
    assert [line.split() for line in report.lines()[1:3]] == [
        ["cat", "50.0%", "100.0%", "1"],
        ["dog", "100.0%", "50.0%", "2"],
    ]
    assert report.accuracy == pytest.approx(1 / 3)
    found = [(each.path[-1], each.truth, each.answer) for each in report.mistakes]
    assert found == [("b", "(no label)", "cat"), ("a", "dog", "(no label)")]
