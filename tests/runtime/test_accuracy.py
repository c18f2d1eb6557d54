"""The accuracy gate, on real weights, end to end from the files' bytes."""

import numpy as np
import pytest

import dcformer
from dcformer.common.host import has_vnni

WITH_VNNI = pytest.mark.skipif(not has_vnni(), reason="it offers no INT8 without VNNI")


@pytest.mark.parametrize(
    ("backend", "precision"),
    [("auto", None), *(pytest.param(name, "int8", marks=WITH_VNNI) for name in ("openvino", "onnxruntime"))],
)
def test_the_default_model_passes_the_gate(default_bundle, held_out, backend, precision):
    with dcformer.load(default_bundle, backend=backend, precision=precision) as model:
        said = np.array([answer.predictions[0].index for answer in model.classify(held_out.files, top_k=1)])
    assert np.mean(said == held_out.reference) >= 0.97
    assert np.mean(held_out.reference == held_out.labels) - np.mean(said == held_out.labels) < 0.01


def test_the_default_model_is_seldom_too_sure_of_a_scene(default_bundle, shared_data):
    """The plain preset stands for the original here. The gate allows 2 of these 140, and processors differ by one."""
    files = [*shared_data.glob("scenes/report/*"), *shared_data.glob("coco/val2017/*")]
    with dcformer.load(default_bundle) as fast, dcformer.load("dcformer-swin-t") as plain:
        drafts = {file: answer for file, answer in zip(files, fast.classify(files), strict=True) if answer.passes == 1}
        expected = plain.classify(list(drafts), top_k=1000)
    best = [answer.predictions[0] for answer in drafts.values()]
    gaps = [
        said.score - next(each.score for each in full.predictions if each.index == said.index)
        for said, full in zip(best, expected, strict=True)
    ]
    assert len(gaps) > 20 and sum(gap > 0.2 for gap in gaps) <= 3
