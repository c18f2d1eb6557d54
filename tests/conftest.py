import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import dcformer  # noqa: F401 (it sets variables that the libraries read when a test imports them)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

COSTLY = ("rcnn_run", "held_out")  # fixtures that take a minute or more

if "PYTEST_XDIST_WORKER" in os.environ:  # the other cores are taken
    os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several workers, a file runs on one. So do all files that share a costly fixture, and they start first."""
    costly = {item.path: name for item in items for name in COSTLY if name in item.fixturenames}
    items.sort(key=lambda item: item.path not in costly)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(costly.get(item.path) or f"{item.path.parent.name}.{item.path.stem}"))


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public test images."""
    folder = os.environ.get("DCFORMER_TEST_DATA")
    if not folder:
        pytest.skip("DCFORMER_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_bundle(tmp_path_factory):
    """The folder of a bundle named `tiny`: seeded weights, ten labels, two passes and every precision."""
    import numpy as np
    from tiny import LABELS, tiny_model

    from dcformer.export.answers import Sample
    from dcformer.export.classifier.passes import Step, write_bundle
    from dcformer.export.int8 import measure_ranges
    from dcformer.export.onnx import coefficients_graph
    from dcformer.models.weights.convert import with_window

    def step(name, model, confidence=0.0):
        samples = Sample.of(model).coefficients
        return Step(
            name, model, confidence, measure_ranges(coefficients_graph(model), np.concatenate([samples, -samples]))
        )

    folder = tmp_path_factory.mktemp("bundles") / "tiny"
    folder.mkdir()
    model = tiny_model()
    write_bundle(folder, [step("draft", with_window(model, 3), 0.5), step("coefficients", model)], LABELS, "seeded")
    return folder


@pytest.fixture(scope="session")
def tiny_detector(tmp_path_factory):
    """The folder of a bundle named `tiny-detr`: seeded weights, five labels with gaps in their ids, three buckets."""
    from tiny_detr import write_tiny_detr

    folder = tmp_path_factory.mktemp("bundles") / "tiny-detr"
    folder.mkdir()
    write_tiny_detr(folder)
    return folder


@pytest.fixture(scope="session")
def default_bundle():
    """The folder of the default preset, on real weights. It is built into the usual cache, once."""
    from dcformer.hub.store import resolve

    return resolve().folder


@pytest.fixture(scope="session")
def held_out(shared_data):
    """ImageNet files that nothing was tuned on, their labels, and float32 RGB Swin-T's top class for each."""
    import numpy as np
    import timm
    import torch
    from PIL import Image, ImageOps

    native, small = (sorted(shared_data.glob(f"imagenet/{name}/*/*")) for name in ("native", "val-227"))
    files = [file for n, file in enumerate(native) if n % 4 < 2] + small[::2]
    synsets = (shared_data / "imagenet/synsets.txt").read_text().split()
    model = timm.create_model("swin_tiny_patch4_window7_224.ms_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def top_class(file):
        with Image.open(file) as picture, torch.inference_mode():
            return int(model(transform(ImageOps.exif_transpose(picture).convert("RGB"))[None]).argmax())

    labels = np.array([synsets.index(file.parent.name) for file in files])
    return SimpleNamespace(files=files, labels=labels, reference=np.array([top_class(file) for file in files]))


@pytest.fixture(scope="session")
def masked_detector(tmp_path_factory):
    """The folder of a bundle named `masked`, which finds the three objects of `support/masked.py` in any image."""
    from masked import write_masked

    return write_masked(tmp_path_factory.mktemp("bundles") / "masked")


@pytest.fixture(scope="session")
def rcnn_run(tmp_path_factory):
    """A reduced Cascade Mask R-CNN that has learnt `support/shapes.py`: its `data`, its `run` and its `bundle`."""
    from shapes import learn_shapes, write_shapes

    from dcformer.bench.rcnn_overfit import first_images
    from dcformer.export.run import export

    data, run, bundle = (tmp_path_factory.mktemp("rcnn") / name for name in ("data", "run", "shapes"))
    first_images(write_shapes(tmp_path_factory.mktemp("shapes")), 2, data)
    learn_shapes(data, run)
    export(str(run), bundle, ["onnx"])
    return SimpleNamespace(data=data, run=run, bundle=bundle)
