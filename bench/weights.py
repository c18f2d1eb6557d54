"""RGB weights, made once into the two graphs that the RGB rows run."""

import contextlib
import hashlib
import io
import logging
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..export.samples import dead_leaves
from ..export.staging import staged
from ..frontend.cache import cache_folder
from ..frontend.checksum import checksum
from ..frontend.errors import ImageError
from ..models.sources import SWIN_T_WEIGHTS
from ..runtime.host import core_count
from ..runtime.sources import encoded
from .errors import BadData, BenchFailed
from .pixels import centre, scaled_decode
from .rgb import FLOAT_GRAPH, INT8_GRAPH, RECIPE, Recipe

SOURCE = SWIN_T_WEIGHTS
SWIN_T = SOURCE.repository.removeprefix("timm/")
MADE_UP_SEEDS = range(1000, 1032)  # far from the seeds of the samples that are reported on


class RgbWeights:
    """A timm name, or a checkpoint of `architecture`. By default, the weights that the presets were converted from."""

    def __init__(self, baseline: str | None = None, architecture: str | None = None) -> None:
        is_file = baseline is not None and Path(baseline).expanduser().is_file()
        self._checkpoint = Path(baseline).expanduser() if baseline and is_file else None
        self._timm_name = (architecture or SWIN_T) if is_file else baseline
        self._identity = (self._timm_name or SOURCE.sha256, self._checkpoint and checksum(self._checkpoint))
        self.name = Path(baseline).name if baseline else "Swin"

    def float32(self) -> Path:
        """The folder with the ONNX graph and its preprocessing."""
        folder = self._folder("float32")
        if not folder.exists():
            import onnx
            import torch

            from ..export.graphs import trace

            model, recipe = self._load()
            with staged(folder) as partial:
                example = torch.zeros(2, 3, recipe.crop, recipe.crop)
                onnx.save(trace(model, [example], ["pixels"], ["logits"]), partial / FLOAT_GRAPH)
                (partial / RECIPE).write_text(recipe.model_dump_json())
        return folder

    def int8(self, calibration: Sequence[Path]) -> Path:
        """The folder with the OpenVINO graph, calibrated on these files, or on made-up pictures if there are none."""
        folder = self._folder("int8", version("nncf"), version("openvino"), *map(checksum, calibration))
        if not folder.exists():
            import openvino as ov

            model, recipe = self._load()
            with staged(folder) as partial, warnings.catch_warnings(action="ignore"):
                ov.save_model(_quantized(model, _calibration_inputs(calibration, recipe)), partial / INT8_GRAPH)
                (partial / RECIPE).write_text(recipe.model_dump_json())
        return folder

    def _folder(self, *parts: str) -> Path:
        key = repr((Recipe.model_fields["format_version"].default, self._identity, parts))
        return cache_folder() / "baselines" / hashlib.sha256(key.encode()).hexdigest()[:12]

    def _load(self) -> tuple[Any, Recipe]:
        import torch
        from timm.data.config import resolve_model_data_config

        from ..models.pretrained import download

        torch.set_num_threads(core_count())
        checkpoint = self._checkpoint if self._timm_name else download(SOURCE)
        try:
            model = _timm_model(self._timm_name or SWIN_T, checkpoint)
        except Exception as error:  # timm lets the errors of the hub, of pickle and of torch through
            cause = " ".join(str(error).split())[:200]
            raise BenchFailed(
                f"cannot load the baseline {self.name!r} ({type(error).__name__}: {cause}); "
                "give a timm name, or a checkpoint's file and its --architecture"
            ) from error
        config = resolve_model_data_config(model)
        colours, crop, width = config["input_size"]
        if (colours, width, config["crop_mode"]) != (3, crop, "center"):
            raise BenchFailed(f"expected a baseline that takes a square RGB centre crop, got {config}")
        recipe = Recipe(
            resize=max(crop, int(crop / config["crop_pct"])),
            crop=crop,
            filter=config["interpolation"],
            mean=config["mean"],
            std=config["std"],
            classes=model.num_classes,
        )
        return model.eval(), recipe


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


def _calibration_inputs(files: Sequence[Path], recipe: Recipe) -> list[np.ndarray]:
    crops = []
    for file in files:
        with contextlib.suppress(ImageError):  # the others will do
            picture = scaled_decode(bytes(encoded(file)), recipe.resize)
            crops.append(centre(picture, recipe.resize, recipe.crop, recipe.crop, recipe.filter))
    if files and not crops:
        raise BadData(f"none of the images to calibrate on can be read, such as {files[0]}")
    crops = crops or [dead_leaves(recipe.crop, recipe.crop, seed) for seed in MADE_UP_SEEDS]
    return [recipe.normalised(crop) for crop in crops]


def _quantized(model: Any, inputs: list[np.ndarray]) -> Any:
    """A transformer keeps its accuracy only with SmoothQuant, and with INT8 in its linear layers alone."""
    import nncf
    import openvino as ov
    import torch

    nncf.set_log_level(logging.ERROR)
    graph = ov.convert_model(torch.export.export(model, (torch.from_numpy(inputs[0]),)), input=list(inputs[0].shape))
    attention = [
        node.get_friendly_name()
        for node in graph.get_ops()
        if node.get_type_name() == "ScaledDotProductAttention"
        or (node.get_type_name() == "MatMul" and len(node.input(1).get_partial_shape()) > 2)
    ]
    options: dict[str, Any] = {}
    if attention:
        floats = ["Add", "Multiply", "MVN", "Convolution"]
        options = {
            "model_type": nncf.ModelType.TRANSFORMER,
            "ignored_scope": nncf.IgnoredScope(names=attention, types=floats, validate=False),
            "advanced_parameters": nncf.AdvancedQuantizationParameters(
                smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=0.5)
            ),
        }
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars would end up in the JSON
        return nncf.quantize(graph, nncf.Dataset(inputs), subset_size=len(inputs), **options)
