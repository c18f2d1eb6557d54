import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from service import wait_until

if sys.platform != "linux":
    pytest.skip("needs Linux", allow_module_level=True)

from dcformer.runtime.backends.onnxruntime import OnnxRuntimeBackend
from dcformer.runtime.bundle.folder import Bundle
from dcformer.runtime.scheduling.remote.client import RemoteDevice
from dcformer.runtime.scheduling.remote.server import Owner


class Batching(OnnxRuntimeBackend):
    """A real backend that takes batches in float16, as a GPU's does, and that can be held up."""

    max_batch = 4
    wire_dtype = np.dtype(np.float16)

    def __init__(self, bundle):
        super().__init__(bundle, "float32")
        self.lanes = 1
        self.calls = []
        self.gate = threading.Event()

    def run(self, graph, inputs, threads=1):
        self.calls.append((graph, len(inputs["coefficients"]), inputs["coefficients"][0].dtype, threads))
        self.gate.wait()
        return super().run(graph, {name: np.array(images, np.float32) for name, images in inputs.items()})


@pytest.fixture
def backend(tiny_bundle):
    return Batching(Bundle.open(tiny_bundle))


@pytest.fixture
def owner(backend):
    with contextlib.closing(Owner(backend)) as owner:
        yield owner
        backend.gate.set()


def image(backend, graph, seed):
    shape = backend.bundle.manifest.graphs[graph].spec.shape
    return {"coefficients": np.random.default_rng(seed).integers(-200, 200, shape).astype(np.float32)}


def assert_right(backend, outputs, graph, seed):
    ((name, logits),) = OnnxRuntimeBackend.run(
        backend, graph, {"coefficients": [*image(backend, graph, seed).values()]}
    ).items()
    np.testing.assert_allclose(outputs[name], logits[0], atol=1e-3)


def test_a_lone_image_runs_at_once_in_the_wire_type(backend, owner):
    backend.gate.set()
    outputs = RemoteDevice(owner.connect(1)).submit("draft", image(backend, "draft", 0), threads=3)
    assert_right(backend, outputs, "draft", 0)
    assert backend.calls == [("draft", 1, np.float16, 3)]


def test_feeders_share_batches_and_each_gets_its_own_answer(backend, owner):
    devices = [RemoteDevice(owner.connect(slots)) for slots in (2, 5, 9)]
    jobs = [(("draft", "coefficients")[seed % 2], seed) for seed in range(60)]
    with ThreadPoolExecutor(20) as pool:
        futures = [pool.submit(devices[seed % 3].submit, graph, image(backend, graph, seed)) for graph, seed in jobs]
        backend.gate.set()
    for future, job in zip(futures, jobs, strict=True):
        assert_right(backend, future.result(), *job)
    assert max(size for _, size, *_ in backend.calls) == 4


def test_a_feeder_that_leaves_mid_run_disturbs_no_other_and_leaks_nothing(backend, owner):
    def open_files():
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    staying = RemoteDevice(owner.connect(1))
    before = open_files()
    left = owner.connect(3)
    for ticket in left.tickets:
        os.write(left.pipe, np.uint64(ticket).tobytes())
        wait_until(lambda: backend.calls)
    owner.disconnect(left)
    backend.gate.set()
    assert_right(backend, staying.submit("draft", image(backend, "draft", 1)), "draft", 1)
    assert [size for _, size, *_ in backend.calls] == [1, 1]
    assert open_files() <= before
