"""What a bundle says of the gate, and how a way that export could not try is settled when it loads."""

import json
import logging
import shutil

import numpy as np
import pytest
import safetensors.numpy
from tiny import LABELS, SPEC, tiny_model

import dcformer
from dcformer.common.errors import BackendUnavailable
from dcformer.common.files import checksum
from dcformer.export.classifier.passes import Step, write_bundle
from dcformer.models.architecture import Front, NatShape, VitShape
from dcformer.runtime.backends.numba import isa
from dcformer.runtime.bundle.folder import MANIFEST, Bundle
from dcformer.runtime.bundle.manifest import BFLOAT16, GATED, NUMBA, NUMBA_AVX2
from dcformer.runtime.bundle.parity import KNOWN_ANSWERS


@pytest.fixture
def changed(tiny_bundle, tmp_path):
    """Copies the bundle with other fields in place of its `gate`, and perhaps with other stored answers."""

    def copy(off_by=0.0, **fields):
        folder = shutil.copytree(tiny_bundle, tmp_path / "copy")
        answers = safetensors.numpy.load_file(folder / KNOWN_ANSWERS)
        answers["draft/logits"] *= np.float32(1 + off_by)
        safetensors.numpy.save_file(answers, folder / KNOWN_ANSWERS)
        manifest = json.loads((folder / MANIFEST).read_bytes())
        del manifest["gate"]
        manifest["checksums"][KNOWN_ANSWERS] = checksum(folder / KNOWN_ANSWERS)
        (folder / MANIFEST).write_text(json.dumps(manifest | fields), "utf-8")
        return folder

    return copy


@pytest.mark.parametrize(("backend", "precision"), [("numba", "int8"), ("openvino", "bfloat16")])
def test_what_failed_is_not_served(changed, backend, precision):
    with pytest.raises(BackendUnavailable):
        dcformer.load(changed(gate=dict.fromkeys(GATED, "failed")), backend=backend, precision=precision)


@pytest.mark.parametrize("fields", [{"gate": dict.fromkeys(GATED, "unchecked")}, {"unfit": [NUMBA, BFLOAT16]}])
@pytest.mark.parametrize(("off_by", "verdict"), [(0, "passes"), (0.3, "is not used")])
def test_what_is_unchecked_is_settled_from_the_stored_answers(changed, caplog, fields, off_by, verdict):
    with caplog.at_level(logging.INFO, "dcformer"), dcformer.load(changed(off_by, **fields), backend="cpu") as model:
        assert (model.info.backend == "numba") == (verdict == "passes")
        assert model.info.precision != "bfloat16"
    assert f"{isa.chosen().gate_key} was not checked at export" in caplog.text and f"so it {verdict}" in caplog.text


def test_what_passed_is_not_tried_again(changed):
    with dcformer.load(changed(0.3, gate=dict.fromkeys(GATED, "passed")), backend="cpu") as model:
        assert (model.info.backend, model.info.isa) == ("numba", isa.chosen().name)


@pytest.mark.parametrize(
    ("unfit", "outcomes"),
    [
        ([], ("passed", "unchecked", "passed")),
        ([BFLOAT16], ("passed", "unchecked", "failed")),
        ([NUMBA], ("failed", "failed", "passed")),
        ([NUMBA, BFLOAT16], ("unchecked", "unchecked", "failed")),
    ],
)
def test_format_1_lists_what_is_unfit(changed, unfit, outcomes):
    manifest = Bundle.open(changed(unfit=unfit)).manifest
    assert tuple(manifest.gate[way] for way in (NUMBA, NUMBA_AVX2, BFLOAT16)) == outcomes
    assert json.loads(manifest.model_dump_json())["unfit"] == unfit


@pytest.mark.parametrize(
    ("shape", "on_numba"), [(VitShape(64, (2,), (2,), 16), True), (NatShape(32, (1,), (1,), 2, window=3), False)]
)
def test_a_vit_of_format_1_reaches_the_numba_backend_from_its_onnx_file(tmp_path, shape, on_numba):
    write_bundle(tmp_path, [Step("coefficients", tiny_model(SPEC, shape, front=Front()))], LABELS, "", pixels=False)
    manifest = json.loads((tmp_path / MANIFEST).read_bytes())
    del manifest["gate"]
    (tmp_path / MANIFEST).write_text(json.dumps(manifest | {"network": None, "unfit": [NUMBA]}), "utf-8")
    (tmp_path / "network.safetensors").unlink(missing_ok=True)
    with dcformer.load(tmp_path, backend="cpu") as model:
        assert (model.info.backend == "numba") == on_numba
