"""Label files, as people and their programs write them."""

import json

import pytest

from dcformer.models.weights.labels import BadLabels, read_labels

NAMES = ["20 euros", "crème, brûlée", "dog"]


def read(folder, name, text, classes=3):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_labels(folder / name, classes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeff20 euros \r\ncrème, brûlée\r\n\r\ndog"),
        ("a.txt", "2: dog\n0: 20 euros\n1: crème, brûlée\n"),
        ("a.txt", "1 20 euros\n2 crème, brûlée\n3 dog\n"),
        ("a.txt", "3. dog\n1. 20 euros\n2. crème, brûlée\n"),
        ("a.txt", "1) 20 euros\n2) crème, brûlée\n3) dog\n"),
        ("a.txt", "dog 2\n20 euros 0\ncrème, brûlée 1\n"),
        ("a.txt", "# classes\nname\n20 euros\ncrème, brûlée\ndog\n"),
        ("a.txt", "id name\n1 20 euros\n2 crème, brûlée\n3 dog\n"),
        ("a.txt", "1\t20 euros\t7\n2\tcrème, brûlée\t5\n3\tdog\t9\n"),
        ("a.csv", '0,20 euros\n1,"crème, brûlée"\n2,dog\n'),
        ("a.csv", 'name;id;\n"dog";"2";\n20 euros;0;\ncrème, brûlée;1;\n;;\n'),
        ("a.csv", 'label\n20 euros\n"crème, brûlée"\ndog\n'),
        ("a.csv", "20 euros\ncrème, brûlée\ndog\n"),
        ("a.csv", 'n014,20 euros\nn015,"crème, brûlée"\nn016,dog\n'),
        ("a.csv", '0\n20 euros\n"crème, brûlée"\ndog\n'),
        ("a.csv", ',0\n0,20 euros\n1,"crème, brûlée"\n2,dog\n'),
        ("a.csv", ',class_id,class_name\n0,3,dog\n1,1,20 euros\n2,2,"crème, brûlée"\n'),
        ("a.csv", 'note,name,count\nmoney,20 euros,3\n,"crème, brûlée",1\npet,dog,2\n'),
        ("a.csv", 'id,label\n1,20 euros\n5,"crème, brûlée"\n90,dog\n'),
        ("a.csv", '2.0,dog,pet\n0.0,20 euros,other\n1.0,"crème, brûlée",other\n'),
        ("a.csv", "Klassen;\n\nNummer;Bezeichnung\n3;dog\n1;20 euros\n2;crème, brûlée\n"),
        ("a.JSON", json.dumps(NAMES)),
        ("a.json", json.dumps({"dog": 2, NAMES[0]: 0, NAMES[1]: 1})),
        ("a.json", json.dumps(dict(enumerate(NAMES, 1)))),
        ("a.json", json.dumps({"id2label": dict(reversed(list(enumerate(NAMES))))})),
    ],
)
def test_labels_are_read_as_they_are_kept(tmp_path, name, text):
    assert read(tmp_path, name, text) == NAMES


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(
    "names", [["1 star", "2 stars", "3 stars"], ["grade 0", "grade 1", "grade 2"], ["2", "0", "1"], ["tag", "a", "b"]]
)
def test_names_that_look_like_indices_or_headings_stay(tmp_path, name, names):
    assert read(tmp_path, name, "\n".join(names)) == names


@pytest.mark.parametrize(
    ("name", "content", "saying"),
    [
        ("a.txt", "background\na\nb\nc", "got 4, starting with 'background'"),
        ("a.csv", "0,background\n1,a\n2,b\n3,c", "got 4, starting with 'background'"),
        ("a.csv", "id,name\n0,a\n1,b", "got 2"),
        ("a.txt", "a\nb\nc".encode("utf-16"), "not UTF-8"),
        ("a.json", '{"a": 1, "b": 2, "c": 4}', "from 0 to 2"),
        ("a.json", json.dumps(dict(enumerate("abcdefghij", 1))), "may name folders"),
        ("a.csv", "0,a\n1,b\n1,c", "once"),
        ("a.csv", "n/a,a\n2,b\n1,c", "indices, got 'n/a'"),
        ("a.csv", "id,count\n0,35\n1,7\n2,90", "a column of names"),
        ("a.csv", "0,2,a\n1,0,b\n2,1,c", "different orders"),
        ("a.txt", "a\nb\x1b[2J\nc", "control character"),
        ("a.json", "[1, 2, ", "cannot read"),
    ],
)
def test_labels_that_could_be_misread_are_refused(tmp_path, name, content, saying):
    with pytest.raises(BadLabels, match=saying):
        read(tmp_path, name, content)


def test_class_folders_name_the_classes_unless_their_order_is_in_doubt(tmp_path):
    for name in "b2", "a", ".cache":
        (tmp_path / name).mkdir()
    assert read_labels(tmp_path, 2) == ["a", "b2"]
    assert read_labels(tmp_path, 1) == ["b2"]
    (tmp_path / "b10").mkdir()
    with pytest.raises(BadLabels, match="different orders"):
        read_labels(tmp_path, 3)
