"""Loads an RGB classifier from timm, a checkpoint or transformers, exports it, and checks its lower precisions."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from ...common.files import checksum
from ...common.host import core_count
from ...models.presets import DEFAULT, PRESETS, Preset, weights_of
from ...models.weights.errors import in_short
from ...models.weights.processors import Processor
from ...models.weights.repository import Repository
from ...models.weights.sources import SWIN_T_WEIGHTS
from ..errors import BenchFailed
from ..evaluation.quality import Check
from .baseline import ONNX_GRAPH, Baseline, Outputs
from .classifier import RECIPE, Preprocessing, RgbModel
from .pixels import scaled_decode

SWIN_T = SWIN_T_WEIGHTS.repository.removeprefix("timm/")


def original_preset(provenance: str) -> Preset:
    """The preset whose RGB weights a bundle was converted from. Any other bundle is raced against Swin-T."""
    presets = {name: each for name, each in PRESETS.items() if isinstance(each, Preset) and each.task == "classify"}
    converted = (each for each in presets.values() if each.provenance.partition(",")[0] == provenance.partition(",")[0])
    return next(converted, presets[DEFAULT])


class RgbWeights(Baseline):
    """A timm name, or a checkpoint of `architecture`. By default, the original of a bundle with this `provenance`."""

    row = RgbModel

    def __init__(self, baseline: str | None = None, architecture: str | None = None, provenance: str = "") -> None:
        is_file = baseline is not None and Path(baseline).expanduser().is_file()
        self._checkpoint = Path(baseline).expanduser() if baseline and is_file else None
        self._timm_name = (architecture or SWIN_T) if is_file else baseline
        self._preset = original_preset(provenance)
        source = weights_of(self._preset)
        self.identity = (self._timm_name or source, self._checkpoint and checksum(self._checkpoint))
        self.original = "Swin" if source == SWIN_T_WEIGHTS else self._preset.summary.partition(" ")[0]
        self.name = Path(baseline).name if baseline else self.original

    @functools.cached_property
    def recipe(self) -> Preprocessing:
        return Preprocessing.read(self.graph().parent)

    def export(self, folder: Path) -> None:
        import onnx
        import torch

        from ...export.onnx import trace

        model = self._load()
        recipe = self._recipe_of(model)
        example = torch.zeros(2, 3, recipe.crop, recipe.crop)
        onnx.save(trace(model, [example], ["pixels"], ["logits"]), folder / ONNX_GRAPH)
        (folder / RECIPE).write_text(recipe.model_dump_json())

    def openvino_model(self) -> Any:
        """Straight from torch, since ONNX has attention only in pieces."""
        import openvino as ov
        import torch

        example = torch.zeros(1, 3, self.recipe.crop, self.recipe.crop)
        return ov.convert_model(torch.export.export(self._load(), (example,)), input=list(example.shape))

    def network_input(self, data: bytes) -> np.ndarray:
        return self.recipe.normalised(self.recipe.centre(scaled_decode(data, self.recipe.resize)))

    def check(self, found: Outputs, expected: Outputs) -> Check:
        """Either of the gate's two measures will do, so that a few near ties never hand us a slower rival."""
        from ...export.gate import AGREEMENT, Verdict
        from ...runtime.bundle.parity import MAX_LOGIT_ERROR

        ours, theirs = (np.stack([logits for (logits,) in side]) for side in (found, expected))
        verdict = Verdict.of(ours, theirs, np.full(len(ours), -1), "sigmoid" if ours.shape[1] == 1 else "softmax")
        passes = np.isfinite(verdict.error) and (verdict.agreement >= AGREEMENT or verdict.error <= MAX_LOGIT_ERROR)
        return Check(images=verdict.images, agreement=verdict.agreement, logit_error=verdict.error, passes=bool(passes))

    def _load(self) -> Any:
        import torch

        from ...models.weights.pretrained import rgb_network

        torch.set_num_threads(core_count())
        if not self._timm_name:
            return rgb_network(weights_of(self._preset))
        try:
            return _timm_model(self._timm_name, self._checkpoint).eval()
        except Exception as error:  # timm lets the errors of the hub, of pickle and of torch through
            raise BenchFailed(
                f"cannot load the baseline {self.name!r} ({in_short(error)}); "
                "give a timm name, or a checkpoint's file and its --architecture"
            ) from error

    def _recipe_of(self, model: Any) -> Preprocessing:
        from timm.data.config import resolve_model_data_config

        if not self._timm_name:
            return Preprocessing.model_validate(vars(self._preset.spec) | {"classes": model.num_classes})
        config = resolve_model_data_config(model)
        colours, crop, width = config["input_size"]
        if (colours, width, config["crop_mode"]) != (3, crop, "center"):
            raise BenchFailed(f"expected a baseline that takes a square RGB centre crop, got {config}")
        return Preprocessing(
            resize=max(crop, int(crop / config["crop_pct"])),
            crop=crop,
            filter=config["interpolation"],
            mean=config["mean"],
            std=config["std"],
            classes=model.num_classes,
        )


class TransformersWeights(RgbWeights):
    """A classifier of transformers', for the general runtimes."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self.identity = repository, repository.checksums()
        self.original = self.name = repository.name

    def _load(self) -> Any:
        from ...models.weights.from_transformers import OneOutput

        return OneOutput(self._repository, "classify").eval()

    def _recipe_of(self, model: Any) -> Preprocessing:
        spec = Processor(self._repository).square()
        return Preprocessing.model_validate(vars(spec) | {"classes": len(self._repository.labels)})


def _timm_model(name: str, checkpoint: Path | None) -> Any:
    import timm

    if checkpoint is None:
        return timm.create_model(name, pretrained=True)
    state = timm.models.load_state_dict(str(checkpoint), weights_only=True)  # pyright: ignore[reportPrivateImportUsage]
    blank: Any = timm.create_model(name, num_classes=0)
    head = f"{blank.pretrained_cfg['classifier']}.weight"
    classes = len(state[head if head in state else "head.weight"])  # the second is Microsoft's name for Swin's
    # Loaded as pretrained weights are, the checkpoint has its keys brought up to date.
    return timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay={"state_dict": state, "num_classes": classes}
    )
