import numpy as np
import openvino as ov
import psutil
import pytest
from openvino import opset13 as ops

from dcformer.runtime.backends.openvino_weights import MappedWeights

WIDTH = 64
IMAGE = np.random.default_rng(1).normal(size=(1, WIDTH, 5, WIDTH)).astype(np.float32)


def network():
    """A convolution, then linear layers that lie either way up and share their weights with a sum."""
    random = np.random.default_rng(0)
    kernel, square, wide = (
        ops.constant(random.normal(0, 0.1, shape).astype(np.float32))
        for shape in ((WIDTH, WIDTH, 3, 3), (WIDTH, WIDTH), (WIDTH, 7))
    )
    image = ops.parameter([1, WIDTH, -1, WIDTH], np.float32)
    x = ops.convolution(image, kernel, [1, 1], [1, 1], [1, 1], [1, 1])
    x = ops.matmul(ops.relu(ops.matmul(x, square, False, True)), square, False, False)
    return ov.Model([ops.matmul(ops.add(x, ops.reduce_sum(square, 0)), wide, False, False)], [image])


def compiled(model):
    return ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def test_answers_are_the_same_before_and_after_paging_out_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))
    weights = MappedWeights(model := network())
    run, plain = compiled(model), compiled(network())
    for image in IMAGE, np.ascontiguousarray(IMAGE[:, :, :3]):
        weights.page_out()
        np.testing.assert_allclose(run(image)[0], plain(image)[0], atol=1e-4)
    assert not list(tmp_path.iterdir())


def test_paged_out_weights_are_not_resident(tmp_path, monkeypatch):

    if not psutil.LINUX:
        pytest.skip("only Linux lists a process's mappings")
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path))

    def resident():
        return sum(each.rss for each in psutil.Process().memory_maps() if each.path.startswith(str(tmp_path)))

    weights = MappedWeights(model := network())
    compiled(model)(IMAGE)
    assert resident() >= 4 * 9 * WIDTH**2
    weights.page_out()
    assert resident() == 0


def test_a_cache_that_cannot_be_written_changes_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DCFORMER_CACHE", str(tmp_path / "file/cache"))
    MappedWeights(model := network()).page_out()
    np.testing.assert_array_equal(compiled(model)(IMAGE)[0], compiled(network())(IMAGE)[0])
