"""The torch backend's parity and its race, with no network and no ONNX: `python -m dcformer.bench.gpu.check`."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save_file

from ...common.errors import DCFormerError
from ...common.files import checksum
from ...export.answers import Sample, write_answers
from ...export.classifier.network import write_network
from ...export.classifier.refit import refitted
from ...export.classifier.tuning import Tuning
from ...models.build import classifier_preset
from ...models.presets import DEFAULT, TUNING, weights_of
from ...models.weights.convert import from_timm, with_window
from ...runtime.backends.table import check_backend, open_backend
from ...runtime.bundle.folder import MANIFEST, Bundle
from ...runtime.bundle.manifest import Graph, Manifest, Pass, Tensor
from ...runtime.bundle.parity import KnownAnswer, known_answers, relative_error
from ..baselines.weights import SWIN_T
from ..race import suite, tables
from ..race.report import RacePlan

SEEDED = (
    "The weights are seeded, so the answers mean nothing, and every image takes both passes. "
    "For figures that hold, give --weights."
)


def write_bundle(folder: Path, weights: Path) -> Bundle:
    """The default preset from timm's weights, with only the files that the torch backend reads."""
    preset = classifier_preset(DEFAULT)
    assert preset.draft and preset.tuning
    full = from_timm(load_file(weights), preset.spec, preset.shape).requires_grad_(False)  # pyright: ignore[reportArgumentType]
    refit = Tuning.load(TUNING / preset.tuning, weights_of(preset)).refit
    models = {"draft": refitted(with_window(full, preset.draft.window), refit), "coefficients": full}
    samples = {name: Sample.of(model) for name, model in models.items()}
    folder.mkdir()
    write_answers(
        folder, {n: KnownAnswer({"coefficients": s.coefficients}, {"logits": s.logits}) for n, s in samples.items()}
    )
    manifest = Manifest(
        task="classify",
        weights=weights.name,
        graphs={
            name: Graph(
                inputs=(Tensor(name="coefficients", dtype="float32", shape=(None, *model.spec.shape)),),
                outputs=(Tensor(name="logits", dtype="float32", shape=(None, model.classes)),),
                spec=model.spec,
                files={"float32": f"{name}.onnx"},
            )
            for name, model in models.items()
        },
        passes=(Pass(graph="draft", confidence=preset.draft.confidence), Pass(graph="coefficients")),
        network=write_network(models, folder),
        parity={},
        checksums={path.name: checksum(path) for path in folder.iterdir()},
        labels=tuple(map(str, range(full.classes))),
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
    return Bundle.open(folder)


def parity(bundle: Bundle) -> tables.Table:
    """The backend refuses to load if any batch size is off."""
    rows = []
    with contextlib.closing(open_backend(bundle, "torch")) as backend:
        for name, known in known_answers(bundle).items():
            found = backend.run(name, {port: list(images) for port, images in known.inputs.items()})
            rows.append((name, f"{relative_error(found['logits'], known.outputs['logits']):.2%}"))
        return tables.Table(
            f"Against torch in float32, on {backend.info.device}", ["pass", "error of the logits"], rows
        )


def check(folders: Sequence[Path], weights: Path | None, plan: RacePlan) -> None:
    check_backend("torch")
    with tempfile.TemporaryDirectory(prefix="dcformer-check-") as scratch:
        file = weights or Path(scratch, "seeded.safetensors")
        if weights is None:
            torch.manual_seed(0)
            save_file(timm.create_model(SWIN_T).state_dict(), file)
        bundle = write_bundle(Path(scratch, DEFAULT), file)
        print(tables.markdown([parity(bundle)]), flush=True)
        options = suite.BenchOptions(
            folders, [str(bundle.folder)], "gpu", plan=plan, gpu_backends=["torch"], rgb_weights=file
        )
        report = suite.run(options, lambda *_: None)
    print("", tables.markdown([*tables.of_report(report), *[SEEDED] * (weights is None)]), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="JPEGs to race on. Default: made-up pictures")
    parser.add_argument("--weights", type=Path, help=f"the model.safetensors of timm/{SWIN_T}. Default: seeded ones")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    try:
        check(arguments.folders, arguments.weights, RacePlan(rounds=arguments.rounds, clients=(1, 192), processes=4))
    except (DCFormerError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
