import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from dcformer.bench.errors import BadBenchData
from dcformer.bench.evaluation.classes import images_in, true_classes
from dcformer.bench.evaluation.quality import TopClasses
from dcformer.bench.race.report import Row
from dcformer.bench.race.suite import calibration_files
from dcformer.bench.race.tasks import judge_classes
from dcformer.bench.race.workloads import from_folder
from dcformer.training.data.copies import file_digest
from dcformer.training.data.seen import save_seen

LABELS = ["tabby cat", "crane", "Cardigan", "cardigan", "crane", "1"]


def class_of(name, labels=LABELS):
    file = Path("data", name, "deeper/a.jpg")
    return true_classes(Path("data"), [file], labels)[file]


@pytest.mark.parametrize(
    ("name", "index"), [("tabby cat", 0), ("Tabby_Cat", 0), ("Cardigan", 2), ("cardigan", 3), ("004", 4), ("1", 5)]
)
def test_a_folder_is_named_by_label_before_index(name, index):
    assert class_of(name) == index


@pytest.mark.parametrize(
    ("name", "message"),
    [("crane", "1 or 4"), ("CARDIGAN", "2 or 3"), ("dog", "no class"), ("6", "no class"), ("n01440764", "no class")],
)
def test_an_unknown_or_ambiguous_folder_is_named(name, message):
    with pytest.raises(BadBenchData, match=message) as error:
        class_of(name)
    assert repr(name) in str(error.value)


def test_a_synset_is_its_class_whichever_other_folders_there_are():
    from dcformer.models.weights.pretrained import imagenet_labels

    labels = imagenet_labels()
    assert labels[class_of("n02129604", labels)] == "tiger"
    with pytest.raises(BadBenchData, match="no class"):
        class_of("n02129604", labels[::-1])


def test_an_image_outside_every_class_is_named():
    with pytest.raises(BadBenchData, match=r"stray\.jpg is in no class"):
        true_classes(Path("data"), [Path("data/stray.jpg")], LABELS)


def bundle(folder):
    return SimpleNamespace(folder=folder, manifest=SimpleNamespace(labels=LABELS, weights="seeded"))


def filled(folder, count):
    folder.mkdir(parents=True)
    for n in range(count):
        (folder / f"{n:03}.jpg").write_text(f"{folder.name} {n}")
    return folder


def test_a_linked_class_is_found(tmp_path):
    data = filled(tmp_path / "data/crane", 1).parent
    (data / "1").symlink_to(filled(tmp_path / "elsewhere", 1))
    assert images_in(data) == [data / "1/000.jpg", data / "crane/000.jpg"]


def test_a_missing_or_empty_folder_is_a_message(tmp_path):
    with pytest.raises(BadBenchData, match="expected a folder"):
        images_in(tmp_path / "missing")
    with pytest.raises(BadBenchData, match="holds no JPEG"):
        images_in(tmp_path)


def test_folders_that_are_not_classes_are_raced_without_accuracy(tmp_path):
    filled(tmp_path / "holiday", 10)
    workload = from_folder(tmp_path, 5, 0, [bundle(tmp_path)])
    assert [file.stem for file in workload.files] == ["000", "002", "004", "006", "008"]
    assert not workload.truths and "'holiday'" in workload.note


@pytest.mark.parametrize(("found", "raced", "calibrated"), [(40, 40, 0), (100, 68, 32), (400, 200, 100)])
def test_calibration_takes_spare_files(tmp_path, found, raced, calibrated):
    workload = from_folder(filled(tmp_path / "photos", found), 200, 32, [bundle(tmp_path)])
    files = calibration_files(None, [workload])
    assert (len(workload.files), len(files)) == (raced, calibrated)
    assert not {*files} & {*workload.files}


def test_files_that_a_model_was_trained_on_are_raced_but_not_scored(tmp_path):
    files = sorted(filled(tmp_path / "data/1", 4).iterdir())
    save_seen(tmp_path, map(file_digest, files[:3]))
    workload = from_folder(tmp_path / "data", 200, 0, [bundle(tmp_path / "untrained"), bundle(tmp_path)])
    assert (workload.files, workload.truths) == (files, {files[3]: 5}) and "leaves out the 3" in workload.note
    row = Row(name="", role="ours")
    judge_classes(row, {file: TopClasses((5 if file in files[:3] else 0,), 1) for file in files}, {}, workload, LABELS)
    assert row.accuracy.top1 == 0


def test_a_copy_of_a_raced_file_is_never_calibrated_on(tmp_path):
    workload = from_folder(filled(tmp_path / "raced", 3), 200, 0, [bundle(tmp_path)])
    other = filled(tmp_path / "other", 1)
    shutil.copy(workload.files[0], other / "copy.jpg")
    assert calibration_files(other, [workload]) == [other / "000.jpg"]
    with pytest.raises(BadBenchData, match="also raced"):
        calibration_files(tmp_path / "raced", [workload])
