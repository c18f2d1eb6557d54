"""The contract that every backend keeps, in every precision that it offers."""

import importlib.metadata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dcformer.common.errors import BackendUnavailable
from dcformer.common.host import cpu_features, has_vnni
from dcformer.runtime.backends.cuda.devices import find_gpus, has_gpu
from dcformer.runtime.backends.cuda.tensorrt.libraries import LIBRARIES
from dcformer.runtime.backends.table import BACKENDS, open_backend
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.parity import TOLERANCE, known_answers, relative_error

PRECISIONS = {
    "torch": ["float16"],
    "tensorrt": ["float16", "int8"],
    "tensorrt-rtx": ["float16", "int8"],
    "onnxruntime-cuda": ["float16"],
    "numba": ["int8"],
    "openvino": ["int8", "bfloat16", "float32"],
    "onnxruntime": ["int8", "float32"],
}
ALLOWED = TOLERANCE | {"bfloat16": 0.08}
ROUNDING = {"float32": 1e-5, "float16": 5e-3, "bfloat16": 0.03, "int8": 0.05}
CASES = [
    pytest.param((name, precision), id=f"{name}-{precision}", marks=[pytest.mark.gpu] * (candidate.kind == "gpu"))
    for name, candidate in BACKENDS.items()
    for precision in PRECISIONS[name]
]


def skip_unless_here(name, precision):
    """Only for what the machine lacks. A backend that should load and does not fails its tests."""
    if BACKENDS[name].kind == "gpu":
        if not has_gpu():
            pytest.skip("there is no NVIDIA GPU")
        if not any(any(importlib.metadata.distributions(name=package)) for package in BACKENDS[name].packages):
            pytest.skip(f"{name} is not installed")
        for gpu in find_gpus():
            if (name == "torch" and gpu.capability < (8, 0)) or (
                name in LIBRARIES and not LIBRARIES[name].supports(gpu)
            ):
                pytest.skip(f"{name} does not support the {gpu.name}")
    elif name != "numba" and not {"int8": has_vnni(), "bfloat16": "avx512bf16" in cpu_features()}.get(precision, True):
        pytest.skip(f"this processor has no fast {precision}")


@pytest.fixture(scope="module", params=CASES)
def backend(request, tiny_bundle):
    name, precision = request.param
    skip_unless_here(name, precision)
    backend = open_backend(Bundle.open(tiny_bundle), name, precision)
    assert (backend.info.backend, backend.info.precision) == request.param
    yield backend
    backend.close()


@pytest.fixture(params=["draft", "coefficients"])
def graph(request, backend):
    """A function from images to logits, some images, and torch's logits for them."""

    def run(images, threads=1):
        return backend.run(request.param, {"coefficients": list(images)}, threads)["logits"]

    known = known_answers(backend.bundle)[request.param]
    return run, known.inputs["coefficients"], known.outputs["logits"]


def test_every_batch_size_gives_torchs_answers(backend, graph):
    run, images, logits = graph
    for size in range(1, backend.max_batch + 1):
        picks = np.random.default_rng(size).integers(len(images), size=size)
        found = run(images[picks])
        assert (found.shape, found.dtype) == (logits[picks].shape, np.float32)
        assert relative_error(found, logits[picks]) < ALLOWED[backend.info.precision]


def test_an_answer_does_not_depend_on_company_or_threads(backend, graph):
    run, images, _ = graph
    alone = run(images[:1])
    wild = np.random.default_rng(0).normal(0, 1e8, images[0].shape).astype(np.float32)  # a damaged file can give this
    for size in range(1, backend.max_batch + 1, 5):
        found = run([*[wild] * (size - 1), images[0]], threads=backend.lanes)
        assert relative_error(found[-1:], alone) < ROUNDING[backend.info.precision]


def test_all_lanes_run_at_once_and_results_are_the_callers_own(backend, graph):
    run, images, _ = graph
    expected = np.concatenate([run([image]) for image in images])
    random = np.random.default_rng(0)
    batches = [random.integers(len(images), size=random.integers(backend.max_batch) + 1) for _ in range(100)]
    with ThreadPoolExecutor(backend.lanes) as pool:
        results = list(pool.map(run, (images[picks] for picks in batches)))
    assert relative_error(np.concatenate(results), expected[np.concatenate(batches)]) < ROUNDING[backend.info.precision]


def test_inputs_are_left_alone_and_may_come_in_the_wire_type(backend, graph):
    run, images, _ = graph
    image = images[0].astype(backend.wire_dtype or np.float32)
    before = image.copy()
    assert relative_error(run([image]), run(images[:1])) < ROUNDING[backend.info.precision]
    assert np.array_equal(image, before)


def test_a_precision_that_it_lacks_is_refused(backend):
    with pytest.raises(BackendUnavailable, match="int2"):
        open_backend(backend.bundle, backend.info.backend, "int2")
