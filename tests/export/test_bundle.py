import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from tiny import tiny_model

import dcformer
from dcformer.common.errors import BadBundle, ExportFailed, FolderInUse
from dcformer.common.files import atomic_folder
from dcformer.export.answers import Sample
from dcformer.export.int8 import measure_ranges, quantize
from dcformer.export.parity import check_onnx, cpu_session
from dcformer.export.samples import dead_leaves
from dcformer.frontend.decoding import served
from dcformer.models.dcformer import BlockTransform
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.manifest import Manifest
from dcformer.runtime.bundle.parity import KnownAnswer


@pytest.mark.parametrize("batch", [1, 2, 5])
@pytest.mark.parametrize("entry", ["coefficients", "pixels"])
def test_both_entries_give_torchs_logits(tiny_bundle, entry, batch):
    model = tiny_model()
    pixels = np.random.default_rng(batch).integers(0, 256, (batch, 128, 128, 3), np.uint8)
    coefficients = BlockTransform(model.spec)(torch.from_numpy(pixels))
    fed = pixels if entry == "pixels" else coefficients.numpy()
    (found,) = cpu_session(tiny_bundle / f"{entry}.onnx").run(["logits"], {entry: fed})
    np.testing.assert_allclose(found, model(coefficients), atol=1e-3)


def test_every_graph_file_is_valid_checked_and_names_no_local_folder(tiny_bundle):
    manifest = Bundle.open(tiny_bundle).manifest
    files = [file for graph in manifest.graphs.values() for file in graph.files.values()]
    assert {"coefficients.onnx", "pixels.onnx", "draft.int8.onnx"} <= set(files) <= set(manifest.parity)
    for file in files:
        onnx.checker.check_model(tiny_bundle / file, full_check=True)
        assert str(Path(torch.__file__).parent).encode() not in (tiny_bundle / file).read_bytes()


def test_a_graph_that_differs_from_its_source_is_refused(tiny_bundle):
    other = Sample.of(tiny_model(seed=1))
    with pytest.raises(ExportFailed, match="differs from its source"):
        check_onnx(
            tiny_bundle / "coefficients.int8.onnx",
            KnownAnswer({"coefficients": other.coefficients}, {"logits": other.logits}),
            "int8",
        )


def test_ranges_find_their_layers_by_name(tiny_bundle):
    graph = onnx.load(tiny_bundle / "coefficients.onnx")
    ranges = measure_ranges(graph, Sample.of(tiny_model()).coefficients[:1])
    assert {type(tiny_model().get_submodule(name)).__name__ for name in ranges} == {"Linear"}
    assert quantize(graph, dict(reversed(ranges.items()))) == quantize(graph, ranges)
    first, *_ = ranges
    for other in (
        {name.replace("qkv", "query"): each for name, each in ranges.items()},
        ranges | {first: np.ones((2, 5))},
    ):
        with pytest.raises(ExportFailed, match=r"another graph, unlike this in .*qkv"):
            quantize(graph, other)


def test_a_moved_bundle_answers_offline_and_imports_no_torch(tiny_bundle, tmp_path):
    moved = shutil.copytree(tiny_bundle, tmp_path / "a folder" / "moved")
    dead_leaves(90, 70, 0).save(tmp_path / "a.jpg")
    script = (
        "import sys, dcformer; answer = dcformer.load(sys.argv[1], backend='cpu').classify(sys.argv[2]);"
        "print(answer.model, answer.predictions[0].index, 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", script, moved, tmp_path / "a.jpg"]
    said = subprocess.check_output(command, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    with dcformer.load(tiny_bundle, backend="cpu") as model:
        assert said.split() == ["moved", str(model.classify(tmp_path / "a.jpg").predictions[0].index), "False"]


def edit_manifest(**changes):
    def edit(folder):
        path = folder / "manifest.json"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))

    return edit


def as_format_1(bundle):
    """Its manifest's fields, less those that format 1 lacks."""
    fields = json.loads((bundle / "manifest.json").read_bytes())
    del fields["activation"]
    for graph in fields["graphs"].values():
        graph["spec"] = {key: value for key, value in graph["spec"].items() if key not in ("exact", "pad", "grey")}
    return fields


def test_format_1_is_still_read_and_written(tiny_bundle):
    fields = as_format_1(tiny_bundle)
    assert fields["format_version"] == 1 and Manifest.model_validate(fields) == Bundle.open(tiny_bundle).manifest
    fields["graphs"]["coefficients"]["spec"]["exact"] = True
    assert Manifest.model_validate(fields).format_version == 2


def test_one_logit_in_format_1_gets_a_sigmoid(tiny_bundle):
    fields = as_format_1(tiny_bundle) | {"labels": ["cracked"]}
    for graph in fields["graphs"].values():
        graph["outputs"][0]["shape"] = [None, 1]
    manifest = Manifest.model_validate(fields)
    assert (manifest.activation, list(manifest.served_graphs)) == ("sigmoid", ["coefficients"])


def test_a_multi_label_bundle_scores_each_class_alone(tiny_bundle, tmp_path):
    folder = shutil.copytree(tiny_bundle, tmp_path / "tags")
    edit_manifest(activation="sigmoid", passes=[{"graph": "coefficients"}])(folder)
    dead_leaves(90, 70, 0).save(file := tmp_path / "a.jpg")
    expected = tiny_model()(torch.from_numpy(served(file, tiny_model().spec))[None])[0].sigmoid()
    with dcformer.load(folder, backend="onnxruntime", precision="float32") as model:
        scores = {each.index: each.score for each in model.classify(file, top_k=10).predictions}
    assert scores == pytest.approx(dict(enumerate(expected.tolist())), abs=1e-4)


def on_tensors(action):
    return lambda folder: [action(path) for path in folder.iterdir() if path.name != "manifest.json"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "manifest.json").unlink(), "is not a bundle"),
        (lambda folder: (folder / "manifest.json").write_text('{"format'), "is not JSON"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "expected a format_version"),
        (edit_manifest(format_version=99), "upgrade dcformer"),
        (edit_manifest(labels=["one"]), "expected 10 labels"),
        (edit_manifest(activation="sigmoid"), "one pass under a sigmoid"),
        (edit_manifest(passes=[{"graph": "other"}]), "not listed"),
        (edit_manifest(passes=[{"graph": "pixels"}]), "takes no coefficients"),
        (edit_manifest(network={"architecture": "swin", "file": "../outside"}), "network.file"),
        (on_tensors(lambda path: os.truncate(path, 100)), "does not match its checksum"),
        (on_tensors(Path.unlink), "cannot read"),
    ],
)
def test_a_damaged_bundle_gives_one_clear_line(tiny_bundle, tmp_path, damage, message):
    folder = shutil.copytree(tiny_bundle, tmp_path / "damaged")
    damage(folder)
    with pytest.raises(BadBundle, match=message) as caught:
        dcformer.load(folder)
    assert "\n" not in str(caught.value)


def test_a_failed_write_leaves_nothing_and_names_the_cause(tmp_path):
    with pytest.raises(ExportFailed, match="No space left on device"), atomic_folder(tmp_path / "out") as folder:
        (folder / "half").write_text("written")
        Path("/dev/full").write_text("the rest")
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == []


def test_what_a_killed_writer_left_is_not_kept(tmp_path):
    (tmp_path / ".out.partial").mkdir()
    (tmp_path / ".out.partial" / "half").touch()
    with atomic_folder(tmp_path / "out") as folder:
        (folder / "whole").touch()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["whole"]


def test_a_users_folder_is_never_overwritten(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(FolderInUse), atomic_folder(tmp_path / "out"):
        pass
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
