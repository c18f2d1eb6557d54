"""Checks the torch backend's answers on a GPU and races it, offline: `python -m dcformer.bench.gpu_check`."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import timm
import torch
from safetensors.numpy import load_file
from safetensors.torch import save_file

from ..common.errors import DCFormerError
from ..export.bare import write_bare_classifier
from ..export.presets import preset_passes, tuning_of
from ..models.build import classifier_preset
from ..models.presets import DEFAULT
from ..runtime.backends.table import check_backend, open_backend
from ..runtime.bundle.folder import Bundle
from ..runtime.bundle.parity import known_answers, relative_error
from .baselines.classifier_weights import SWIN_T
from .race import suite, tables
from .race.options import BenchOptions
from .race.report import RacePlan
from .tables import Table, markdown

SEEDED = (
    "The weights are seeded, so the answers mean nothing, and every image needs the full model. "
    "For figures that hold, give --weights."
)


def write_bundle(folder: Path, weights: Path) -> Bundle:
    """The default preset from timm's weights, with only the files that the torch backend reads."""
    preset = classifier_preset(DEFAULT)
    passes = preset_passes(preset, tuning_of(preset), load_file(weights))
    folder.mkdir()
    write_bare_classifier(folder, passes, list(map(str, range(passes[-1][1].classes))), weights.name, {})
    return Bundle.open(folder)


def parity(bundle: Bundle) -> Table:
    """The backend refuses to load if any batch size is off."""
    rows = []
    with contextlib.closing(open_backend(bundle, "torch")) as backend:
        for name, known in known_answers(bundle).items():
            found = backend.run(name, {port: list(images) for port, images in known.inputs.items()})
            rows.append((name, f"{relative_error(found['logits'], known.outputs['logits']):.2%}"))
        return Table(f"Against float32, on {backend.info.device}", ["graph", "error of the logits"], rows)


def check(folders: Sequence[Path], weights: Path | None, plan: RacePlan) -> None:
    check_backend("torch")
    with tempfile.TemporaryDirectory(prefix="dcformer-check-") as scratch:
        file = weights or Path(scratch, "seeded.safetensors")
        if weights is None:
            torch.manual_seed(0)
            save_file(timm.create_model(SWIN_T).state_dict(), file)
        bundle = write_bundle(Path(scratch, DEFAULT), file)
        print(markdown([parity(bundle)]), flush=True)
        options = BenchOptions(
            folders, [str(bundle.folder)], "gpu", plan=plan, gpu_backends=["torch"], rgb_weights=file
        )
        report = suite.run(options, lambda *_: None)
    print("", markdown([*tables.of_report(report), *[SEEDED] * (weights is None)]), sep="\n")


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
