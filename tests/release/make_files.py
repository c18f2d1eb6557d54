"""Makes `files/` with the first release, commit 67d8fa6. It does not run on the present code.

    git worktree add --detach ../release/dcformer 67d8fa6
    PYTHONPATH=../release python -P tests/release/make_files.py

The weights are seeded or barely trained, and the images are drawn. `ROOT` stands for the folder in absolute paths.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import timm
import torch
import typer.main
from typer.testing import CliRunner

import dcformer
from dcformer.cli.main import app
from dcformer.export.graphs import coefficients_graph
from dcformer.export.int8 import measure_ranges
from dcformer.export.writer import Sample, Step, write_bundle
from dcformer.models.convert import with_window
from dcformer.models.presets import SwinShape
from dcformer.training.loop import Loop

sys.path.insert(0, str(Path(dcformer.__file__).parent / "tests/support"))
from lessons import COLOURS, write_classes
from tiny import SPEC, tiny_model

FILES = Path(__file__).absolute().with_name("files")
TRAIN = "--data photos --recipe quick --epochs 2 --batch-size 4 --precision float32"
FLOAT32 = "--backend onnxruntime --precision float32"
LEFT_OUT = "curves", ".lock", "_lock", "*.png", "report.md", "theirs.pt", "vit-run"


def run(command, status=0):
    done = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stdout


def bundles():
    """A Swin with a draft and INT8 files, as the default preset has; and a ViT that `export` makes of a run."""

    def step(name, model, confidence=0.0):
        return Step(name, model, confidence, measure_ranges(coefficients_graph(model), Sample.of(model).coefficients))

    model = tiny_model(SPEC.with_grid(8, 8), SwinShape(width=32, depths=(2,), heads=(1,), window=4), len(COLOURS))
    Path("swin").mkdir()
    steps = [step("draft", with_window(model, 3), 0.8), step("coefficients", model)]
    write_bundle(Path("swin"), steps, list(COLOURS), "seeded", pixels=False)
    run(f"train dcformer-vit-b {TRAIN} --size 64 --width 16 --depths 1 --out vit-run")
    run("export vit-run --out vit")
    for name in "swin", "vit":
        Path(f"{name}.jsonl").write_text(run(f"classify photos --model {name} {FLOAT32} --json"))


def runs():
    """One run twice: to its end, and stopped after three of its six steps."""
    command, learn = f"train dcformer-swin-t {TRAIN} --size 32 --width 8 --depths 1,1 --save-every 0", Loop.learn
    run(f"{command} --out finished")
    Path("finished/checkpoint.pt").unlink()

    def stopping(loop, loaded):
        if loop.step == 3:
            raise KeyboardInterrupt
        return learn(loop, loaded)

    with patch.object(Loop, "learn", stopping):
        run(f"{command} --out stopped", status=130)


def selection():
    small = "--size 64 --backbone timm/resnet10t --epochs 1 --images 1 --precision float32"
    run(f"select --data photos {small} --out channels")
    for name in "checkpoint.pt", "model.safetensors":
        Path("channels", name).unlink()


def benchmark():
    """Without NNCF, and so without the tuned row, whose conversion needs a torch that still has TorchScript."""
    sys.modules["nncf"] = None
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=len(COLOURS)).state_dict(), "theirs.pt")
    run("bench photos --model swin --baseline theirs.pt --architecture test_resnet --rounds 1 --seconds 0 --out bench")


def options():
    """Each command's options, with the environment variable of those that have one."""
    found = {
        name: {word: each.envvar for each in command.params for word in each.opts + each.secondary_opts if "--" in word}
        for name, command in typer.main.get_command(app).commands.items()
    }
    Path("options.json").write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_classes(Path("photos"), 4)
        options(), bundles(), runs(), selection(), benchmark()
        run(f"classify photos/blue photos/green --model swin {FLOAT32} --out job")
        for file in Path().rglob("*.json*"):
            file.write_bytes(file.read_bytes().replace(scratch.encode(), b"ROOT"))
        shutil.rmtree(FILES, ignore_errors=True)
        shutil.copytree(".", FILES, ignore=shutil.ignore_patterns(*LEFT_OUT))
