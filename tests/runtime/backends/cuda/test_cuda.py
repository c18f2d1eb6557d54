"""What only a real GPU can show, beyond the backends' contract."""

import dataclasses
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from plain_frontend import encode, picture

import dcformer
from dcformer.common.errors import BackendUnavailable
from dcformer.runtime.backends.cuda.devices import find_gpus, has_gpu
from dcformer.runtime.backends.table import open_backend
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.bundle.parity import TOLERANCE, KnownAnswer, known_answers, relative_error

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not has_gpu(), reason="there is no NVIDIA GPU")]

FAULT = """
import contextlib, io, sys, torch, dcformer
from dcformer.export.samples import dead_leaves

dead_leaves(200, 150, 0).save(file := io.BytesIO(), "JPEG")
with dcformer.load(sys.argv[1], backend="gpu") as model:
    model.classify(file.getvalue())
    with contextlib.suppress(RuntimeError):  # an index out of range: the assert on the device ends the context
        torch.zeros(1, device="cuda")[torch.tensor([5], device="cuda")].item()
    try:
        model.classify(file.getvalue())
    except dcformer.DCFormerError as error:
        print(error.code, model.device.failure)
"""


def test_a_fault_on_the_device_fails_the_model_and_it_still_closes(tiny_bundle):
    done = subprocess.run([sys.executable, "-c", FAULT, tiny_bundle], capture_output=True, text=True, check=False)
    assert "backend_failed" in done.stdout and "CUDA_ERROR_ASSERT" in done.stdout, done.stderr
    assert done.returncode == 0, done.stderr


def test_a_device_that_gives_wrong_answers_is_not_served(tiny_bundle, monkeypatch):
    bundle = Bundle.open(tiny_bundle)
    wrong = {
        name: KnownAnswer(k.inputs, {"logits": k.outputs["logits"][::-1]}) for name, k in known_answers(bundle).items()
    }
    monkeypatch.setattr("dcformer.runtime.backends.cuda.backend.known_answers", lambda _: wrong)
    with pytest.raises(BackendUnavailable, match="differs from its source"):
        open_backend(bundle, "gpu")


def test_a_second_smaller_gpu_gets_a_replica_with_tiles_of_its_own(default_bundle):
    from dcformer.runtime.backends.cuda.triton.backend import OLDEST, TorchBackend

    if (gpu := find_gpus()[0]).capability < OLDEST:
        pytest.skip(f"the torch backend does not support the {gpu.name}")
    small = dataclasses.replace(find_gpus()[-1], capability=(8, 6), multiprocessors=58, shared_memory=99 << 10)
    backend = TorchBackend(Bundle.open(default_bundle), gpus=[gpu, small])
    known = known_answers(backend.bundle)["coefficients"]
    images, logits = known.inputs["coefficients"], known.outputs["logits"]
    found = [backend.run("coefficients", {"coefficients": list(images)})["logits"] for _ in range(backend.lanes)]
    backend.close()
    assert backend.lanes == 6
    assert relative_error(np.concatenate(found), np.tile(logits, (6, 1))) < TOLERANCE["float16"] / 3


def test_the_default_model_passes_the_gate(default_bundle, held_out):
    with dcformer.load(default_bundle, backend="gpu") as model:
        said = np.array([answer.predictions[0].index for answer in model.classify(held_out.files, top_k=1)])
    assert np.mean(said == held_out.reference) >= 0.97
    assert np.mean(held_out.reference == held_out.labels) - np.mean(said == held_out.labels) < 0.01


def test_another_threads_global_capture_neither_fails_a_lane_nor_is_ended_by_it(tiny_bundle):
    """ONNX Runtime captures in that mode whenever it loads a model."""
    import torch

    with dcformer.load(tiny_bundle, backend="gpu") as model:
        files = [encode(picture(200, 150)), encode(picture(200, 150), progressive=True)]
        expected, counter, graph = model.classify(files), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="global"):
            counter += 1
            found = model.classify(files * 20)
        graph.replay()
        assert counter.item() == 1 and model.device.failure is None
    assert [each.predictions[0].index for each in found] == [each.predictions[0].index for each in expected] * 20


def test_models_load_and_close_beside_one_that_is_answering(tiny_bundle):
    data, done = encode(picture(200, 150)), threading.Event()

    def keep_asking():
        return [model.classify(data).predictions[0].index for _ in iter(done.is_set, True)]

    with dcformer.load(tiny_bundle, backend="gpu") as model, ThreadPoolExecutor(4) as pool:
        expected, clients = model.classify(data).predictions[0].index, [pool.submit(keep_asking) for _ in range(2)]
        try:
            for other in pool.map(lambda _: dcformer.load(tiny_bundle, backend="gpu"), range(4)):
                other.close()
        finally:
            done.set()
        assert {index for client in clients for index in client.result()} == {expected}
