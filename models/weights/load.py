"""A preset, a run, a checkpoint, timm/NAME or hf:OWNER/NAME to a classifier with its weights and labels."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timm.data.imagenet_info import infer_imagenet_subset
from timm.layers.activations import QuickGELU
from timm.layers.patch_embed import PatchEmbed
from timm.models.swin_transformer import SwinTransformer
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from ...frontend.geometry import find_crop
from ...frontend.spec import InputSpec
from ..architecture import BadArchitecture, SwinShape, TimmShape, VitShape
from ..backbones.timm import LUMA, TimmClassifier
from ..build import rgb_architecture
from ..classifier import Classifier
from ..options import TIMM
from ..presets import PRESETS, Preset, UnknownModel, weights_of
from ..transform import pixel_size, to_coefficients
from .arrays import half_band
from .checkpoints import Hints, TimmModel, load_checkpoint, load_published
from .convert import as_model, folded, from_timm, without_head
from .errors import BadCheckpoint
from .imported import NotConvertible, imported
from .labels import IMAGENET, BadLabels, read_labels, saved_labels
from .original import Original
from .pretrained import imagenet_labels, pretrained, rgb_network
from .processors import Processor
from .recipe import names_multi_label
from .repository import Repository
from .saved import STEM
from .trained import Trained, load_validation, trained_task

log = logging.getLogger(__name__)
EXACT = 1e-3  # the relative error in the logits that rounding explains


@dataclass(frozen=True)
class Opened:
    model: Classifier
    labels: Sequence[str]
    provenance: str
    original: Original | None = None  # what it was converted from
    validation: Sequence[Path] = ()  # images that it was not trained on
    activation: Literal["softmax", "sigmoid"] = "softmax"


def is_ours(name: str, hints: Hints) -> bool:
    """Whether it is a preset or a run. Those take no hints."""
    ours = name in PRESETS or trained_task(Path(name).expanduser()) is not None
    if ours and hints != Hints():
        raise BadArchitecture(f"{name} brings its own labels and input; those options are for timm's checkpoints")
    return ours


def open_classifier(name: str, hints: Hints, task: str = "classify") -> Opened:
    """A preset's name wins over a path, and a path over timm's names. For the task `embed`, it has no head."""
    path = Path(name).expanduser()
    if is_ours(name, hints):
        if isinstance(preset := PRESETS.get(name), Preset):
            return open_preset(preset, task)
        if preset or trained_task(path) == "detect":
            raise UnknownModel(f"expected a classifier, got the detector {name}")
        trained, validation = Trained.load(path), load_validation(path if path.is_dir() else path.parent)
        model = folded(trained.classifier())
        if task == "embed":
            return Opened(without_head(model), (), trained.provenance, None, validation)
        return Opened(model, trained.labels, trained.provenance, None, validation, trained.activation)
    if (path / "manifest.json").is_file():
        raise BadCheckpoint(f"{name} is a bundle; give the preset, run or checkpoint that it was exported from")
    if repository := Repository.find(name):
        return open_repository(repository, hints, task)
    if path.exists():
        return _converted(load_checkpoint(path, hints), hints, path.resolve().name, task)
    if name.startswith(TIMM):
        if hints.architecture or hints.size or hints.model_kwargs:
            raise BadArchitecture(
                f"{name} brings its own network, so leave out --architecture, --size or --model-kwargs"
            )
        return _converted(load_published(name.removeprefix(TIMM), hints), hints, name, task)
    raise UnknownModel(
        f"expected a run's folder, a checkpoint, timm/NAME, hf:OWNER/NAME "
        f"or one of the presets {', '.join(PRESETS)}, got {name!r}"
    )


def open_preset(preset: Preset, task: str = "classify") -> Opened:
    if task == "embed":
        return Opened(without_head(pretrained(preset)), (), replace(preset, draft=None).provenance)
    if preset.task != "classify":
        raise UnknownModel(f"expected a classifier, got the embedding model {preset.name}")
    assert not isinstance(preset.shape, TimmShape)
    original = rgb_network(weights_of(preset))
    model = from_timm(original.state_dict(), preset.spec, preset.shape)
    return Opened(
        model, imagenet_labels(), replace(preset, draft=None).provenance, Original.fed_as(original, preset.spec)
    )


def open_repository(repository: Repository, hints: Hints, task: str = "classify") -> Opened:
    """For the task `embed`, its model gives embeddings and has no labels."""
    if repository.is_timm:
        return _converted(load_checkpoint(repository.folder, hints), hints, repository.origin, task)
    if task == "classify" and repository.task != task:
        advice = "; export it with --task embed" * (repository.task == "embed")
        raise BadArchitecture(f"expected a classifier, and {repository.origin} is a {repository.class_name}{advice}")
    if replace(hints, labels=None, fit=None, multi_label=False) != Hints():
        raise BadArchitecture(f"{repository.origin} brings its own input; give only --labels, --multi-label or --fit")
    spec, labels, activation = _refitted(Processor(repository).square(), hints.fit), [], "softmax"
    if task == "classify":
        labels = read_labels(hints.labels, len(repository.labels)) if hints.labels else repository.labels
        activation = "sigmoid" if hints.multi_label else repository.activation

    from .from_transformers import TransformersClassifier, load_original  # its import takes seconds

    original = load_original(repository, task, spec)
    log.info("taking it as a %s at %s", repository.class_name, original)
    model = TransformersClassifier(original.network, spec).eval()
    try:
        own = as_model(imported(repository, task, spec))
    except NotConvertible as error:
        log.info("keeping it whole, behind an inverse DCT: %s", error)
        return Opened(model, labels, f"{repository.origin}, behind an inverse DCT", original, activation=activation)
    if not (error := conversion_error(own, original)) <= EXACT:
        raise BadCheckpoint(f"converted, {repository.origin} differs from transformers' own network by {error:.2g}")
    return Opened(own, labels, f"converted from {repository.origin}", original, activation=activation)


def _refitted(spec: InputSpec, fit: str | None) -> InputSpec:
    """As `--fit` asks. Squashing and padding show all of the image."""
    if fit in (None, "pad" if spec.pad else "squash" if spec.stretch else "crop"):
        return spec
    resize = spec.resize if fit == "crop" else spec.crop
    return replace(spec, resize=resize, stretch=fit == "squash", pad=fit == "pad", exact=spec.exact or fit == "pad")


def rgb_crop(picture: Image.Image, spec: InputSpec) -> Tensor:
    """uint8 [1, 3, crop, crop], as timm cuts it for an RGB network."""
    rows, columns, *_ = find_crop(picture.height, picture.width, 1, spec)
    box = columns.start, rows.start, columns.stop, rows.stop
    cropped = picture.resize((spec.crop, spec.crop), Image.Resampling[spec.filter.upper()], box)
    return torch.from_numpy(np.array(cropped)).permute(2, 0, 1)[None]


def normalised(pixels: Tensor, spec: InputSpec) -> Tensor:
    """[batch, 3, height, width] from 0 to 255, as an RGB network takes it."""
    mean, std = (torch.tensor(values)[:, None, None] for values in (spec.mean, spec.std))
    return (pixels / 255 - mean) / std


@torch.no_grad()
def conversion_error(model: Classifier, original: Callable[[Tensor], Tensor]) -> float:
    """How far the logits are from the original's, on the same pixels and relative to their length."""
    pixels = 255 * torch.rand(1, 3, *pixel_size(model.spec), generator=torch.Generator().manual_seed(0))
    expected = original(normalised(pixels, model.spec))
    return float(torch.dist(model(to_coefficients(pixels, model.spec)), expected) / expected.norm().clamp(min=1))


def _converted(source: TimmModel, hints: Hints, origin: str, task: str) -> Opened:
    """A plain Swin or ViT becomes a DCFormer. Any other network stays whole, behind an inverse DCT."""
    original, network = source.original, source.original.network
    if task == "embed":
        network.reset_classifier(0)
    elif not network.num_classes:
        raise BadArchitecture(f"expected a classifier, and {origin} has no classes; export it with --task embed")
    labels = _labels(hints.labels, source, origin) if network.num_classes else []
    independent = len(labels) == 1 or hints.multi_label or source.multi_label or names_multi_label(hints.labels)
    activation = "sigmoid" if independent else "softmax"
    whole = rgb_architecture(TimmShape(source.name, source.arguments), original.config)
    whole = replace(whole, spec=original.spec(whole.spec))
    log.info("taking it as %s at %s", source.name, original)
    if labels:
        log.info("scoring by %s: %s", activation, ", ".join([*map(repr, labels[:3]), *["..."] * (len(labels) > 3)]))
    if model := _as_dcformer(original, whole.spec):
        return Opened(model, labels, f"converted from {origin}", original, activation=activation)
    model = TimmClassifier(whole, len(labels)).eval()
    model.backbone = network
    return Opened(model, labels, f"{origin}, behind an inverse DCT", original, activation=activation)


def _as_dcformer(original: Original, spec: InputSpec) -> Classifier | None:
    """None for a variant that ours does not match."""
    if (shape := _shape(original.network)) is None or (band := half_band(spec, shape)) is None:
        return None
    try:
        model = from_timm(_state(original), band, shape)
    except BadArchitecture:
        return None
    has_its_head = model.classes == original.network.num_classes
    return model if has_its_head and conversion_error(model, original) <= EXACT else None


def _state(original: Original) -> dict[str, Tensor]:
    """Its tensors, with what a variant leaves out filled in."""
    network = original.network
    state = network.state_dict()
    if original.is_grey and STEM in state and state[STEM].shape[1] == 1:
        state[STEM] = state[STEM] * torch.tensor(LUMA)[:, None, None]
    if getattr(network, "no_embed_class", False) and "pos_embed" in state:
        state["pos_embed"] = F.pad(state["pos_embed"], (0, 0, 1, 0))
    return state


def _shape(network: Any) -> SwinShape | VitShape | None:
    if isinstance(network, SwinTransformer):
        stages: list[Any] = [stage.blocks for stage in network.layers]
        heads = tuple(blocks[0].attn.num_heads for blocks in stages)
        return SwinShape(network.embed_dim, tuple(map(len, stages)), heads, stages[0][0].window_size[0])
    if isinstance(network, VisionTransformer) and isinstance(network.patch_embed, PatchEmbed):
        first: Any = network.blocks[0]
        if not hasattr(getattr(first, "attn", None), "num_heads"):  # such as blocks with parallel branches
            return None
        patch: Any = network.patch_embed.patch_size
        return VitShape(
            network.embed_dim,
            (len(network.blocks),),
            (first.attn.num_heads,),
            patch[0],
            epsilon=getattr(getattr(first, "norm1", None), "eps", VitShape.epsilon),
            nonlinearity="quick_gelu" if any(isinstance(each, QuickGELU) for each in first.modules()) else "gelu",
            layer_scale=1.0 if "ls1.gamma" in first.state_dict() else None,
            pre_norm=bool(network.norm_pre.state_dict()),
        )
    return None


def _labels(file: str | Path | None, source: TimmModel, origin: str) -> list[str]:
    network = source.original.network
    classes = network.num_classes
    if file:
        return read_labels(file, classes)
    if source.labels:
        return saved_labels(source.labels, classes, origin)
    like_imagenet = infer_imagenet_subset(network)
    if like_imagenet and origin == f"{TIMM}{source.name}":
        return read_labels(IMAGENET, classes)
    advice = f", or --labels {IMAGENET} if they are ImageNet's" if like_imagenet else ""
    raise BadLabels(f"{origin} does not name its {classes} classes; give --labels FILE, with one name a line{advice}")
