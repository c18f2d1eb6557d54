import pytest
from typer.testing import CliRunner

from dcformer.cli.main import app


@pytest.fixture
def classify(tiny_bundle, tmp_path):
    def run(*arguments, task="classify", model=tiny_bundle, out=tmp_path / "out"):
        command = task, "--model", model, "--backend", "onnxruntime", "--out", out, *arguments
        return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)

    return run
