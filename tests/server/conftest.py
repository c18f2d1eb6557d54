import shutil

import pytest
from service import FAULTY, WORKERS, serving

KEY = "let-me-in"


@pytest.fixture(scope="session")
def service(tiny_bundle, tiny_detector, masked_detector, tmp_path_factory):
    """The defaults, but for the models: `tiny`, the same again as `my twin`, `tiny-detr` and `masked`."""
    twin = tmp_path_factory.mktemp("models") / "my twin"
    twin.symlink_to(tiny_bundle)
    models = f"{tiny_bundle}, {twin},{tiny_detector},{masked_detector}"
    with serving("--backend", "onnxruntime", DCFORMER_MODEL=models) as service:
        yield service
        assert "Traceback" not in service.log.read_text()


@pytest.fixture(scope="session")
def tiny_options(tiny_bundle):
    """ONNX Runtime, because it starts soonest."""
    return "--model", tiny_bundle, "--backend", "onnxruntime"


@pytest.fixture(scope="session", params=WORKERS)
def faulty(request, tiny_bundle, tiny_detector, tmp_path_factory):
    """A service whose devices a test can hold up, on two cores. `tiny` is a copy in `folder`, which may be changed."""
    faults = tmp_path_factory.mktemp("faults")
    folder = shutil.copytree(tiny_bundle, faults / "tiny")
    options = ["--model", folder, "--model", tiny_detector, "--backend", "onnxruntime", "--max-requests", 64]
    options += ["--upload-timeout", 60]
    with serving(
        *options, "--workers", request.param, command=FAULTY, FAULTS=str(faults), LOKY_MAX_CPU_COUNT="2"
    ) as service:
        service.faults, service.folder = faults, folder
        yield service
        assert "Traceback" not in service.log.read_text()


@pytest.fixture(scope="module")
def keyed(tiny_bundle, tiny_detector, masked_detector, tmp_path_factory):
    """A service with a key and every kind of model. Its own client sends the key."""
    odd = tmp_path_factory.mktemp("models") / "<i>zwei & ü"
    odd.symlink_to(tiny_bundle)
    models = [part for folder in (tiny_bundle, odd, tiny_detector, masked_detector) for part in ("--model", folder)]
    with serving(*models, "--backend", "onnxruntime", DCFORMER_API_KEYS=KEY) as service:
        service.key = KEY
        service.client.headers["authorization"] = f"Bearer {KEY}"
        yield service
        assert "Traceback" not in service.log.read_text()
