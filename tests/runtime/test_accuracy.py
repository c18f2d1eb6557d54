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
